"""A long steady load beside churn, to show that memory, descriptors and latency stay flat."""

import os
import statistics
import sys
import time
from dataclasses import dataclass

from . import admin
from .brokers import BenchError, Broker
from .rig import Rig, figures_of, summary

SECONDS = 20 * 60
INTERVALS = 20
PARTITIONS = 32
LOAD = ["steady", "--topic=soak", "--rate=5000", "--warm-up=0s"]

# What the churn leaves behind would by default be kept for days, so it could not level off.
SETTINGS = [
    "log.retention.check.interval.ms=10000",
    "offsets.retention.minutes=1",
    "offsets.retention.check.interval.ms=10000",
    "producer.id.expiration.ms=60000",
    "producer.id.expiration.check.interval.ms=10000",
    "transactional.id.expiration.ms=60000",
    "transaction.remove.expired.transaction.cleanup.interval.ms=10000",
]
# Small enough for every check to delete some. Otherwise checkpoints, and the files that they open,
# would become more frequent for as long as the partitions' rolls drift apart.
SEGMENT_BYTES = 1 << 20


@dataclass
class Series:
    """One figure of each interval, and by how much it may rise and still count as flat."""

    title: str
    factor: float
    margin: float
    values: list[float]

    def is_flat(self) -> bool:
        """The first quarter is for warming up, so the last is held against the second."""
        quarter = len(self.values) // 4
        early = statistics.median(self.values[quarter : 2 * quarter])
        return statistics.median(self.values[-quarter:]) <= early * self.factor + self.margin


def run(rig: Rig) -> None:
    seconds = (rig.options.duration or SECONDS) / INTERVALS
    series = [
        Series("resident MB", 1.1, 2, []),
        Series("descriptors", 1.05, 10, []),
        Series("produce p99 ms", 1.5, 1, []),
    ]
    rows = []
    with rig.corelog(*SETTINGS) as corelog:
        corelog.start()
        admin.create_topic(corelog, "soak", PARTITIONS)
        for key in ["segment.bytes", "retention.bytes"]:
            admin.configure(corelog, admin.TOPIC, "soak", key, str(SEGMENT_BYTES))
        started, cpu = time.monotonic(), corelog.cpu_seconds()
        with rig.start_client("churn", corelog.address, yielding=True) as churn:
            try:
                for _ in range(INTERVALS):
                    figures = measure(rig, corelog, seconds)
                    if churn.poll() is not None:
                        raise BenchError("the churn has failed")
                    for each, figure in zip(series, figures, strict=True):
                        each.values.append(figure)
                    stored = sum(map(sum, corelog.segment_sizes("soak"))) / 1e6
                    minute = f"{(time.monotonic() - started) / 60:.1f}"
                    rows.append([minute, *(summary([it]) for it in [*figures, stored])])
                    print(" ".join(rows[-1]), file=sys.stderr)
            finally:
                churn.terminate()
            done = figures_of(churn)
        done["broker % of a core"] = (
            100 * (corelog.cpu_seconds() - cpu) / (time.monotonic() - started)
        )
    rows.append(["verdict", *("flat" if each.is_flat() else "RISES" for each in series), ""])
    rig.publish_table("soak", ["minute", *(each.title for each in series), "MB stored"], rows)
    rig.publish_table("soak-churn", list(done), [[summary([it]) for it in done.values()]])
    if rising := [each.title for each in series if not each.is_flat()]:
        raise BenchError(f"these did not stay flat: {', '.join(rising)}")


def measure(rig: Rig, broker: Broker, seconds: float) -> list[float]:
    """Runs the load for an interval. Gives the median memory and descriptors, and the p99."""
    memory, descriptors = [], []
    options = [f"--duration={seconds}s", f"--broker={broker.address}", *rig.report_options("soak")]
    with rig.start_load("run", *LOAD, *options, *rig.options.load_options) as load:
        try:
            while load.poll() is None:
                memory.append(broker.resident_megabytes())
                descriptors.append(len(os.listdir(f"/proc/{broker.pid}/fd")))
                time.sleep(0.25)
        finally:
            load.terminate()
    if load.returncode:
        raise BenchError(f"corelog-loadgen ended with status {load.returncode}")
    p99 = rig.last_figures("soak", "produce_p99_ms")[-1]
    return [statistics.median(memory), statistics.median(descriptors), p99]
