"""corelog's start, its cost at rest, and its return after a crash."""

import shutil
import sys
import time

from . import admin
from .brokers import BenchError, Broker
from .rig import Rig, summary

IDLE_SECONDS = 3
# By then a quiet broker has written its tails and trimmed its segments.
SETTLING_SECONDS = 6
# By then it has also given back the pages that it no longer uses.
RELEASE_SECONDS = 65
LOAD_BEFORE_CRASH_SECONDS = 3
PARTITIONS = 10_000
OPEN_FILES = 1024


def write_everywhere(rig: Rig, broker: Broker, topic: str, partitions: int) -> None:
    """Returns once each partition has acknowledged a record."""
    shape = ["--producers=1", "--request-batches=100", f"--records={partitions}"]
    rig.load("run", "wide", *shape, f"--topic={topic}", f"--broker={broker.address}")


def at_rest(broker: Broker) -> list[str]:
    percent = 100 * broker.cores_used(IDLE_SECONDS)
    return [summary([broker.resident_megabytes()]), summary([percent])]


def start(rig: Rig) -> None:
    millis = []
    for repeat in range(rig.options.repeats + 1):
        with rig.corelog(cpus=rig.cpus) as corelog:
            millis.append(1000 * corelog.start())
            if repeat == rig.options.repeats:
                time.sleep(1)
                row = ["an empty folder, 2 shards", summary(millis[1:]), *at_rest(corelog)]
    rig.publish_table("start", ["", "ready in ms", "resident MB", "idle % of a core"], [row])


def partitions(rig: Rig) -> None:
    seconds = []
    for repeat in range(rig.options.repeats):
        with rig.corelog() as corelog:
            corelog.command = ["prlimit", f"--nofile={OPEN_FILES}", *corelog.command]
            corelog.start()
            started = time.monotonic()
            admin.create_topic(corelog, "many", PARTITIONS)
            write_everywhere(rig, corelog, "many", PARTITIONS)
            seconds.append(time.monotonic() - started)
            if repeat + 1 == rig.options.repeats:
                time.sleep(SETTLING_SECONDS)
                corelog.wait_until_idle()
                name = f"{PARTITIONS:,} partitions, {OPEN_FILES:,} open files"
                row = [name, summary(seconds), summary([corelog.resident_megabytes()])]
                time.sleep(RELEASE_SECONDS)
                row += at_rest(corelog)
    memory = ["resident MB once written", "resident MB a minute later"]
    header = ["", "created and each written in s", *memory, "idle % of a core"]
    rig.publish_table("partitions", header, [row])


def restart(rig: Rig) -> None:
    if shutil.disk_usage(rig.scratch).free < (rig.options.stored + 20) * 1e9:
        raise BenchError("the disk needs 20 GB more than --stored; lower that, or move --data")
    rows = []
    for workload, count in [("default", 100), ("wide", 8000)]:
        with rig.corelog() as corelog:
            corelog.start()
            admin.create_topic(corelog, "stored", count)
            target = ["--topic=stored", f"--broker={corelog.address}", "--warm-up=0s"]
            records = f"--records={int(rig.options.stored * 1e9 / 1024)}"
            rig.load("run", "bulk", "--batch-records=250", records, *target)
            ready, serving = [], []
            print("The generator will lose its connections, as intended.", file=sys.stderr)
            for _ in range(rig.options.repeats):
                duration = f"--duration={LOAD_BEFORE_CRASH_SECONDS + 2}s"
                with rig.start_load("run", workload, duration, *target) as load:
                    time.sleep(LOAD_BEFORE_CRASH_SECONDS)
                    if load.poll() is not None:
                        raise BenchError("the load ended before the crash")
                    corelog.kill()
                started = time.monotonic()
                ready.append(corelog.start())
                write_everywhere(rig, corelog, "stored", count)
                serving.append(time.monotonic() - started)
            stored = sum(map(sum, corelog.segment_sizes("stored"))) / 1e9
        rows.append([f"{count:,}", summary([stored]), summary(ready), summary(serving)])
        header = ["partitions", "GB stored", "ready after kill -9 in s", "each written in s"]
        rig.publish_table("restart", header, rows)
