"""The survey's driver for librdkafka. `drivers.py` gives the protocol."""

import sys
import syslog
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from confluent_kafka import (
    OFFSET_END,
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    OffsetSpec,
    ResourceType,
)

TIMEOUT = 60
# Records' values are cut from it.
TEXT = Path(sys.argv[1]).read_bytes()

# What is timed. It returns how many things it has handled.
Action = Callable[[], int]


class Call:
    def __init__(self, words: list[str]) -> None:
        self.fields = dict(word.split("=") for word in words)
        self.count, self.bytes = int(self.fields["count"]), int(self.fields["bytes"])
        self.topic, self.width = self.fields["topic"], int(self.fields["partitions"])
        self.names = [f"{self.fields['name']}{number}" for number in range(self.count)]
        self.settings: dict[str, Any] = {"bootstrap.servers": self.fields["address"]}
        self.settings["log_level"] = syslog.LOG_WARNING
        self.clients = ExitStack()

    @cached_property
    def admin(self) -> AdminClient:
        return AdminClient(self.settings)

    def partitions(self, offset: int) -> list[TopicPartition]:
        return [TopicPartition(self.topic, index, offset) for index in range(self.width)]

    def named(self, names: Iterable[str]) -> int:
        return sum(name.startswith(self.fields["name"]) for name in names)

    def producer(self, own: Mapping[str, object] = {}) -> Producer:
        settings = {"compression.type": self.fields["codec"], "message.max.bytes": 1 << 20}
        producer = Producer({**self.settings, **settings, "enable.idempotence": True, **own})
        # Otherwise the first record may wait a second for the topic's metadata.
        producer.list_topics(self.topic, TIMEOUT)
        return producer

    def new_consumer(self, own: Mapping[str, object]) -> closing[Consumer]:
        settings = {
            "group.id": self.topic,
            "group.protocol": self.fields["protocol"],
            "isolation.level": self.fields["isolation"],
            "enable.auto.commit": False,
            "check.crcs": True,
            # By default the client pauses for a second whenever its own queue is full.
            "fetch.queue.backoff.ms": 1,
        }
        return closing(Consumer({**self.settings, **settings, **own}))

    def consumer(self, own: Mapping[str, object] = {}) -> Consumer:
        return self.clients.enter_context(self.new_consumer(own))

    def send(self, producer: Producer) -> list[Message]:
        acknowledged = []

        def note(error: KafkaError | None, record: Message) -> None:
            if error:
                raise KafkaException(error)
            acknowledged.append(record)

        for number in range(self.count):
            start = number * self.bytes % (len(TEXT) - self.bytes)
            value = TEXT[start : start + self.bytes]
            producer.produce(self.topic, value, partition=number % self.width, on_delivery=note)
        producer.flush(TIMEOUT)
        return acknowledged

    def receive(self, consumer: Consumer) -> int:
        records = consumer.consume(self.count, TIMEOUT)
        return sum(not record.error() and len(record) == self.bytes for record in records)


def results(futures: Mapping[Any, Future[Any]]) -> list[Any]:
    return [future.result() for future in futures.values()]


def faultless(partitions: Iterable[Any] | None) -> int:
    return sum(not partition.error for partition in partitions or [])


def produce(call: Call) -> Action:
    producer = call.producer()
    return lambda: len(call.send(producer))


def consume(call: Call) -> Action:
    consumer, start = call.consumer({"fetch.wait.max.ms": 0}), call.partitions(0)

    def read() -> int:
        consumer.assign(start)
        return call.receive(consumer)

    return read


def round_trip(call: Call) -> Action:
    producer, consumer, start = call.producer(), call.consumer(), call.partitions(OFFSET_END)
    start[0].offset = (call.send(producer)[0].offset() or 0) + 1
    consumer.assign(start)
    return lambda: min(len(call.send(producer)), call.receive(consumer))


def connect(call: Call) -> int:
    if "user" in call.fields:
        call.settings |= {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": call.fields["user"],
            "sasl.password": call.fields["password"],
        }
    admin = AdminClient(call.settings)
    return len(admin.describe_cluster().result().nodes)


def commit(call: Call) -> Action:
    consumer, offsets = call.consumer(), call.partitions(1)
    return lambda: faultless(consumer.commit(offsets=offsets, asynchronous=False))


