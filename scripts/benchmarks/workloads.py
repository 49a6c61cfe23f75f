"""The load generator's named workloads, on corelog and Kafka in alternation, and its sweep."""

import shlex
import sys
from collections.abc import Callable, Sequence

from . import machine
from .brokers import Broker, Kafka, in_turn
from .rig import Rig

FLAT_OUT = ["bulk", "default", "small", "lz4", "keyed", "chatty", "fan-out"]
FIXED_RATE = ["light", "steady", "steady-keyed"]
RECORDS = [*FLAT_OUT, "wide", "backlog", *FIXED_RATE]
GROUPS = ["commits", "many-groups"]
TRANSACTIONS = ["transactions", "serial-transactions"]
SLOW_ON_KAFKA = ["wide", "many-groups"]
ON_TWO_CORES = ["default", "keyed", "chatty"]


def on_one_core(workload: str) -> Callable[[Rig], None]:
    return lambda rig: compare(rig, workload, "one-core")


def on_two_cores(rig: Rig) -> None:
    for workload in ON_TWO_CORES:
        compare(rig, workload, "two-cores", rig.cpus)


def compare(
    rig: Rig, workload: str, report: str, cpus: Sequence[int] = (), options: Sequence[str] = ()
) -> None:
    disk_limit = [f"--disk-limit={rig.disk_rate}"] if rig.disk_rate else []

    def measure(brokers: Sequence[Broker]) -> None:
        rig.load(
            "compare" if len(brokers) > 1 else "run",
            workload,
            *(option for broker in brokers for option in broker_options(rig, broker, workload)),
            f"--duration={rig.seconds}s",
            f"--warm-up={rig.seconds}s",
            f"--repeats={rig.options.repeats}",
            f"--timeout={180 if workload in SLOW_ON_KAFKA else 30}s",
            "--whole-machine",
            "--pause-others",
            *rig.report_options(report),
            *disk_limit,
            *options,
            *rig.options.load_options,
            cpus=cpus,
        )

    with rig.brokers(cpus=cpus) as brokers:
        # Its connections to both brokers at once would pass a common limit on open files.
        if workload == "many-groups":
            for broker in in_turn(brokers):
                measure([broker])
        else:
            measure(brokers)


def broker_options(rig: Rig, broker: Broker, workload: str) -> list[str]:
    if not isinstance(broker, Kafka):
        return [broker.option()]
    prepare = shlex.join([sys.executable, machine.__file__, str(broker.folder)])
    keeps = ["keep-topics=true"] if workload == "wide" else []
    options = [f"--before-run={prepare}", broker.option(*keeps)]
    if rig.options.flush and workload in FLAT_OUT + FIXED_RATE:
        options.append(broker.option("name=Kafka synced", "topic-config=flush.messages=1"))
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
