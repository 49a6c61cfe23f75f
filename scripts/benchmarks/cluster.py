"""Three nodes on one core, with three replicas: their cost, their latency and their failover.

A paused cluster would hold elections when it wakes, so one runs to its end before the other starts.
"""

import re
import shlex
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from . import admin, machine
from .brokers import SCRIPTS, BenchError, Broker, Kafka, join
from .rig import Rig, figures_of

NODES = 3
WORKLOADS = ["light", "keyed", "default", "bulk"]
REPLICATED = [f"--replication-factor={NODES}", "--topic-config=min.insync.replicas=2"]


def run(rig: Rig) -> None:
    runs: dict[str, dict[str, list[float]]] = defaultdict(dict)
    for name in ["corelog"] if rig.options.no_kafka else ["corelog", "Kafka"]:
        with ExitStack() as stack:
            nodes: list[Broker] = [
                stack.enter_context(closing(Kafka(rig.scratch / folder, rig.broker_cpus)))
                if name == "Kafka"
                else stack.enter_context(rig.corelog(name=folder))
                for folder in [f"node{number}" for number in range(NODES)]
            ]
            join(nodes)
            # A broker is killed when the thread that started it ends.
            with ThreadPoolExecutor(NODES) as starters:
                list(starters.map(Broker.start, nodes))
                if name == "Kafka":
                    rig.warm_up(nodes[0], *REPLICATED)
                term = quorum_term(nodes[0])
                for workload in WORKLOADS:
                    load(rig, nodes, workload)
                runs["controller elections under load"][name] = [quorum_term(nodes[0]) - term]
                pauses = [fail_over(rig, nodes, victim) for victim in range(NODES)]
            runs["s without writes after kill -9"][name] = pauses
            runs["the longest of those"][name] = [max(pauses)]
        rig.publish_runs("failover", runs)


def load(rig: Rig, nodes: Sequence[Broker], workload: str) -> None:
    """A leader that moved would fail the run, since the generator does not follow it."""
    first, *others = nodes
    prepare = shlex.join([sys.executable, machine.__file__, str(first.folder)])
    rig.load(
        "run",
        workload,
        first.option(*(f"pid={node.pid}" for node in others), "keep-topics=false"),
        *REPLICATED,
        f"--before-run={prepare}",
        f"--duration={rig.seconds}s",
        f"--warm-up={rig.seconds}s",
        f"--repeats={rig.options.repeats}",
        "--whole-machine",
        *rig.report_options("three-nodes"),
        *rig.options.load_options,
    )


def quorum_term(node: Broker) -> int:
    tool = f"kafka-metadata-quorum --bootstrap-server {node.address} describe --status"
    status = subprocess.check_output([SCRIPTS / "kafka", *tool.split()], text=True)
    if not (term := re.search(r"LeaderEpoch:\s+(\d+)", status)):
        raise BenchError(f"{node.name} did not describe its quorum:\n{status}")
    return int(term[1])


def fail_over(rig: Rig, nodes: Sequence[Broker], victim: int) -> float:
    """Kills a node that leads a partition. Over all victims, the controller dies too."""
    topic = f"failover{victim}"
    admin.create_topic(nodes[victim], topic, NODES, replicas=NODES)
    addresses = ",".join(node.address for node in nodes)
    figures = figures_of(rig.start_client("failover", addresses, topic, victim, nodes[victim].pid))
    nodes[victim].kill()
    nodes[victim].start()
    # The next topic must find it a live broker, and the others must have caught it up.
    time.sleep(2)
    return figures["pause"]
