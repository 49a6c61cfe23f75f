"""The loads that real clients make. Each prints its figures as JSON.

Run as `scripts/python -m benchmarks.clients NAME ARGUMENT...`.
"""

import json
import os
import signal
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    Message,
    Producer,
    TopicPartition,
)

from . import churn, logins, machine

TIMEOUT = 60
TLS_RECORD_SIZE = 10_000


def metered(work: Callable[[], int], defers: str) -> tuple[int, float, float]:
    """How much `work` did, its seconds, and the CPU seconds of all the machine but this process."""
    started, before = time.monotonic(), machine.busy_seconds()
    done = work()
    elapsed = time.monotonic() - started
    os.sync()
    time.sleep(float(defers))
    return done, elapsed, machine.busy_seconds() - before


def require_delivery(error: KafkaError | None, _: Message) -> None:
    if error:
        sys.exit(f"a record was not written: {error}")


def transactions(address: str, seconds: str, defers: str, count: str) -> dict[str, float]:
    """Each producer commits two keyed records at a time."""

    def connect(number: int) -> Producer:
        producer = Producer({"bootstrap.servers": address, "transactional.id": f"bench{number}"})
        producer.list_topics("transactions", TIMEOUT)
        producer.init_transactions(TIMEOUT)
        return producer

    def commit_until(deadline: float, producer: Producer) -> int:
        committed = 0
        while time.monotonic() < deadline:
            producer.begin_transaction()
            for _ in range(2):
                producer.produce("transactions", os.urandom(200), os.urandom(8))
            producer.commit_transaction(TIMEOUT)
            committed += 1
        return committed

    def commit_for(duration: float) -> int:
        return sum(threads.map(partial(commit_until, time.monotonic() + duration), producers))

    with ThreadPoolExecutor(int(count)) as threads:
        producers = list(threads.map(connect, range(int(count))))
        commit_for(1.5)
        done, elapsed, cpu = metered(lambda: commit_for(float(seconds)), defers)
    return {"transactions/s": done / elapsed, "CPU µs/transaction": cpu / done * 1e6}


def tls(address: str, seconds: str, defers: str, certificate: str, topic: str) -> dict[str, float]:
    """Produces for `seconds`, and then reads it all."""
    secure = {"bootstrap.servers": address, "security.protocol": "SSL"}
    secure["ssl.ca.location"] = certificate
    producer = Producer(
        {
            **secure,
            "enable.idempotence": True,
            "queue.buffering.max.kbytes": 65536,
            "on_delivery": require_delivery,
            "delivery.report.only.error": True,
        }
    )
    partitions = producer.list_topics(topic, TIMEOUT).topics[topic].partitions
    value = os.urandom(TLS_RECORD_SIZE)

    def produce() -> int:
        sent, deadline = 0, time.monotonic() + float(seconds)
        while time.monotonic() < deadline:
            try:
                producer.produce(topic, value)
                sent += 1
            except BufferError:
                producer.poll(0.001)
        if producer.flush(TIMEOUT):
            sys.exit("records were left unsent")
        return sent

    def consume() -> int:
        # By default the client pauses for a second whenever its own queue is full.
        consumer = Consumer({**secure, "group.id": topic, "fetch.queue.backoff.ms": 1})
        consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in partitions])
        read = 0
        while read < written[0]:
            records = consumer.consume(min(500, written[0] - read), TIMEOUT)
            if not records or any(record.error() for record in records):
                sys.exit("records were left unread")
            read += len(records)
        return read

    written = metered(produce, defers)
    figures: dict[str, float] = {}
    for way, (records, elapsed, cpu) in {"in": written, "out": metered(consume, "0")}.items():
        gigabytes = records * TLS_RECORD_SIZE / 1e9
        figures |= {f"{way}: MB/s": 1000 * gigabytes / elapsed, f"{way}: CPU s/GB": cpu / gigabytes}
    return figures


def failover(addresses: str, topic: str, node: str, pid: str) -> dict[str, float]:
    """Kills a node, and times the first write to a partition that it led."""
    producer = Producer(
        {"bootstrap.servers": addresses, "enable.idempotence": True, "log_level": 0}
    )
    led: list[int] = []
    deadline = time.monotonic() + TIMEOUT
    while not led:
        if time.monotonic() > deadline:
            sys.exit(f"node {node} leads no partition of {topic}")
        partitions = producer.list_topics(topic, TIMEOUT).topics[topic].partitions
        led = [index for index, partition in partitions.items() if partition.leader == int(node)]

    def write_everywhere() -> None:
        for index in partitions:
            producer.produce(topic, b"record", partition=index, on_delivery=require_delivery)
        if producer.flush(TIMEOUT):
            sys.exit("writes did not resume")

    for _ in range(100):
        write_everywhere()
    killed = time.monotonic()
    os.kill(int(pid), signal.SIGKILL)
    # The second round cannot have been answered by the dying process.
    write_everywhere()
    write_everywhere()
    return {"pause": time.monotonic() - killed}


if __name__ == "__main__":
    programs: list[Callable[..., dict[str, float]]] = [
        transactions,
        tls,
        failover,
        logins.logins,
        churn.churn,
    ]
    program = next(program for program in programs if program.__name__ == sys.argv[1])
    print(json.dumps(program(*sys.argv[2:])))
