"""The workloads that published comparisons found to break brokers that bypass the page cache.

Each offers a fixed rate, and is judged by its latency. The generator is given no pid, so runs
follow each other at once and leave a broker no pause to catch up in.
"""

import json
import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from . import admin, machine
from .brokers import BenchError, Broker, in_turn
from .cleanup import EAGER
from .rig import Figures, Rig

TOPIC = "hazard"
# The generator's exit status after SIGTERM.
INTERRUPTED = 130
SHOWN = {
    "MB/s": "megabytes_per_second",
    "produce p50 ms": "produce_p50_ms",
    "produce p99 ms": "produce_p99_ms",
    "end-to-end p99 ms": "end_to_end_p99_ms",
}

# Those of `steady`.
PARTITIONS, RECORDS_PER_SECOND, RECORD_SIZE = 100, 45_000, 1024
SEGMENT_SIZE = 1 << 20
# 4 GB in batches of 60 KiB, as `backlog` stores them.
BACKLOG = ["bulk", "--batch-records=59", "--records=3900000"]

# The values of each row of a table, on one broker.
Column = dict[str, list[float]]


@cache
def start_eager_kafka(rig: Rig) -> None:
    """Kafka looks for segments to delete every five minutes, unless it is started otherwise."""
    if rig.kafka:
        rig.kafka.close()
    if not rig.options.no_kafka:
        rig.start_kafka(*EAGER)


@contextmanager
def brokers_with_topic(rig: Rig) -> Iterator[list[Broker]]:
    start_eager_kafka(rig)
    with rig.brokers(*EAGER) as brokers:
        for broker in brokers:
            admin.create_topic(broker, TOPIC, PARTITIONS)
        try:
            yield brokers
        finally:
            # corelog's goes with its folder.
            for kafka in brokers[1:]:
                kafka.resume()
                admin.delete_topic(kafka, TOPIC)
                kafka.wait_until_idle()


def side_by_side(rig: Rig, name: str, measure: Callable[[Broker], Column]) -> None:
    rows: dict[str, dict[str, list[float]]] = defaultdict(dict)
    with brokers_with_topic(rig) as brokers:
        for broker in in_turn(brokers):
            for title, values in measure(broker).items():
                rows[title][broker.name] = values
            os.sync()
    rig.publish_runs(name, rows)


def aimed_at(broker: Broker) -> list[str]:
    return [f"--broker={broker.address},name={broker.name}", f"--topic={TOPIC}"]


def last_runs(rig: Rig, report: str) -> list[Figures]:
    cells = json.loads((rig.options.output / report / "report.json").read_text())["cells"]
    runs = cells[-1]["runs"]
    if any(run["errors"] or any(run["faults"].values()) for run in runs):
        raise BenchError(f"a run had faults or errors; see {rig.options.output / report}")
    return [run["figures"] for run in runs]


def offer(rig: Rig, report: str, broker: Broker, workload: str, phases: int = 1) -> list[Figures]:
    """One unbroken load: a run that is thrown away, and then each phase's runs."""
    broker.fill_page_cache()
    rig.load(
        "run",
        workload,
        *aimed_at(broker),
        f"--duration={rig.seconds}s",
        f"--warm-up={rig.seconds}s",
        f"--repeats={phases * rig.options.repeats}",
        *rig.report_options(report),
        *rig.options.load_options,
    )
    return last_runs(rig, report)


def shown(phase: str, runs: Sequence[Figures]) -> Column:
    return {f"{phase}: {title}": [run[key] for run in runs] for title, key in SHOWN.items()}


def compared(phases: dict[str, Sequence[Figures]]) -> Column:
    """The rows of two phases, and what became of produce p99 from one to the other."""
    column = {
        title: values for phase in phases for title, values in shown(phase, phases[phase]).items()
    }
    first, last = (statistics.median(column[f"{phase}: produce p99 ms"]) for phase in phases)
    return column | {"produce p99 grew by a factor of": [last / first]}


def worst(runs: Sequence[Figures]) -> Column:
    return {
        "produce p99 ms in the worst run": [max(run["produce_p99_ms"] for run in runs)],
        "slowest produce, ms": [max(run["produce_max_ms"] for run in runs)],
    }


