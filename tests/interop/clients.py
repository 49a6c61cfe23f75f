"""Prepares and inspects topics through confluent-kafka, for checks whose subject is elsewhere."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.admin._metadata import PartitionMetadata
from confluent_kafka.cimpl import OFFSET_BEGINNING, NewTopic

from brokers import PATIENCE, Broker, eventually

# A key and a value.
Record = tuple[bytes | None, bytes | None]


def config(broker: Broker, settings: Iterable[str] = ()) -> dict[str, Any]:
    return {"bootstrap.servers": broker.address} | pairs(settings)


def pairs(settings: Iterable[str]) -> dict[str, str]:
    return dict(setting.split("=", 1) for setting in settings)


def numbered(count: int, size: int = 10) -> list[Record]:
    """Records without keys whose values are all different and of one size."""
    return [(None, b"%0*d" % (size, number)) for number in range(count)]


def create_topic(broker: Broker, topic: str, partitions: int = 1, *settings: str) -> None:
    admin = AdminClient(config(broker))
    admin.create_topics([NewTopic(topic, partitions, config=pairs(settings))])[topic].result()
    eventually(f"{topic} is listed", lambda: topic in admin.list_topics().topics)


def wait_until_in_sync(broker: Broker) -> None:
    """Waits until every replica of every topic is in sync."""
    admin = AdminClient(config(broker))

    def is_whole() -> bool:
        topics = admin.list_topics(timeout=PATIENCE).topics.values()
        found = [partition for topic in topics for partition in topic.partitions.values()]
        return all(len(partition.isrs) == len(partition.replicas) for partition in found)

    eventually("all replicas are in sync", is_whole)


def partitions(broker: Broker, topic: str) -> list[PartitionMetadata]:
    """The leader, replicas and in-sync set of each partition."""
    found = AdminClient(config(broker)).list_topics(topic, PATIENCE).topics[topic].partitions
    return [found[index] for index in sorted(found)]


def produce(
    broker: Broker, topic: str, records: Iterable[Record], *settings: str, partition: int = 0
) -> None:
    """Raises KafkaException unless every record is delivered."""
    errors: list[KafkaError | None] = []
    producer = Producer(config(broker, settings))
    for key, value in records:
        producer.produce(
            topic, value, key, partition, on_delivery=lambda error, _: errors.append(error)
        )
    assert producer.flush(PATIENCE) == 0
    if error := next(filter(None, errors), None):
        raise KafkaException(error)


def transactional(broker: Broker, transactional_id: str) -> Producer:
    """A producer that may begin a transaction."""
    producer = Producer(config(broker, [f"transactional.id={transactional_id}"]))
    producer.init_transactions(PATIENCE)
    return producer


@contextmanager
def consumer(broker: Broker, *settings: str) -> Iterator[Consumer]:
    """A consumer, in a new group unless the settings name one."""
    defaults = [f"group.id={uuid.uuid4()}", "fetch.wait.max.ms=50"]
    with closing(Consumer(config(broker, [*defaults, *settings]))) as opened:
        yield opened


def next_message(source: Consumer) -> Message:
    """The next record or error."""
    message = source.poll(PATIENCE)
    assert message is not None, "nothing arrived"
    return message


def read_all(broker: Broker, topic: str, partition: int = 0) -> list[Record]:
    with consumer(broker, "enable.partition.eof=true", "auto.offset.reset=earliest") as source:
        source.assign([TopicPartition(topic, partition, OFFSET_BEGINNING)])
        records: list[Record] = []
        while (error := (message := next_message(source)).error()) is None:
            records.append((message.key(), message.value()))
        assert error.code() == KafkaError._PARTITION_EOF, error
        return records


def offsets(broker: Broker, topic: str, partition: int = 0) -> range:
    """From the partition's start to its end."""

    def ask() -> tuple[int, int] | None:
        # Apache Kafka refuses for a moment after it starts.
        with suppress(KafkaException), consumer(broker) as source:
            return source.get_watermark_offsets(TopicPartition(topic, partition), PATIENCE)
        return None

    return range(*eventually(f"{topic} has a leader", ask))
