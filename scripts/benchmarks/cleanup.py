"""Retention and compaction: what they cost in CPU, and what they do to produce latency."""

import os
import statistics
import time

from . import admin, machine
from .brokers import BenchError, Broker, in_turn
from .rig import Rig, summary

EAGER = ["log.retention.check.interval.ms=500", "log.cleaner.backoff.ms=500"]
KAFKA_DEFAULT_BACKOFF_MS = "15000"

# About 0.9 GB in 4 partitions, with each key written 20 times.
DIRTY_LOG = "--keys=uniform --key-count=200000 --record-size=200 --records=4000000"
COMPACTION_TIMEOUT = 120
# Both brokers free the old segments after the swap, and that counts too.
FREEING_SECONDS = 1


def latency(rig: Rig) -> None:
    """The steady workload, alone and while deletion or compaction follows it."""
    rows, plain_p99 = [], None
    for workload in ["steady", "steady-retention", "steady-compaction"]:
        with rig.corelog(*EAGER) as corelog:
            corelog.start()
            # Without a pid the runs follow each other at once, leaving no pause to catch up in.
            rig.load(
                "run",
                workload,
                f"--broker={corelog.address},name=corelog,http={corelog.http},keep-topics=true",
                f"--duration={rig.seconds}s",
                f"--warm-up={rig.seconds}s",
                f"--repeats={rig.options.repeats}",
                *rig.report_options("cleanup-latency"),
                *rig.options.load_options,
            )
            # A clean stop writes the tails to their segments, and cleans nothing.
            corelog.stop()
            left = sum(map(sum, corelog.segment_sizes("loadgen")))
        p99s = rig.last_figures("cleanup-latency", "produce_p99_ms")
        plain_p99 = plain_p99 or statistics.median(p99s)
        ratio = f"{statistics.median(p99s) / plain_p99:.2f}x"
        written = rig.last_figures("cleanup-latency", "megabytes_per_second")[0] * rig.seconds
        written *= len(p99s) + 1
        rows.append([workload, summary(p99s), ratio, summary([written]), summary([left / 1e6])])
        header = ["workload", "produce p99 ms", "to steady", "MB written", "MB left in segments"]
        rig.publish_table("cleanup-pace", header, rows)


def compaction_cost(rig: Rig) -> None:
    rates: dict[str, list[float]] = {}
    with rig.brokers(*EAGER) as brokers:
        for broker in in_turn(brokers):
            admin.configure(broker, admin.BROKER, "", "log.cleaner.backoff.ms", "500")
            runs = [compact(rig, broker, f"dirty{run}") for run in range(rig.options.repeats + 1)]
            rates[broker.name] = runs[1:]
            admin.configure(
                broker, admin.BROKER, "", "log.cleaner.backoff.ms", KAFKA_DEFAULT_BACKOFF_MS
            )
    ours = statistics.median(rates["corelog"])
    rows = [
        [name, summary(runs), f"{ours / statistics.median(runs):.2f}x"]
        for name, runs in rates.items()
    ]
    rig.publish_table("compaction", ["broker", "MB compacted per CPU second", "corelog's"], rows)


def compact(rig: Rig, broker: Broker, topic: str) -> float:
    """Fills a topic, turns compaction on, and returns the MB cleaned for each CPU second."""
    admin.create_topic(broker, topic, 4)
    admin.configure(broker, admin.TOPIC, topic, "segment.bytes", str(32 << 20))
    rig.load("run", f"--topic={topic}", *DIRTY_LOG.split(), broker.option())
    broker.fill_page_cache()
    os.sync()

    def sealed_sizes() -> list[int]:
        return [sum(sizes[:-1]) for sizes in broker.segment_sizes(topic)]

    dirty, deadline = sealed_sizes(), time.monotonic() + COMPACTION_TIMEOUT
    before = machine.busy_seconds()
    admin.configure(broker, admin.TOPIC, topic, "cleanup.policy", "compact")
    while max(sealed_sizes()) > min(dirty) / 4:
        if time.monotonic() > deadline:
            raise BenchError(f"{broker.name} did not compact in {COMPACTION_TIMEOUT} s")
        time.sleep(0.05)
    time.sleep(FREEING_SECONDS)
    os.sync()
    spent = machine.busy_seconds() - before
    admin.delete_topic(broker, topic)
    return sum(dirty) / 1e6 / spent