def more_producers(rig: Rig) -> None:
    """The same bytes come in ever smaller requests."""

    def measure(broker: Broker) -> Column:
        few = offer(rig, "more-producers", broker, "few-producers")
        many = offer(rig, "more-producers", broker, "many-producers")
        return compared({"4 producers": few, "100 producers": many})

    side_by_side(rig, "more-producers", measure)


def record_keys(rig: Rig) -> None:
    """Keys scatter each request's records over the partitions."""

    def measure(broker: Broker) -> Column:
        return shown("100 producers with keys", offer(rig, "record-keys", broker, "many-keyed"))

    side_by_side(rig, "record-keys", measure)


def retention(rig: Rig) -> None:
    """The topic reaches its size limit halfway, and is then deleted as fast as it is written."""
    repeats = rig.options.repeats
    records = RECORDS_PER_SECOND * rig.seconds * (1 + repeats)
    # A segment goes once the partition is over the limit without it.
    limit = max(0, int(records * RECORD_SIZE / PARTITIONS) - SEGMENT_SIZE)

    def measure(broker: Broker) -> Column:
        admin.configure(broker, admin.TOPIC, TOPIC, "segment.bytes", str(SEGMENT_SIZE))
        admin.configure(broker, admin.TOPIC, TOPIC, "retention.bytes", str(limit))
        runs = offer(rig, "retention", broker, "steady", phases=2)
        starts = (min(folder.glob("*.log")).stem for folder in broker.data.glob(f"{TOPIC}-*"))
        deleted = {"MB deleted": [sum(map(int, starts)) * RECORD_SIZE / 1e6]}
        phases = compared({"filling": runs[:repeats], "deleting": runs[repeats:]})
        return phases | worst(runs[repeats:]) | deleted

    side_by_side(rig, "retention", measure)


def long_run(rig: Rig) -> None:
    """corelog reuses its journal's files after each 256 MiB."""
    repeats = rig.options.repeats

    def measure(broker: Broker) -> Column:
        runs = offer(rig, "long-run", broker, "steady", phases=3)
        written = sum(run["megabytes_per_second"] * run["seconds"] for run in runs)
        phases = compared({"first third": runs[:repeats], "last third": runs[-repeats:]})
        return phases | worst(runs) | {"MB written": [written]}

    side_by_side(rig, "long-run", measure)


def drain(rig: Rig) -> None:
    """A consumer reads all that the topic holds, from the disk, while `steady` goes on."""

    def measure(broker: Broker, number: int) -> Figures:
        if not number:
            rig.load("run", *BACKLOG, *aimed_at(broker))
        # Only Kafka's segments are in the page cache.
        machine.evict(broker.data)
        broker.fill_page_cache()
        steady = ["run", "steady", *aimed_at(broker), "--warm-up=0s", *rig.options.load_options]
        rig.load(*steady, f"--duration={rig.seconds}s", *rig.report_options("drain"))
        alone = last_runs(rig, "drain")
        meanwhile, read = write_while_draining(rig, broker, steady)
        figures = compared({"alone": alone, "draining": [meanwhile]})
        return {title: values[0] for title, values in figures.items()} | {
            "backlog read, MB/s": read["megabytes_per_second"],
            "seconds to drain": read["seconds"],
        }

    with brokers_with_topic(rig) as brokers:
        rig.alternate("drain", brokers, measure)


def write_while_draining(rig: Rig, broker: Broker, steady: list[str]) -> tuple[Figures, Figures]:
    """The writes last as long as the reading, which yields its CPU so as not to delay them."""
    reading = ["run", *aimed_at(broker), "--producers=0", "--consumers=1", "--warm-up=0s"]
    with rig.start_load(*steady, "--duration=2min", *rig.report_options("drain")) as writer:
        try:
            reader = rig.start_load(*reading, *rig.report_options("drain-reader"), yielding=True)
            has_drained = reader.wait() == 0 and writer.poll() is None
        finally:
            writer.terminate()
    if not has_drained or writer.returncode != INTERRUPTED:
        raise BenchError(f"{broker.name} did not drain its backlog while the writes went on")
    return last_runs(rig, "drain")[0], last_runs(rig, "drain-reader")[0]


HAZARDS: dict[str, Callable[[Rig], None]] = {
    "more-producers": more_producers,
    "record-keys": record_keys,
    "retention": retention,
    "drain": drain,
    "long-run": long_run,
}
