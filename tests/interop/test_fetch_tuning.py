"""A kafka-python consumer's fetch settings have the effects that Kafka's tutorials show."""

import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import pytest
from kafka import KafkaConsumer, KafkaProducer

from brokers import PATIENCE, Broker, Port, eventually
from conftest import Start

pytestmark = pytest.mark.parametrize(("nodes", "shards"), [(1, 1), (1, 2), (1, 4), (3, 2)])

MAX_WAIT = 5
# A wait that must end early. Not even a busy machine makes a fetch take this long.
LONG_WAIT = 25
ONE_RECORD_BATCH = 69
RECORDS = 86_000
MIB = 1 << 20


@pytest.fixture
def broker(start: Start, shards: int) -> Broker:
    return start(f"corelog.shards={shards}")


def send(broker: Broker, values: list[bytes]) -> None:
    with closing(KafkaProducer(bootstrap_servers=broker.address, linger_ms=100)) as producer:
        sent = [producer.send("test", value) for value in values]
        producer.flush()
        assert all(record.succeeded() for record in sent)


@contextmanager
def subscribed(broker: Broker, **settings: int) -> Iterator[KafkaConsumer]:
    # The tutorials list three brokers, also where only one runs.
    absent = [Port() for _ in range(3 - len(broker.nodes))]
    consumer = KafkaConsumer(
        "test",
        bootstrap_servers=[node.address for node in broker.nodes] + [it.address for it in absent],
        group_id=str(uuid.uuid4()),
        auto_offset_reset="earliest",
        **settings,
    )
    with closing(consumer):
        yield consumer


def poll(consumer: KafkaConsumer, seconds: float = PATIENCE) -> list[bytes]:
    polled = consumer.poll(timeout_ms=seconds * 1000)
    return [record.value for records in polled.values() for record in records]


def first_fetch(broker: Broker, min_bytes: int, max_wait: int) -> tuple[list[bytes], bool]:
    """What a new consumer is given first, and whether that took the whole wait."""
    with subscribed(broker, fetch_min_bytes=min_bytes, fetch_max_wait_ms=max_wait * 1000) as source:
        began = time.monotonic()
        return poll(source), time.monotonic() - began >= max_wait


def test_fetch_min_bytes_holds_back_a_record_until_the_wait_is_over(broker: Broker) -> None:
    send(broker, [b"1"])
    thresholds = [1, ONE_RECORD_BATCH, ONE_RECORD_BATCH + 1, 1_000_000]
    waits = [LONG_WAIT, LONG_WAIT, MAX_WAIT, MAX_WAIT]
    with ThreadPoolExecutor(len(thresholds)) as pool:
        fetches = list(pool.map(partial(first_fetch, broker), thresholds, waits))
    assert fetches == [([b"1"], has_waited) for has_waited in [False, False, True, True]]


def test_a_produce_that_crosses_fetch_min_bytes_ends_the_wait(broker: Broker) -> None:
    send(broker, [b"1"])
    with subscribed(
        broker, fetch_min_bytes=ONE_RECORD_BATCH + 1, fetch_max_wait_ms=LONG_WAIT * 1000
    ) as source:
        assert poll(source, seconds=1) == []
        send(broker, [b"2"])
        assert poll(source, seconds=LONG_WAIT - 5) == [b"1", b"2"]


def poll_sizes(broker: Broker, **settings: int) -> list[int]:
    """How many records each poll gives, until the topic is read and one more poll is empty."""
    with subscribed(broker, **settings) as source:
        sizes: list[int] = []
        while sum(sizes) < RECORDS:
            sizes.append(len(eventually("records arrive", lambda: poll(source))))
        assert poll(source, seconds=0.2) == []
        return sizes


def test_byte_limits_divide_fetches_and_max_poll_records_divides_polls(broker: Broker) -> None:
    send(broker, [b"0123456789"] * RECORDS)

    def limited(size: int, records: int) -> list[int]:
        return poll_sizes(
            broker, max_partition_fetch_bytes=size, fetch_max_bytes=size, max_poll_records=records
        )

    assert limited(2 * MIB, RECORDS) == [RECORDS]
    fetches = limited(MIB, RECORDS)
    assert len(fetches) == 2
    polls = [min(500, size - done) for size in fetches for done in range(0, size, 500)]
    assert limited(MIB, 500) == polls


def test_a_running_broker_s_partition_folder_has_kafka_s_files(broker: Broker) -> None:
    send(broker, [b"1"])
    segment = [f"{0:020}.{kind}" for kind in ["log", "index", "timeindex"]]
    expected = {*segment, "leader-epoch-checkpoint", "partition.metadata"}
    files = [node.data / "test-0" / name for node in broker.nodes for name in expected]
    eventually(f"{expected} exist", lambda: all(file.exists() for file in files))
