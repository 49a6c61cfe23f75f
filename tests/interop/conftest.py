"""The brokers that checks ask for. Each is ended, and its files removed, afterwards."""

import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol

import pytest

from brokers import Broker, Corelog, Kafka, Port, start_cluster

AGAINST_ITSELF = "AGAINST_ITSELF" in os.environ

AUTHORIZER = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer"
# ACLs are on, and a resource is open until one covers it.
UNLOCKED = [AUTHORIZER, "allow.everyone.if.no.acl.found=true"]

only_corelog = pytest.mark.skipif(AGAINST_ITSELF, reason="does not apply to Apache Kafka")
each_shard_count = pytest.mark.parametrize("shards", [1, 2, 4])
on_three_nodes = pytest.mark.parametrize("nodes", [3], ids=["three nodes"])
three_nodes_in_full = pytest.mark.parametrize(
    "nodes", [1, pytest.param(3, marks=pytest.mark.full)], ids=["one node", "three nodes"]
)


def pytest_configure() -> None:
    # A run that is told to end then still ends its brokers and removes their files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


class Start(Protocol):
    def __call__(self, *settings: str) -> Broker: ...


@contextmanager
def prepared(kind: type[Broker], *settings: str) -> Iterator[Broker]:
    """A broker that has its port and folder but does not run yet."""
    # Unlike /tmp, /var/tmp is on a disk on every distribution, and so has direct I/O.
    scratch = os.environ.get("CORELOG_SCRATCH", "/var/tmp")
    folder = Path(tempfile.mkdtemp(prefix="corelog-interop-", dir=scratch))
    broker = kind(folder, settings)
    try:
        yield broker
    finally:
        broker.kill()
        if kind is Corelog:
            # pytest shows this if the check failed.
            print(broker.log())
        shutil.rmtree(folder)


@contextmanager
def listening(names: list[str], *settings: str) -> Iterator[tuple[Broker, dict[str, Port]]]:
    """A broker that is yet to be started, with these listeners besides PLAINTEXT."""
    with prepared(Kafka if AGAINST_ITSELF else Corelog) as broker:
        ports = {"PLAINTEXT": broker.port} | {name: Port() for name in names}
        listeners = ",".join(f"{name}://{port.address}" for name, port in ports.items())
        controller = broker.controller_port.address
        protocols = ",".join(f"{name}:{name}" for name in ports)
        broker.settings += [
            f"listeners={listeners},CONTROLLER://{controller}",
            f"advertised.listeners={listeners}",
            f"listener.security.protocol.map={protocols},CONTROLLER:PLAINTEXT",
            "controller.listener.names=CONTROLLER",
            f"controller.quorum.voters=0@{controller}",
            *settings,
        ]
        yield broker, ports


@pytest.fixture
def nodes() -> int:
    """The size of the cluster under test, unless a check is marked with another."""
    return 1


@pytest.fixture
def start(nodes: int) -> Iterator[Start]:
    """Starts the cluster under test with `key=value` settings, and returns its node 0."""
    with ExitStack() as brokers:

        def start(*settings: str) -> Broker:
            kind = Kafka if AGAINST_ITSELF else Corelog
            cluster = [brokers.enter_context(prepared(kind, *settings)) for _ in range(nodes)]
            if nodes == 1:
                cluster[0].start()
            else:
                start_cluster(cluster)
            return cluster[0]

        yield start


@pytest.fixture
def broker(start: Start) -> Broker:
    """The broker under test, with default settings."""
    return start()


@pytest.fixture(scope="module")
def kafka() -> Iterator[Broker]:
    """Apache Kafka with default settings, shared by the checks of one file."""
    with prepared(Kafka) as kafka:
        kafka.start()
        yield kafka


@pytest.fixture(scope="module")
def secured_kafka() -> Iterator[Broker]:
    """The same with an authorizer."""
    with prepared(Kafka, *UNLOCKED) as kafka:
        kafka.start()
        yield kafka
