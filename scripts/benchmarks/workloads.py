"""The load generator's named workloads, on corelog and Kafka in alternation, and its sweep."""

import shlex
import sys
from collections.abc import Callable, Sequence

from . import machine
from .brokers import Broker
from .rig import Rig

FLAT_OUT = ["bulk", "default", "small", "lz4", "keyed", "chatty", "fan-out"]
FIXED_RATE = ["light", "steady", "steady-keyed"]
RECORDS = [*FLAT_OUT, "wide", "backlog", *FIXED_RATE]
GROUPS = ["commits", "big-group", "many-groups"]
ON_TWO_CORES = ["default", "keyed", "chatty"]


def on_one_core(workload: str) -> Callable[[Rig], None]:
    return lambda rig: compare(rig, workload, "one-core")


def on_two_cores(rig: Rig) -> None:
    for workload in ON_TWO_CORES:
        compare(rig, workload, "two-cores", rig.cpus)


def compare(rig: Rig, workload: str, report: str, cpus: Sequence[int] = ()) -> None:
    disk_limit = [f"--disk-limit={rig.disk_rate}"] if rig.disk_rate else []
    with rig.brokers(cpus=cpus) as (corelog, *peers):
        rig.load(
            "compare" if peers else "run",
            workload,
            corelog.option(),
            *(option for kafka in peers for option in kafka_options(rig, kafka, workload)),
            f"--duration={rig.seconds}s",
            f"--warm-up={rig.seconds}s",
            f"--repeats={rig.options.repeats}",
            "--timeout=180s",
            "--whole-machine",
            "--pause-others",
            *rig.report_options(report),
            *disk_limit,
            *rig.options.load_options,
            cpus=cpus,
        )


def kafka_options(rig: Rig, kafka: Broker, workload: str) -> list[str]:
    prepare = shlex.join([sys.executable, machine.__file__, str(kafka.folder)])
    options = [f"--before-run={prepare}", kafka.option(f"keep-topics={workload == 'wide'}".lower())]
    if rig.options.flush and workload in FLAT_OUT + FIXED_RATE:
        options.append(kafka.option("name=Kafka synced", "topic-config=flush.messages=1"))
    return options


def sweep(rig: Rig) -> None:
    """corelog alone, so that it needs no Java."""
    with rig.corelog() as corelog:
        corelog.start()
        rig.load(
            "sweep",
            # Waiting out its deferred writes after each of the runs would treble the time.
            corelog.option("defers=0s"),
            f"--duration={rig.options.duration or 1}s",
            "--warm-up=100ms",
            f"--repeats={rig.options.repeats}",
            *rig.report_options("sweep"),
            *rig.options.load_options,
        )
