"""The broker, producer and consumer settings that new users try first do what they say."""

from contextlib import closing

import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient
from kafka import KafkaConsumer, KafkaProducer

from brokers import PATIENCE, Broker, eventually
from clients import (
    config,
    consumer,
    create_topic,
    next_message,
    numbered,
    offsets,
    partitions,
    produce,
    read_all,
)
from conftest import Start, three_nodes_in_full
from programs import CODECS

pytestmark = three_nodes_in_full


def partition_counts(broker: Broker) -> dict[str, int]:
    topics = AdminClient(config(broker)).list_topics().topics
    return {name: len(topic.partitions) for name, topic in topics.items()}


def test_an_automatically_created_topic_takes_the_broker_s_defaults(
    start: Start, nodes: int
) -> None:
    replicas = min(nodes, 2)
    broker = start(
        "num.partitions=3", f"default.replication.factor={replicas}", "log.cleanup.policy=compact"
    )
    produce(broker, "table", [(b"key", b"value")])
    assert [len(partition.replicas) for partition in partitions(broker, "table")] == [replicas] * 3
    with pytest.raises(KafkaException, match="INVALID_RECORD"):
        produce(broker, "table", [(None, b"a compacted topic needs keys")])


def test_no_topic_is_created_if_the_broker_forbids_it(start: Start) -> None:
    broker = start("auto.create.topics.enable=false")
    with pytest.raises(KafkaException, match="UNKNOWN_(TOPIC|PARTITION)"):
        produce(broker, "typo", numbered(1), "topic.metadata.propagation.max.ms=100")
    assert partition_counts(broker) == {}


def test_a_consumer_creates_a_topic_only_if_it_allows_that(broker: Broker) -> None:
    for topic, allowed in [("forbidden", "false"), ("allowed", "true")]:
        with consumer(broker, f"allow.auto.create.topics={allowed}") as source:
            source.list_topics(topic, PATIENCE)
    eventually("the topic is created", lambda: "allowed" in partition_counts(broker))
    assert "forbidden" not in partition_counts(broker)


def test_confluent_kafka_delivers_in_order_with_any_acks_and_batching(broker: Broker) -> None:
    records = numbered(500)
    for acks in ["0", "1", "all"]:
        for linger, batch_size in [(0, 1), (5, 16384), (5, 1_000_000)]:
            topic = f"acks-{acks}-batch-{batch_size}"
            create_topic(broker, topic)
            settings = [f"acks={acks}", f"linger.ms={linger}", f"batch.size={batch_size}"]
            produce(broker, topic, records, *settings, "retries=3", "request.timeout.ms=30000")
            # Without acknowledgements the producer may finish before the broker does.
            eventually("all is stored", lambda: len(offsets(broker, topic)) >= 500)  # noqa: B023
            assert read_all(broker, topic) == records


def test_kafka_python_reads_every_codec_that_the_broker_writes(broker: Broker) -> None:
    values = [value for _, value in numbered(300, size=500)]
    topics = ["uncompressed", *CODECS[1:]]
    for topic, sent_codec in zip(topics, [*CODECS[1:], None], strict=True):
        create_topic(broker, topic, 1, f"compression.type={topic}")
        producer = KafkaProducer(
            bootstrap_servers=broker.address, compression_type=sent_codec, batch_size=1 << 17
        )
        with closing(producer):
            for value in values:
                producer.send(topic, value)
            producer.flush()

    source = KafkaConsumer(*topics, bootstrap_servers=broker.address, auto_offset_reset="earliest")
    with closing(source):
        records = [next(source) for _ in range(len(topics) * len(values))]
    for topic in topics:
        assert [record.value for record in records if record.topic == topic] == values


@pytest.mark.parametrize("committed", [False, True], ids=["never committed", "deleted since"])
def test_auto_offset_reset_decides_where_a_lost_group_starts(start: Start, committed: bool) -> None:
    broker = start("log.retention.check.interval.ms=100")
    create_topic(broker, "events", 1, "segment.bytes=1048576", "retention.bytes=1")
    produce(broker, "events", numbered(1))
    for policy in ["earliest", "latest", "error"] if committed else []:
        with consumer(broker, f"group.id={policy}", "auto.offset.reset=earliest") as source:
            source.subscribe(["events"])
            source.commit(message=next_message(source), asynchronous=False)
    produce(broker, "events", numbered(3, size=600_000))
    eventually("one record is left", lambda: offsets(broker, "events") == range(3, 4))

    def first_event(policy: str) -> tuple[int | None, int | None]:
        settings = [f"group.id={policy}", f"auto.offset.reset={policy}"]
        with consumer(broker, *settings, "enable.partition.eof=true") as source:
            source.subscribe(["events"])
            message = next_message(source)
            error = message.error()
            return message.offset(), error.code() if error else None

    assert first_event("earliest") == (3, None)
    assert first_event("latest") == (4, KafkaError._PARTITION_EOF)
    # This is librdkafka's name for Java's "none".
    assert first_event("error")[1] == KafkaError._AUTO_OFFSET_RESET