def join(call: Call) -> int:
    with call.new_consumer({"group.id": str(uuid4())}) as member:
        member.subscribe([call.topic])
        while not member.assignment():
            member.poll(0.001)
        return len(member.assignment())


def transact(call: Call, with_offsets: bool = False) -> Action:
    producer = call.producer({"transactional.id": call.topic})
    producer.init_transactions(TIMEOUT)
    group = call.consumer().consumer_group_metadata() if with_offsets else None
    is_committing = call.fields["end"] == "commit"

    def run() -> int:
        producer.begin_transaction()
        sent = len(call.send(producer))
        if group:
            producer.send_offsets_to_transaction(call.partitions(1), group, TIMEOUT)
        (producer.commit_transaction if is_committing else producer.abort_transaction)(TIMEOUT)
        return sent

    return run


def list_offsets(call: Call) -> int:
    # A negative timestamp goes out as it is, and so asks for an end or the greatest time.
    wanted = OffsetSpec.for_timestamp(int(call.fields["timestamp"]))
    found = results(call.admin.list_offsets(dict.fromkeys(call.partitions(0), wanted)))
    return sum(it.offset == int(call.fields["offset"]) for it in found)


def describe_topic(call: Call) -> int:
    return faultless(call.admin.list_topics(call.topic).topics[call.topic].partitions.values())


def create_topic(call: Call) -> int:
    name = str(uuid4())
    results(call.admin.create_topics([NewTopic(name, call.count)]))
    results(call.admin.delete_topics([name]))
    return call.count


def describe_configs(call: Call) -> int:
    resources = [ConfigResource(ResourceType.TOPIC, name) for name in call.names]
    return len(results(call.admin.describe_configs(resources)))


def alter_configs(call: Call) -> int:
    value = str(time.time_ns())
    change = [ConfigEntry("retention.ms", value, incremental_operation=AlterConfigOpType.SET)]
    resources = [
        ConfigResource(ResourceType.TOPIC, name, incremental_configs=change) for name in call.names
    ]
    return len(results(call.admin.incremental_alter_configs(resources)))


def fetch_offsets(call: Call) -> int:
    groups = call.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(call.topic)])
    return faultless(results(groups)[0].topic_partitions)


def list_groups(call: Call) -> int:
    return call.named(it.group_id for it in call.admin.list_consumer_groups().result().valid)


def unprepared(act: Callable[[Call], int]) -> Callable[[Call], Action]:
    return lambda call: partial(act, call)


OPERATIONS: dict[str, Callable[[Call], Action]] = {
    "produce": produce,
    "consume": consume,
    "round-trip": round_trip,
    "commit": commit,
    "transact": transact,
    "transact-offsets": partial(transact, with_offsets=True),
    "connect": unprepared(connect),
    "join": unprepared(join),
    "list-offsets": unprepared(list_offsets),
    "describe-cluster": unprepared(lambda call: len(call.admin.describe_cluster().result().nodes)),
    "list-topics": unprepared(lambda call: call.named(call.admin.list_topics().topics)),
    "describe-topic": unprepared(describe_topic),
    "create-topic": unprepared(create_topic),
    "describe-configs": unprepared(describe_configs),
    "alter-configs": unprepared(alter_configs),
    "fetch-offsets": unprepared(fetch_offsets),
    "list-groups": unprepared(list_groups),
    "describe-groups": unprepared(
        lambda call: len(results(call.admin.describe_consumer_groups(call.names)))
    ),
}


def repeat(action: Action, count: int, seconds: float) -> None:
    started, times, elapsed = time.monotonic(), 0, 0.0
    while not times or elapsed < seconds:
        if (handled := action()) != count:
            sys.exit(f"handled {handled} instead of {count}")
        times, elapsed = times + 1, time.monotonic() - started
    print(times, elapsed, flush=True)


def serve(operation: str, *words: str) -> None:
    """A client without `close` ends with its last reference, when this returns."""
    call = Call(list(words))
    with call.clients:
        action = OPERATIONS[operation](call)
        for seconds in iter(input, ""):
            repeat(action, call.count, float(seconds))


if __name__ == "__main__":
    print(*OPERATIONS, flush=True)
    for line in sys.stdin:
        serve(*line.split())
        print(flush=True)
