"""Clients that come and go until SIGTERM, each time under a name that was never used."""

import signal
import socket
import struct
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

TIMEOUT = 60
TOPIC = "churn"
API_VERSIONS = struct.pack(">ihhih", 10, 18, 0, 0, 0)


class Churn:
    def __init__(self, address: str) -> None:
        self.address = address
        self.settings: dict[str, str | int] = {"bootstrap.servers": address, "log_level": 0}
        self.admin = AdminClient({**self.settings})
        self.create(TOPIC)

    def create(self, topic: str) -> None:
        """Leaves a record in each partition."""
        self.admin.create_topics([NewTopic(topic, 4)])[topic].result(TIMEOUT)
        producer = Producer({**self.settings, "enable.idempotence": True})
        producer.list_topics(topic, TIMEOUT)
        for partition in range(4):
            producer.produce(topic, b"record", partition=partition)
        if producer.flush(TIMEOUT):
            raise TimeoutError(f"{topic} takes no records")

    def connection(self, number: int) -> None:
        """It leaves after an answer, before one, or in the middle of a request."""
        host, port = self.address.split(":")
        with socket.create_connection((host, int(port)), TIMEOUT) as connection:
            connection.sendall(API_VERSIONS[:7] if number % 3 == 2 else API_VERSIONS)
            if number % 3 == 0 and not connection.recv(4096):
                raise ConnectionError("a request was not answered")

    def topic(self, number: int) -> None:
        name = f"{TOPIC}{number}"
        self.create(name)
        self.admin.delete_topics([name])[name].result(TIMEOUT)

    def group(self, number: int) -> None:
        """Of each protocol, half are deleted and half left to expire."""
        name, protocol = f"group{number}", ["classic", "consumer"][number % 2]
        membership = {"group.id": name, "group.protocol": protocol}
        consumer = Consumer({**self.settings, **membership, "auto.offset.reset": "earliest"})
        consumer.subscribe([TOPIC])
        record = consumer.poll(TIMEOUT)
        if record is None or record.error():
            raise TimeoutError(f"{name} gets no records")
        consumer.commit(asynchronous=False)
        consumer.close()
        if number % 4 < 2:
            self.admin.delete_consumer_groups([name])[name].result(TIMEOUT)

    def transaction(self, number: int) -> None:
        producer = Producer({**self.settings, "transactional.id": f"transactor{number}"})
        producer.list_topics(TOPIC, TIMEOUT)
        producer.init_transactions(TIMEOUT)
        producer.begin_transaction()
        producer.produce(TOPIC, b"record")
        producer.flush(TIMEOUT)
        (producer.abort_transaction if number % 2 else producer.commit_transaction)(TIMEOUT)


def churn(address: str) -> dict[str, float]:
    """Gives how many there were of each kind. The first failure ends all."""
    clients, over = Churn(address), Event()
    signal.signal(signal.SIGTERM, lambda *_: over.set())

    def repeat(step: Callable[[int], None], per_second: float) -> int:
        count = 0
        try:
            while not over.is_set():
                due = time.monotonic() + 1 / per_second
                step(count)
                count += 1
                over.wait(due - time.monotonic())
        finally:
            over.set()
        return count

    with ThreadPoolExecutor(4) as threads:
        kinds = {
            "connections": threads.submit(repeat, clients.connection, 200),
            "topics": threads.submit(repeat, clients.topic, 2),
            "groups": threads.submit(repeat, clients.group, 5),
            "transactional ids": threads.submit(repeat, clients.transaction, 5),
        }
        return {kind: count.result() for kind, count in kinds.items()}
