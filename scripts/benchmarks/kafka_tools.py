"""Kafka's own three benchmarking programs against both brokers, as a second opinion.

One Java client on one core is often slower than either broker, so rows have the broker's CPU too.
"""

import os
import re
import signal
import subprocess
import time
from dataclasses import dataclass

from . import admin
from .brokers import SCRIPTS, BenchError, Broker, newest_java, pinned
from .rig import Figures, Rig

RECORDS_PER_SECOND_OF_RUN = 200_000
ROUND_TRIPS_PER_SECOND_OF_RUN = 4_000
RECORD_SIZE = 1024
NUMBER = r"([\d.]+)"


@dataclass
class Shape:
    """Traffic like that of the load generator's workload of the same name."""

    name: str
    partitions: int
    record_size: int
    options: str = ""


SHAPES = [
    Shape("default", 100, RECORD_SIZE),
    Shape(
        "keyed",
        1000,
        500,
        "--key-distribution random --record-key-range 1000000 --command-property batch.size=600",
    ),
]


def run(rig: Rig) -> None:
    with rig.brokers() as brokers:
        rig.alternate("kafka-tools", brokers, lambda broker, number: measure(rig, broker, number))


def measure(rig: Rig, broker: Broker, number: int) -> Figures:
    figures: Figures = {}
    for shape in SHAPES:
        topic = f"{shape.name}{number}"
        admin.create_topic(broker, topic, shape.partitions)
        # Kafka opens the partitions after it has answered, and refuses a first batch until then.
        broker.wait_until_idle()
        figures |= produce_and_consume(rig, broker, topic, shape)
        admin.delete_topic(broker, topic)
        broker.wait_until_idle()
        os.sync()
    topic = f"echo{number}"
    admin.create_topic(broker, topic, 1)
    figures |= echo(rig, broker, topic, "alone")
    endless = ["--duration=10m", "--warm-up=0s", f"--broker={broker.address}"]
    with rig.start_load("run", "steady-keyed", *endless) as load:
        try:
            figures |= echo(rig, broker, topic, "beside steady-keyed")
        finally:
            load.send_signal(signal.SIGINT)
    admin.delete_topic(broker, topic)
    broker.wait_until_idle()
    return figures


def produce_and_consume(rig: Rig, broker: Broker, topic: str, shape: Shape) -> Figures:
    records = int(RECORDS_PER_SECOND_OF_RUN * rig.seconds)
    # Otherwise the client spends its time making up random bytes.
    payloads = rig.scratch / "payloads"
    payloads.write_text("\n".join(os.urandom(shape.record_size // 2).hex() for _ in range(1000)))
    producing = ["--throughput", "-1", "--payload-file", str(payloads), *shape.options.split()]
    figures = {}
    for name, options, result in [
        ("ProducerPerformance", producing, rf"{records} records sent, {NUMBER} records/sec"),
        ("ConsumerPerformance", [], rf"(?m), {NUMBER}$"),
    ]:
        before = broker.cpu_seconds()
        [rate] = tool(rig, broker, [name, "--topic", topic, *options], records, result)
        os.sync()
        time.sleep(broker.defers)
        spent = broker.cpu_seconds() - before
        figures[f"{name}, {shape.name}: records/s"] = rate
        figures[f"{name}, {shape.name}: broker's CPU µs/record"] = spent / records * 1e6
    return figures


def echo(rig: Rig, broker: Broker, topic: str, label: str) -> Figures:
    options = f"EndToEndLatency --topic {topic} --producer-acks all --record-size {RECORD_SIZE}"
    result = rf"Avg latency: {NUMBER} ms\nPercentiles: 50th = \d+, 99th = (\d+), 99.9th = (\d+)"
    round_trips = int(ROUND_TRIPS_PER_SECOND_OF_RUN * rig.seconds)
    titles = [f"EndToEndLatency, {label}: {title} ms" for title in ["mean", "p99", "p99.9"]]
    return dict(zip(titles, tool(rig, broker, options.split(), round_trips, result), strict=True))


def tool(rig: Rig, broker: Broker, arguments: list[str], records: int, result: str) -> list[float]:
    """The numbers in the last match of `result`."""
    java = {**os.environ, "PATH": f"{newest_java()[1]}/bin:{os.environ['PATH']}", "LC_ALL": "C"}
    shared = ["--bootstrap-server", broker.address, "--num-records", str(records)]
    command = [*pinned(rig.client_cpus), str(SCRIPTS / "kafka"), *arguments, *shared]
    ran = subprocess.run(command, env=java, capture_output=True, text=True, check=False)
    matches = list(re.finditer(result, ran.stdout))
    if ran.returncode or not matches:
        raise BenchError(
            f"{arguments[0]} failed on {broker.name}:\n{ran.stdout}{ran.stderr[-2000:]}"
        )
    return [*map(float, matches[-1].groups())]
