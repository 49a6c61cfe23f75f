"""Commands, pages and scrapes on a large broker, and what an open dashboard costs its clients."""

import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import count

from . import admin, dashboard
from .brokers import BenchError, Corelog, pinned
from .lifecycle import SETTLING_SECONDS
from .rig import Rig, summary

# `keyed` flat out: about its rate, which sets the length of a run, and its width.
RECORDS_PER_SECOND, KEYED_PARTITIONS = 1_000_000, 1000

# In this order they leave the broker as they found it.
COMMANDS = [
    "topic create new --partitions 50",
    "topic alter new --config retention.ms=7d",
    "produce new",
    "group reset-offsets new --topic new --to-earliest --execute",
    "group delete new",
    "topic delete new --yes",
    "topic list",
    "topic describe wide",
    "topic plan --messages-per-day 1000000 --message-size 1KiB",
    "group list",
    "group describe wide",
    "group reset-offsets wide --to-latest",
    "group reset-offsets wide --to-earliest --execute",
    "consume wide --from-beginning --max-messages 10",
    "cluster status",
    "cluster rebalance",
    "acl list",
    "user list",
]
PAGES = [*dashboard.PAGES, "/live", "/live/cluster", "/metrics", "/readyz"]

# ACLs are on, so that they can be listed, and allow everything.
SETTINGS = [
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found=true",
]


def command(rig: Rig, *arguments: str, typed: str = "a record") -> None:
    words = [*pinned(rig.client_cpus), str(rig.binaries / "corelog"), *arguments]
    ended = subprocess.run(words, input=f"{typed}\n".encode(), capture_output=True, check=False)
    if ended.returncode:
        raise BenchError(f"corelog {' '.join(arguments)}: {ended.stderr.decode()}")


def time_each(rig: Rig, broker: Corelog) -> list[list[str]]:
    """A command's time includes the start of its process, and of taskset."""
    server = f"--bootstrap-server={broker.address}"
    actions: dict[str, Callable[[], object]] = {
        "corelog --version": partial(command, rig, "--version"),
        **{f"corelog {line}": partial(command, rig, *line.split(), server) for line in COMMANDS},
        **{f"GET {path}": partial(dashboard.ask, broker, path) for path in PAGES},
    }
    millis: dict[str, list[float]] = {title: [] for title in actions}
    for _ in range(rig.options.repeats + 1):
        for title, action in actions.items():
            started = time.monotonic()
            action()
            millis[title].append(1000 * (time.monotonic() - started))
    return [[f"`{title}`", summary(it[1:]), summary([max(it)])] for title, it in millis.items()]


@contextmanager
def dashboard_open(broker: Corelog) -> Iterator[None]:
    """A failed poll fails the benchmark, which would otherwise measure a closed dashboard."""
    is_closing = threading.Event()

    def poll() -> None:
        for second in count():
            if second % dashboard.POLL_SECONDS == 0:
                dashboard.ask(broker, "/live")
            if second % dashboard.CLUSTER_POLL_SECONDS == 0:
                dashboard.ask(broker, "/live/cluster")
            if is_closing.wait(1):
                return

    with ThreadPoolExecutor(1) as pool:
        polling = pool.submit(poll)
        try:
            yield
        finally:
            is_closing.set()
        polling.result()


def cpu_per_record(rig: Rig, broker: Corelog) -> float:
    """In microseconds, of the whole process, so the HTTP thread's work counts too."""
    records = int(RECORDS_PER_SECOND * rig.seconds)
    # Each run has new producers, and one topic would keep them all until there is no room for more.
    admin.create_topic(broker, "keyed", KEYED_PARTITIONS)
    before = broker.cpu_seconds()
    size = [f"--records={records}", "--warm-up=0s", "--topic=keyed"]
    rig.load("run", "keyed", *size, f"--broker={broker.address}", *rig.options.load_options)
    time.sleep(broker.defers)
    spent = broker.cpu_seconds() - before
    admin.delete_topic(broker, "keyed")
    broker.wait_until_idle()
    return spent * 1e6 / records


def cost_of_dashboard(rig: Rig, broker: Corelog) -> list[str]:
    closed, opened = [], []
    for _ in range(rig.options.repeats + 1):
        closed.append(cpu_per_record(rig, broker))
        with dashboard_open(broker):
            opened.append(cpu_per_record(rig, broker))
    return ["CPU µs for each `keyed` record", summary(closed[1:]), summary(opened[1:])]


def run(rig: Rig) -> None:
    with rig.corelog(*SETTINGS) as corelog:
        corelog.start()
        dashboard.fill(rig, corelog)
        time.sleep(SETTLING_SECONDS)
        corelog.wait_until_idle()
        small = dashboard.SMALL_TOPICS * dashboard.SMALL_PARTITIONS
        size = f"{dashboard.WIDE_PARTITIONS + small:,} partitions, {dashboard.GROUPS:,} groups"
        rig.publish_table("operating", [size, "ms", "worst ms"], time_each(rig, corelog))
        header = [size, "dashboard closed", "open"]
        rig.publish_table("dashboard-cost", header, [cost_of_dashboard(rig, corelog)])
