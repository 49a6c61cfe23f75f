"""Kafka Streams, Kafka Connect and MirrorMaker 2 run on corelog."""

import json
import re
from contextlib import AbstractContextManager, suppress
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path

import pytest
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore[attr-defined]

import clients
from brokers import PATIENCE, REPOSITORY, Broker, Port, eventually
from conftest import on_three_nodes
from programs import Program, running

pytestmark = pytest.mark.full

SMOKE_TEST = "org.apache.kafka.streams.tests.StreamsSmokeTest"
SMOKE_TEST_TOPICS = (
    "data echo min min-raw min-suppressed max sum dif cnt avg wcnt tagg sws-raw sws-suppressed fk"
)
SMOKE_TEST_PARTITIONS = 5
SMOKE_TEST_RECORDS = 20_000


def properties(path: Path, *lines: str) -> Path:
    path.write_text("\n".join(lines))
    return path


def smoke_test(broker: Broker, name: str, role: str) -> AbstractContextManager[Program]:
    settings = properties(
        broker.folder / f"{name}.properties",
        f"bootstrap.servers={','.join(node.address for node in broker.nodes)}",
        "processing.guarantee=exactly_once_v2",
        f"state.dir={broker.folder / name / 'state'}",
        "commit.interval.ms=1000",
        "session.timeout.ms=10000",
    )
    return running(broker.folder / name, SMOKE_TEST, settings, role)


@pytest.mark.timeout(600)
@on_three_nodes
def test_streams_counts_exactly_across_a_broker_kill_and_a_state_restore(broker: Broker) -> None:
    for topic in SMOKE_TEST_TOPICS.split():
        clients.create_topic(broker, topic, SMOKE_TEST_PARTITIONS, "min.insync.replicas=2")

    def wait_for_echo(share: float) -> None:
        partitions = [TopicPartition("echo", index) for index in range(SMOKE_TEST_PARTITIONS)]
        with clients.consumer(broker) as source:

            def echoed() -> int:
                return sum(source.get_watermark_offsets(it, PATIENCE)[1] for it in partitions)

            eventually("the processor gets on", lambda: echoed() > share * SMOKE_TEST_RECORDS)

    with smoke_test(broker, "first", "process") as first:
        first.wait_for("-> RUNNING")
        with smoke_test(broker, "driver", "run") as driver:
            wait_for_echo(0.2)
            broker.nodes[1].kill()
            broker.nodes[1].start()
            clients.wait_until_in_sync(broker)
            wait_for_echo(0.45)
            first.process.kill()
            # It has no files, so all its state comes from the changelogs.
            with smoke_test(broker, "second", "process") as second:
                second.wait_for(r"Finished restoring changelog .* number of [1-9]\d* records")
                driver.process.wait(3 * PATIENCE)
            # Its exit code says nothing.
            assert {"ALL-RECORDS-DELIVERED", "SUCCESS"} <= set(driver.output().splitlines())


def test_connect_runs_an_exactly_once_source_and_a_sink(broker: Broker) -> None:
    rest, lines = Port(), "".join(f"line {number}\n" for number in range(1000))
    source, sink = broker.folder / "source.txt", broker.folder / "sink.txt"
    source.write_text(lines)
    settings = properties(
        broker.folder / "connect.properties",
        f"bootstrap.servers={broker.address}",
        "group.id=connect",
        f"listeners=http://{rest.address}",
        "plugin.discovery=service_load",
        "exactly.once.source.support=enabled",
        "offset.flush.interval.ms=500",
        *(
            f"{it}.converter=org.apache.kafka.connect.storage.StringConverter"
            for it in ["key", "value"]
        ),
        *(f"{it}.storage.topic=connect-{it}" for it in ["config", "offset", "status"]),
        *(f"{it}.storage.replication.factor=1" for it in ["config", "offset", "status"]),
    )

    def create(name: str, config: dict[str, str]) -> bool:
        connection = HTTPConnection(rest.address, timeout=PATIENCE)
        with suppress(ConnectionError):
            headers = {"Content-Type": "application/json"}
            connection.request("PUT", f"/connectors/{name}/config", json.dumps(config), headers)
            return connection.getresponse().status in (HTTPStatus.OK, HTTPStatus.CREATED)
        return False

    with running(broker.folder / "connect", "connect-distributed", settings) as connect:
        connect.wait_for("Finished starting connectors and tasks")
        reader = {"connector.class": "FileStreamSource", "file": str(source), "topic": "lines"}
        writer = {"connector.class": "FileStreamSink", "file": str(sink), "topics": "lines"}
        eventually("the source is created", lambda: create("source", reader))
        eventually("the sink is created", lambda: create("sink", writer))
        eventually("the file is copied", lambda: sink.exists() and sink.read_text() == lines)


def test_mirror_maker_migrates_topics_and_group_offsets_as_documented(
    kafka: Broker, broker: Broker
) -> None:
    records = clients.numbered(500)
    clients.create_topic(kafka, "orders", 2, "retention.ms=123456789")
    # With its marker it takes two offsets that the copy lacks.
    aborter = clients.transactional(kafka, "aborter")
    aborter.begin_transaction()
    aborter.produce("orders", b"aborted", partition=1)
    assert aborter.flush(PATIENCE) == 0
    aborter.abort_transaction(PATIENCE)
    for partition in range(2):
        clients.produce(kafka, "orders", records, partition=partition)
    positions = [TopicPartition("orders", 0, 500), TopicPartition("orders", 1, 502)]
    with clients.consumer(kafka, "group.id=billing") as member:

        def commit() -> bool:
            with suppress(KafkaException):
                return bool(member.commit(offsets=positions, asynchronous=False))
            return False

        eventually("Kafka has loaded the group", commit)

    manual = (REPOSITORY / "docs" / "migration.md").read_text()
    [documented] = re.findall(r"```properties\n(.*?)```", manual, re.DOTALL)
    settings = properties(
        broker.folder / "mm2.properties",
        documented,
        f"kafka.bootstrap.servers={kafka.address}",
        f"corelog.bootstrap.servers={broker.address}",
        "plugin.discovery=service_load",
    )
    with (
        running(broker.folder / "mirror", "connect-mirror-maker", settings),
        clients.consumer(broker, "group.id=billing") as member,
    ):

        def offsets() -> list[int]:
            asked = [TopicPartition("orders", index) for index in range(2)]
            return [found.offset for found in member.committed(asked, PATIENCE)]

        eventually("the offsets arrive", lambda: offsets() == [500, 500])

        def copies() -> list[list[clients.Record]]:
            return [clients.read_all(broker, "orders", index) for index in range(2)]

        eventually("the records arrive", lambda: copies() == [records, records])

    admin, topic = AdminClient(clients.config(broker)), ConfigResource("topic", "orders")
    assert admin.describe_configs([topic])[topic].result()["retention.ms"].value == "123456789"
