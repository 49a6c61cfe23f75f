"""Segments roll and are deleted as a topic's settings say, surprises included."""

import time

import pytest
from confluent_kafka import KafkaException

from brokers import Broker, eventually
from clients import create_topic, numbered, offsets, produce, read_all
from conftest import Start, three_nodes_in_full

pytestmark = three_nodes_in_full

MIB = 1 << 20
# Three of these fit a segment of 1 MiB.
RECORDS = numbered(12, size=300_000)
ALONE = "batch.num.messages=1"


@pytest.fixture
def broker(start: Start) -> Broker:
    return start("log.retention.check.interval.ms=100")


def await_segments(broker: Broker, topic: str, expected: list[int], partition: int = 0) -> None:
    names = [f"{offset:020}.log" for offset in expected]

    def has_them(node: Broker) -> bool:
        return [segment.name for segment in node.segments(topic, partition)] == names

    eventually(f"each replica of {topic} has {expected}", lambda: all(map(has_them, broker.nodes)))


def await_a_round_of_retention(broker: Broker) -> None:
    create_topic(broker, "witness", 1, "retention.ms=1")
    for _ in range(2):
        produce(broker, "witness", numbered(1))
        eventually("the witness is emptied", lambda: not offsets(broker, "witness"))


def test_a_segment_is_named_after_its_first_offset(broker: Broker) -> None:
    create_topic(broker, "by-size", 1, f"segment.bytes={MIB}")
    produce(broker, "by-size", RECORDS, ALONE)
    await_segments(broker, "by-size", [0, 3, 6, 9])

    create_topic(broker, "by-age", 1, "segment.ms=500")
    produce(broker, "by-age", numbered(1))
    time.sleep(0.6)
    produce(broker, "by-age", numbered(1))
    await_segments(broker, "by-age", [0, 1])


def test_retention_bytes_counts_for_each_replica_and_keeps_at_least_that(broker: Broker) -> None:
    create_topic(broker, "events", 2, f"segment.bytes={MIB}", f"retention.bytes={MIB}")
    for partition in range(2):
        produce(broker, "events", RECORDS, ALONE, partition=partition)
    for partition in range(2):
        await_segments(broker, "events", [6, 9], partition)
        assert read_all(broker, "events", partition) == RECORDS[6:]
    broker.restart()
    assert offsets(broker, "events") == range(6, 12)


def test_a_segment_larger_than_retention_bytes_delays_deletion(broker: Broker) -> None:
    create_topic(broker, "events", 1, f"segment.bytes={8 * MIB}", f"retention.bytes={MIB}")
    produce(broker, "events", RECORDS, ALONE)
    await_a_round_of_retention(broker)
    assert offsets(broker, "events") == range(12)


def test_retention_ms_empties_a_quiet_topic_and_offsets_go_on(broker: Broker) -> None:
    create_topic(broker, "events", 1, "retention.ms=500")
    produce(broker, "events", numbered(5))
    await_segments(broker, "events", [5])
    broker.restart()
    emptied = offsets(broker, "events")
    assert (emptied.start, emptied.stop) == (5, 5)


def test_delete_retention_ms_deletes_nothing_without_compaction(broker: Broker) -> None:
    create_topic(broker, "events", 1, f"segment.bytes={MIB}", "delete.retention.ms=1")
    produce(broker, "events", RECORDS, ALONE)
    await_a_round_of_retention(broker)
    assert read_all(broker, "events") == RECORDS


def test_the_cleaner_s_buffer_is_no_topic_setting(broker: Broker) -> None:
    with pytest.raises(KafkaException, match="INVALID_CONFIG.*log.cleaner.dedupe.buffer.size"):
        create_topic(broker, "events", 1, "log.cleaner.dedupe.buffer.size=134217728")
