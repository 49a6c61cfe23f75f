"""Kafka's own three benchmarking programs against both brokers, as a second opinion.

One Java client on one core is slower than either broker, so each row has the broker's CPU too.
"""

import os
import re
import subprocess
import time
from collections import defaultdict

from . import admin
from .brokers import SCRIPTS, BenchError, Broker, Kafka, in_turn, newest_java, pinned
from .rig import Rig, summary

RECORDS_PER_SECOND_OF_RUN = 200_000
ROUND_TRIPS_PER_SECOND_OF_RUN = 1_000
RECORD_SIZE = 1024
PARTITIONS = 16
# corelog's last writes follow within this many seconds.
DEFERRED_WORK = 2

NUMBER = r"([\d.]+)"


def run(rig: Rig) -> None:
    figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with rig.brokers() as brokers:
        for repeat in range(rig.options.repeats):
            for broker in in_turn(brokers):
                for title, figure in measure(rig, broker, f"tools-{repeat}").items():
                    figures[title][broker.name].append(figure)
            rows = [[title, *map(summary, runs.values())] for title, runs in figures.items()]
            rig.publish_table("kafka-tools", ["", *(broker.name for broker in brokers)], rows)


def measure(rig: Rig, broker: Broker, topic: str) -> dict[str, float]:
    records = int(RECORDS_PER_SECOND_OF_RUN * rig.seconds)
    round_trips = int(ROUND_TRIPS_PER_SECOND_OF_RUN * rig.seconds)
    admin.create_topic(broker, topic, PARTITIONS)
    if isinstance(broker, Kafka):
        broker.fill_page_cache()
    java = {**os.environ, "PATH": f"{newest_java()[1]}/bin:{os.environ['PATH']}", "LC_ALL": "C"}

    def tool(name: str, count: int, options: list[str], result: str) -> list[float]:
        """The numbers in the last match of `result`, then the broker's CPU µs for a record."""
        before = broker.cpu_seconds()
        shared = f"--bootstrap-server {broker.address} --topic {topic} --num-records {count}"
        command = [*pinned(rig.client_cpus), str(SCRIPTS / "kafka"), name]
        ran = subprocess.run(
            [*command, *shared.split(), *options],
            env=java,
            capture_output=True,
            text=True,
            check=False,
        )
        matches = list(re.finditer(result, ran.stdout))
        if ran.returncode or not matches:
            raise BenchError(f"{name} failed on {broker.name}:\n{ran.stdout}{ran.stderr[-2000:]}")
        if name == "ProducerPerformance":
            os.sync()
            time.sleep(DEFERRED_WORK)
        return [*map(float, matches[-1].groups()), (broker.cpu_seconds() - before) / count * 1e6]

    produced = tool(
        "ProducerPerformance",
        records,
        # Otherwise the client spends its time making up random bytes.
        ["--throughput", "-1", "--payload-file", payload_file(rig)],
        rf"{records} records sent, {NUMBER} records/sec.* {NUMBER} ms 99th",
    )
    consumed = tool("ConsumerPerformance", records, [], rf"(?m), {NUMBER}$")
    echoed = tool(
        "EndToEndLatency",
        round_trips,
        ["--producer-acks", "all", "--record-size", str(RECORD_SIZE)],
        rf"Avg latency: {NUMBER} ms\nPercentiles: 50th = \d+, 99th = (\d+), 99.9th = (\d+)",
    )
    admin.delete_topic(broker, topic)
    broker.wait_until_idle()
    os.sync()
    cpu = "broker's CPU µs/record"
    titles = [
        *(f"ProducerPerformance: {title}" for title in ["records/s", "p99 ms", cpu]),
        *(f"ConsumerPerformance: {title}" for title in ["records/s", cpu]),
        *(f"EndToEndLatency: {title}" for title in ["mean ms", "p99 ms", "p99.9 ms", cpu]),
    ]
    return dict(zip(titles, produced + consumed + echoed, strict=True))


def payload_file(rig: Rig) -> str:
    path = rig.scratch / "payloads"
    path.write_text("".join(f"{os.urandom(RECORD_SIZE // 2).hex()}\n" for _ in range(1000)))
    return str(path)
