"""The quorum under Kafka's tools, and under load."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from brokers import KAFKA_SCRIPT, Broker, Corelog
from clients import create_topic, numbered, produce
from conftest import on_three_nodes, only_corelog, prepared
from programs import run, tool


def statuses(broker: Broker) -> dict[str, list[str]]:
    """The rows of `describe --replication`, by node id."""
    table = tool(broker, "kafka-metadata-quorum describe --replication --human-readable").stdout
    return {row.split()[0]: row.split() for row in table.splitlines()[1:]}


@on_three_nodes
def test_the_quorum_is_described_through_a_controller(broker: Broker) -> None:
    controller = f"--bootstrap-controller={broker.controller_port.address}"
    status = run(KAFKA_SCRIPT, "kafka-metadata-quorum", controller, "describe", "--status").stdout
    assert re.search(r"LeaderId: +[012]\n", status)
    for node in broker.nodes:
        assert f'"CONTROLLER://{node.controller_port.address}"' in status


@pytest.mark.full
@only_corelog
@on_three_nodes
def test_a_controller_is_added_and_removed_and_a_broker_unregistered(broker: Broker) -> None:
    servers = ",".join(node.controller_port.address for node in broker.nodes)
    with prepared(Corelog, "node.id=3", "process.roles=controller") as fourth:
        listener = f"CONTROLLER://{fourth.controller_port.address}"
        fourth.settings += [
            f"listeners={listener}",
            f"advertised.listeners={listener}",
            "controller.listener.names=CONTROLLER",
            f"controller.quorum.bootstrap.servers={servers}",
        ]
        fourth.start()
        settings = f"--command-config {fourth.folder / 'server.properties'}"
        added = tool(broker, f"kafka-metadata-quorum {settings} add-controller").stdout
        assert "Added controller 3" in added
        rows = statuses(broker)
        assert sorted(row[-1] for row in rows.values()) == [*["Follower"] * 3, "Leader"]
        assert all(int(row[2]) > 0 for row in rows.values())

        controller = f"--bootstrap-controller={fourth.controller_port.address}"
        endpoints = run(KAFKA_SCRIPT, "kafka-cluster", "list-endpoints", controller).stdout
        assert endpoints.count("controller") == 4
        fourth.stop()
    removal = f"remove-controller -i 3 -d {rows['3'][1]} --unregister"
    tool(broker, f"kafka-metadata-quorum {removal}")
    assert sorted(statuses(broker)) == ["0", "1", "2"]

    def cluster(command: str) -> str:
        server = f"--bootstrap-server={broker.address}"
        return run(KAFKA_SCRIPT, "kafka-cluster", *command.split(), server).stdout

    broker.nodes[2].stop()
    listed = cluster("list-endpoints --include-fenced-brokers")
    assert re.findall(r"\w*fenced", listed) == ["unfenced", "unfenced", "fenced"]
    assert "Broker 2 is no longer registered" in cluster("unregister --id 2")


@pytest.mark.full
@only_corelog
@on_three_nodes
def test_nodes_that_share_one_saturated_core_hold_no_election(broker: Broker) -> None:
    def epochs() -> list[str]:
        status = tool(broker, "kafka-metadata-quorum describe --status").stdout
        return re.findall(r"Leader(?:Id|Epoch): +\d+", status)

    create_topic(broker, "busy", 6)
    before = epochs()
    core = min(os.sched_getaffinity(0))
    for node in broker.nodes:
        assert node.process
        for thread in Path(f"/proc/{node.process.pid}/task").iterdir():
            os.sched_setaffinity(int(thread.name), {core})

    # Longer than a broker's session. Small compressed records cost the brokers the most.
    records, end = numbered(50_000), time.monotonic() + 12

    def flood(partition: int) -> None:
        while time.monotonic() < end:
            produce(broker, "busy", records, "compression.type=gzip", partition=partition)

    with ThreadPoolExecutor(6) as producers:
        list(producers.map(flood, range(6)))
    assert epochs() == before
    assert not any("fenced" in node.log() for node in broker.nodes)
