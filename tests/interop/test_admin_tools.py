"""Kafka's tools for topics print the same against corelog as against Apache Kafka."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from brokers import Broker
from clients import create_topic, numbered, produce
from programs import tool

TOPIC_ID = re.compile(r"(?<=TopicId: )\S+")
# A failing tool logs a stack trace to stderr, with the time in front.
STACK_TRACE = re.compile(r"^(\d{4}-\d\d-\d\dT|\[\d{4}-|\tat |\t\.\.\. ).*\n", re.MULTILINE)


class Pair:
    """Runs each command against both brokers at once."""

    def __init__(self, kafka: Broker, corelog: Broker) -> None:
        self.brokers = [kafka, corelog]

    def outcomes(self, line: str) -> list[tuple[int, str]]:
        def outcome(broker: Broker) -> tuple[int, str]:
            result = tool(broker, line, check=False)
            printed = STACK_TRACE.sub("", result.stdout).replace(str(broker.data), "<data>")
            return result.returncode, TOPIC_ID.sub("<id>", printed)

        with ThreadPoolExecutor() as pool:
            return list(pool.map(outcome, self.brokers))

    def same(self, line: str, saying: str = "", status: int = 0) -> None:
        """`saying` and `status` keep two equal failures from passing for a success."""
        kafka, corelog = self.outcomes(line)
        assert corelog == kafka
        assert corelog[0] == status and saying in corelog[1], corelog

    def fill(self, topic: str) -> None:
        """Creates two partitions, of 10 and 20 records."""
        for broker in self.brokers:
            create_topic(broker, topic, 2)
            for partition, count in enumerate([10, 20]):
                produce(broker, topic, numbered(count), "batch.num.messages=1", partition=partition)


@pytest.fixture
def both(kafka: Broker, broker: Broker) -> Pair:
    return Pair(kafka, broker)


def test_kafka_topics_creates_describes_grows_and_deletes(both: Pair) -> None:
    orders = "kafka-topics --topic orders"
    settings = "--config retention.ms=86400000 --config cleanup.policy=compact,delete"
    both.same(f"{orders} --create --partitions 3 {settings}", "Created topic orders.")
    both.same(f"{orders} --alter --partitions 5")
    both.same(f"{orders} --describe", "PartitionCount: 5")
    both.same(f"{orders} --list", "orders")
    both.same(f"{orders} --delete")
    both.same(f"{orders} --describe", "does not exist", status=1)


@pytest.mark.full
def test_kafka_topics_explains_refusals(both: Pair) -> None:
    both.fill("taken")
    for arguments, saying in [
        ("--create --topic taken", "already exists"),
        ("--create --topic a/b", "invalid"),
        ("--create --topic wide --replication-factor 3", "replication factor"),
        ("--create --topic tiny --config segment.bytes=1000", "segment.bytes"),
        ("--create --topic odd --config cleanup.policy=shred", "cleanup.policy"),
        ("--alter --topic taken --partitions 1", "currently has 2"),
    ]:
        both.same(f"kafka-topics {arguments}", saying, status=1)


def test_kafka_configs_changes_a_topic(both: Pair) -> None:
    both.fill("tuned")
    tuned = "kafka-configs --entity-type topics --entity-name tuned"
    both.same(f"{tuned} --alter --add-config retention.ms=60000000,segment.bytes=2097152")
    both.same(f"{tuned} --alter --delete-config retention.ms", "Completed")
    both.same(f"{tuned} --describe", "segment.bytes=2097152")
    both.same(f"{tuned} --describe --all", "retention.ms=604800000")


@pytest.mark.full
def test_kafka_configs_changes_a_broker_and_the_cluster_s_default(both: Pair) -> None:
    for entity in ["--entity-default", "--entity-name 0"]:
        brokers = f"kafka-configs --entity-type brokers {entity}"
        both.same(f"{brokers} --alter --add-config log.retention.ms=60000000", "Completed")
        both.same(f"{brokers} --describe", "log.retention.ms=60000000")
        both.same(f"{brokers} --alter --delete-config log.retention.ms", "Completed")


def test_kafka_get_offsets_sees_what_kafka_delete_records_did(both: Pair, tmp_path: Path) -> None:
    both.fill("trimmed")
    wanted = tmp_path / "offsets.json"
    # One partition at a time, since the tool lists several in no fixed order.
    for partition, offset, saying in [(0, 4, "low_watermark: 4"), (1, 99, "OffsetOutOfRange")]:
        entry = {"topic": "trimmed", "partition": partition, "offset": offset}
        wanted.write_text(json.dumps({"version": 1, "partitions": [entry]}))
        both.same(f"kafka-delete-records --offset-json-file {wanted}", saying)
    get_offsets = "kafka-get-offsets --topic trimmed"
    both.same(get_offsets, "trimmed:1:20")
    both.same(f"{get_offsets} --time earliest", "trimmed:0:4")
    both.same(f"{get_offsets} --time 1000", "trimmed:0:4")


def test_kafka_log_dirs_reports_real_sizes(both: Pair) -> None:
    both.fill("sized")
    both.same("kafka-log-dirs --describe --topic-list sized", '"size":1560')
