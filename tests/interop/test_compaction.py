"""Compaction keeps each key's last value, by a user's reading and by Kafka's own tester."""

import re
import time

import pytest

from brokers import Broker, eventually
from clients import Record, create_topic, offsets, produce, read_all
from conftest import Start, three_nodes_in_full
from programs import CODECS, tool

EAGER_CLEANER = ["log.cleaner.backoff.ms=100", "log.cleaner.min.cleanable.ratio=0.01"]
HISTORY: list[Record] = [(b"a", b"1"), (b"b", b"1"), (b"c", b"1"), (b"a", b"2"), (b"b", None)]
LAST: Record = (b"in the active segment", b"1")


def write_history(broker: Broker, *settings: str) -> None:
    create_topic(broker, "table", 1, "cleanup.policy=compact", "segment.ms=200", *settings)
    produce(broker, "table", HISTORY)
    time.sleep(0.3)
    produce(broker, "table", [LAST])


@three_nodes_in_full
def test_older_values_go_and_a_tombstone_stays(start: Start) -> None:
    broker = start(*EAGER_CLEANER)
    write_history(broker)
    eventually("it is compacted", lambda: read_all(broker, "table") == [*HISTORY[2:], LAST])
    assert offsets(broker, "table") == range(6)


@three_nodes_in_full
def test_a_tombstone_goes_after_delete_retention_ms(start: Start) -> None:
    broker = start(*EAGER_CLEANER)
    write_history(broker, "delete.retention.ms=300")

    def cleaned_again() -> list[Record]:
        # Apache Kafka comes back to a tombstone only when there is something new to clean.
        produce(broker, "table", [LAST])
        return [record for record in read_all(broker, "table") if record != LAST]

    eventually("the tombstone goes", lambda: cleaned_again() == HISTORY[2:4])


@three_nodes_in_full
def test_nothing_is_compacted_while_the_cleaner_is_off(start: Start) -> None:
    broker = start(*EAGER_CLEANER, "log.cleaner.enable=false")
    write_history(broker)
    time.sleep(1)
    assert read_all(broker, "table") == [*HISTORY, LAST]
    for node in broker.nodes:
        node.restart("log.cleaner.enable=true")
    eventually("it is compacted", lambda: read_all(broker, "table") == [*HISTORY[2:], LAST])


def has_stopped_early(broker: Broker, report: str) -> bool:
    """The tester takes an empty poll for the end of the log. Java's consumer also gives one when
    a fetch has a multiple of `max.poll.records`, and its last batch has lost its last record."""
    topic = re.findall(r"to topics (\S+)", report)[0]
    consumed = int(re.findall(r"(\d+) rows of data consumed", report)[0])
    return consumed < len(read_all(broker, topic))


@pytest.mark.parametrize(
    "codec",
    [codec if codec == "lz4" else pytest.param(codec, marks=pytest.mark.full) for codec in CODECS],
)
def test_log_compaction_tester_passes_with_a_real_reduction(start: Start, codec: str) -> None:
    broker = start(*EAGER_CLEANER, "log.segment.bytes=1048576")
    workload = "--messages 500000 --duplicates 5 --percent-deletes 10 --sleep 5"
    line = f"LogCompactionTester {workload} --compression-type {codec}"
    result = tool(broker, line, cwd=broker.folder, check=False)
    if result.returncode and has_stopped_early(broker, result.stdout):
        result = tool(broker, line, cwd=broker.folder)
    report = result.stdout
    assert result.returncode == 0, report + result.stderr
    assert "Data verification is completed" in report
    # The tester passes even if nothing was compacted.
    reduction = float(re.findall(r"([\d.]+)% reduction", report)[0])
    assert reduction > 50, report
