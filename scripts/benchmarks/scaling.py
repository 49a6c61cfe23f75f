"""What more shards cost: a request that crosses to another one, and shards that it leaves alone."""

import re
import socket
import statistics
import urllib.request

from .brokers import BenchError, Corelog
from .rig import Rig, summary
from .workloads import ON_TWO_CORES

# A request that crosses takes two messages, and one that does not takes none.
MESSAGES_OF_CROSSING = 2


def count(broker: Corelog, pattern: str) -> float:
    """The sum of the series that match."""
    with urllib.request.urlopen(f"http://{broker.http}/metrics") as page:
        lines = page.read().decode().splitlines()
    return sum(float(it.split()[-1]) for it in lines if re.match(f"corelog_{pattern}", it))


def measure(rig: Rig, broker: Corelog, *load: str) -> tuple[float, float]:
    """CPU µs a record, and the part of the requests that crossed."""
    metrics = ["mailbox_messages_total", 'request_seconds_count.*"Produce",stage="total"']
    before = [count(broker, metric) for metric in metrics]
    timing = [f"--duration={rig.seconds}s", "--warm-up=4s", "--whole-machine"]
    options = [broker.option(), *timing, *rig.report_options("shards"), *rig.options.load_options]
    rig.load("run", *load, *options, cpus=rig.cpus)
    messages, requests = (count(broker, it) - was for it, was in zip(metrics, before, strict=True))
    cost = rig.last_figures("shards", "cpu_micros_per_record")[-1]
    return cost, messages / requests / MESSAGES_OF_CROSSING


def shift_connections(broker: Corelog) -> None:
    """Connections are dealt out in turn, so one more moves all later ones to the next shard."""
    socket.create_connection(("127.0.0.1", broker.port)).close()


def local_and_crossing(rig: Rig, *load: str) -> dict[bool, list[float]]:
    """The costs of runs in which no request crosses, and of those in which all do."""
    runs: list[tuple[float, bool]] = []
    shifts = False
    with rig.corelog(cpus=rig.cpus) as corelog:
        corelog.start()
        # Two are thrown away, and show whether runs alternate by themselves.
        for number in range(2 + 2 * rig.options.repeats):
            if number == 2:
                shifts = runs[0][1] == runs[1][1]
            if shifts:
                shift_connections(corelog)
            cost, crossed = measure(rig, corelog, *load)
            if 0.25 < crossed < 0.75:
                raise BenchError(f"{crossed:.0%} of the requests crossed, and not all or none")
            runs.append((cost, crossed > 0.5))
    return {kind: [cost for cost, it in runs[2:] if it == kind] for kind in (False, True)}


def crossing(rig: Rig) -> None:
    """Each producer keeps to the partitions of one of two shards: its own, or the other."""
    rows = []
    for workload in ON_TWO_CORES:
        costs = local_and_crossing(rig, workload, "--stripes=2")
        ratio = statistics.median(costs[True]) / statistics.median(costs[False])
        rows.append([workload, summary(costs[False]), summary(costs[True]), f"{ratio:.2f}x"])
        rig.publish_table("crossing", ["CPU µs/record", "own shard", "other shard", "ratio"], rows)


def idle_shards(rig: Rig) -> None:
    """One producer and one consumer of one partition, whatever the number of shards."""
    load = ["default", "--partitions=1", "--producers=1", "--consumers=1"]
    rows = []
    for shards in [4, 8, 16]:
        costs = []
        for _ in range(rig.options.repeats):
            with rig.corelog(f"corelog.shards={shards}", cpus=rig.cpus) as corelog:
                corelog.start()
                costs.append(measure(rig, corelog, *load)[0])
        rows.append([str(shards), summary(costs)])
        rig.publish_table("idle-shards", ["shards", "CPU µs/record"], rows)
