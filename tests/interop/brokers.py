"""Runs corelog or Apache Kafka as a child process, with a port and a folder of its own.

Both take the same `key=value` settings and start from the same defaults, so that a check
can run against either.
"""

import os
import re
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

REPOSITORY = Path(__file__).resolve().parents[2]
KAFKA_SCRIPT = REPOSITORY / "scripts" / "kafka"

# How many seconds anything that should happen may take. It only ends failures.
PATIENCE = 90


def eventually(what: str, probe: Callable[[], T | None]) -> T:
    """Polls until `probe` returns something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return result


class Port:
    """A loopback port that the kernel gives to nobody else, and on which a broker can listen."""

    def __init__(self) -> None:
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind(("127.0.0.1", 0))
        self.number: int = self._socket.getsockname()[1]
        self.address = f"127.0.0.1:{self.number}"


class Broker(ABC):
    READY: re.Pattern[str]
    CLEAN_EXIT: int

    def __init__(self, folder: Path, settings: Iterable[str]) -> None:
        self.port = Port()
        self.address = self.port.address
        self.folder = folder
        self.data = folder / "data"
        self.settings = list(settings)
        self.process: subprocess.Popen[bytes] | None = None
        self.controller_port = Port()
        self.http_port = Port()
        # The nodes of its cluster, itself included, in the order of their ids from 0.
        self.nodes: Sequence[Broker] = [self]
        (folder / "log").touch()

    @abstractmethod
    def command(self) -> list[str]: ...

    def log(self) -> str:
        """What the broker has printed since its last start."""
        return (self.folder / "log").read_text(errors="replace")

    def refusal(self, wrapper: list[str]) -> str:
        """What the broker prints as it refuses to start under a wrapping command, besides INFO."""
        command = [*wrapper, *self.command()]
        result = subprocess.run(
            command, check=False, capture_output=True, text=True, timeout=PATIENCE
        )
        assert result.returncode == 1, result
        return re.sub(r"(?m)^\S+ +INFO .*\n", "", result.stderr)

    def start(self, command: list[str] | None = None, **options: Any) -> None:
        """Starts the process, with `options` for Popen, and waits until it is ready."""
        self.spawn(command, **options)
        self.wait_until_ready()

    def spawn(self, command: list[str] | None = None, **options: Any) -> None:
        """Starts the process and does not wait, as a node of a cluster needs others to start."""
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                command or self.command(), stdout=log, stderr=log, cwd=self.folder, **options
            )

    def wait_until_ready(self) -> None:
        def ready() -> bool:
            assert self.process
            assert self.process.poll() is None, f"the broker did not start:\n{self.log()}"
            return bool(self.READY.search(self.log()))

        eventually("the broker is ready", ready)

    def stop(self) -> None:
        """Stops the broker as a service manager would, and requires a clean exit."""
        assert self.process
        self.process.terminate()
        assert self.process.wait(PATIENCE) == self.CLEAN_EXIT, self.log()
        self.process = None

    def restart(self, *settings: str) -> None:
        self.stop()
        self.settings += settings
        self.start()

    def kill(self) -> None:
        """`kill -9`, if the broker was started. It must not have ended by itself."""
        if process := self.process:
            self.process = None
            assert process.poll() is None, f"the broker ended unasked:\n{self.log()}"
            process.kill()
            process.wait()

    def segments(self, topic: str, partition: int = 0) -> list[Path]:
        return sorted((self.data / f"{topic}-{partition}").glob("*.log"))


def start_cluster(nodes: Sequence[Broker]) -> None:
    """Starts brokers as the voters of one cluster, whose topics have a replica on each."""
    voters = ",".join(f"{id}@{node.controller_port.address}" for id, node in enumerate(nodes))
    for id, node in enumerate(nodes):
        node.nodes = nodes
        node.settings[:0] = [
            f"node.id={id}",
            "process.roles=broker,controller",
            f"listeners=PLAINTEXT://{node.address},CONTROLLER://{node.controller_port.address}",
            "controller.listener.names=CONTROLLER",
            f"controller.quorum.voters={voters}",
            f"default.replication.factor={len(nodes)}",
            f"offsets.topic.replication.factor={len(nodes)}",
            f"transaction.state.log.replication.factor={len(nodes)}",
        ]
        node.spawn()
    for node in nodes:
        node.wait_until_ready()


class Corelog(Broker):
    READY = re.compile(r"\bready\b")
    CLEAN_EXIT = 0

    @staticmethod
    def binary() -> Path:
        return Path(os.environ["CORELOG_BINARY"])

    def command(self) -> list[str]:
        settings = [
            "node.id=0",
            f"listeners=PLAINTEXT://{self.address}",
            f"advertised.listeners=PLAINTEXT://{self.address}",
            f"log.dirs={self.data}",
            "offsets.topic.replication.factor=1",
            "transaction.state.log.replication.factor=1",
            "transaction.state.log.min.isr=1",
            "group.initial.rebalance.delay.ms=0",
            "corelog.shards=2",
            f"corelog.http.listener={self.http_port.address}",
            *self.settings,
        ]
        properties = self.folder / "server.properties"
        properties.write_text("\n".join(settings))
        return [str(self.binary()), "serve", str(properties)]


class Kafka(Broker):
    READY = re.compile("Kafka Server started")
    CLEAN_EXIT = 143

    def command(self) -> list[str]:
        # Kafka otherwise lets half a minute pass before it first applies retention.
        settings = ["log.initial.task.delay.ms=0", *self.settings]
        return [str(KAFKA_SCRIPT), "broker", str(self.port.number), str(self.folder), *settings]
