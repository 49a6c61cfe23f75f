"""The two brokers as child processes, on loopback, each pinned and in a folder of its own."""

import ctypes
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from . import machine

SCRIPTS = Path(__file__).resolve().parent.parent
START_TIMEOUT = 300


class BenchError(Exception):
    """A benchmark could not be carried out."""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def pinned(cpus: Sequence[int]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cpus))]


class Broker:
    name: str
    ready_line: str
    # The seconds after a load within which it starts all work that the load caused.
    defers = 0
    setting_prefix = ""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.data = folder / "data"
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.listeners = {"PLAINTEXT": self.address}
        self.version = ""
        self.command: list[str] = []
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("KAFKA_")}
        self.process: subprocess.Popen[bytes] | None = None
        folder.mkdir()

    @property
    def pid(self) -> int:
        assert self.process
        return self.process.pid

    def configure(self, *settings: str) -> None:
        """Of two values of a setting, the later counts."""
        self.command += [self.setting_prefix + setting for setting in settings]

    def listen(self, name: str) -> str:
        """Adds a listener, and returns its address."""
        self.listeners[name] = f"127.0.0.1:{free_port()}"
        bound = [f"{name}://{address}" for name, address in self.listeners.items()]
        advertised = [listener for listener in bound if not listener.startswith("CONTROLLER")]
        protocols = [f"{name}:{name.replace('CONTROLLER', 'PLAINTEXT')}" for name in self.listeners]
        self.configure(
            f"listeners={','.join(bound)}",
            f"advertised.listeners={','.join(advertised)}",
            f"listener.security.protocol.map={','.join(protocols)}",
        )
        return self.listeners[name]

    def start(self) -> float:
        """Returns the seconds until it said that it is ready."""
        log = self.folder / "log"
        started = time.monotonic()
        with log.open("wb") as out:
            # In its own session it survives Ctrl-C, so that the generator can finish with it,
            # but it does not outlive this process.
            command = ["setpriv", "--pdeathsig", "KILL", *self.command]
            self.process = subprocess.Popen(
                command, stdout=out, stderr=out, env=self.environment, start_new_session=True
            )
        while not re.search(rf"\b{self.ready_line}\b", log.read_text(errors="replace")):
            waited = time.monotonic() - started
            if self.process.poll() is not None or waited > START_TIMEOUT:
                raise BenchError(f"{self.name} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(max(0.001, waited / 100))
        return time.monotonic() - started

    def kill(self) -> None:
        if self.process:
            if self.process.poll() is None:
                os.killpg(self.pid, signal.SIGKILL)
            self.process.wait()

    def stop(self) -> None:
        assert self.process
        self.process.terminate()
        self.process.wait(START_TIMEOUT)

    def close(self) -> None:
        self.kill()
        # Where freeing a block waits for a discard, thousands of folders go faster together.
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(shutil.rmtree, filter(Path.is_dir, self.data.glob("*"))))
        shutil.rmtree(self.folder)
        os.sync()

    def pause(self) -> None:
        os.kill(self.pid, signal.SIGSTOP)

    def resume(self) -> None:
        os.kill(self.pid, signal.SIGCONT)

    def pin(self, cpus: Sequence[int]) -> None:
        for thread in Path(f"/proc/{self.pid}/task").iterdir():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cpus)

    def cpu_seconds(self) -> float:
        clock = ctypes.c_int()
        if ctypes.CDLL(None).clock_getcpuclockid(self.pid, ctypes.byref(clock)):
            raise BenchError(f"{self.name} is gone")
        return time.clock_gettime(clock.value)

    def cores_used(self, seconds: float) -> float:
        before = self.cpu_seconds()
        time.sleep(seconds)
        return (self.cpu_seconds() - before) / seconds

    def wait_until_idle(self, sample_seconds: float = 0.5) -> None:
        """An idle JVM still uses a few percent of a core. Gives up after a minute."""
        deadline = time.monotonic() + 60
        while self.cores_used(sample_seconds) > 0.1 and time.monotonic() < deadline:
            pass

    def resident_megabytes(self) -> float:
        return machine.kibibytes(Path(f"/proc/{self.pid}/status"), "VmRSS") * 1024 / 1e6

    def segment_sizes(self, topic: str) -> list[list[int]]:
        """For each partition, from the oldest segment to the newest."""
        partitions = []
        for folder in self.data.glob(f"{topic}-*"):
            sizes = []
            for segment in sorted(folder.glob("*.log")):
                with suppress(FileNotFoundError):
                    sizes.append(segment.stat().st_size)
            partitions.append(sizes)
        return partitions

    def fill_page_cache(self) -> None:
        """Only a broker that writes through the page cache needs it."""

    def option(self, *fields: str) -> str:
        """How the load generator is told of it."""
        facts = [f"name={self.name}", f"version={self.version}", f"pid={self.pid}"]
        facts.append(f"defers={self.defers}s")
        return f"--broker={','.join([self.address, *facts, *fields])}"


class Corelog(Broker):
    name = "corelog"
    ready_line = "ready"
    # It writes its tails and a checkpoint once it has been quiet for a while.
    defers = 2
    setting_prefix = "--override="

    def __init__(
        self, folder: Path, binary: Path, cpus: Sequence[int], settings: Sequence[str]
    ) -> None:
        super().__init__(folder)
        self.http = f"127.0.0.1:{free_port()}"
        self.version = subprocess.check_output([binary, "--version"], text=True).split()[-1]
        self.command = [*pinned(cpus), str(binary), "serve"]
        self.configure(
            f"listeners=PLAINTEXT://{self.address}",
            f"log.dirs={self.data}",
            f"corelog.http.listener={self.http}",
            "group.initial.rebalance.delay.ms=0",
            *settings,
        )

    def option(self, *fields: str) -> str:
        # Its topics go with its folder, which is faster than its own paced deletion.
        return super().option(f"http={self.http}", "keep-topics=true", *fields)


class Kafka(Broker):
    name = "Kafka"
    ready_line = "Kafka Server started"

    def __init__(self, folder: Path, cpus: Sequence[int]) -> None:
        super().__init__(folder)
        java_version, java_home = newest_java()
        self.environment["PATH"] = f"{java_home}/bin:{os.environ['PATH']}"
        self.environment["KAFKA_OPTS"] = "-Xms1g"
        jars = Path(subprocess.check_output([SCRIPTS / "kafka", "install"], text=True).strip())
        version = next(jars.glob("kafka-clients-*.jar")).stem.removeprefix("kafka-clients-")
        self.version = f"{version} with Java {java_version}"
        self.command = [
            *pinned(cpus),
            str(SCRIPTS / "kafka"),
            "broker",
            str(self.port),
            str(folder),
        ]
        self.configure(
            "socket.send.buffer.bytes=-1",
            "socket.receive.buffer.bytes=-1",
            "socket.listen.backlog.size=4096",
            # Otherwise it would delete files during a later run.
            "log.segment.delete.delay.ms=0",
        )

    def fill_page_cache(self) -> None:
        machine.fill_page_cache(self.folder / "filler")


def join(nodes: Sequence[Broker]) -> None:
    """Makes brokers that are yet to start the voters of one cluster."""
    voters = [f"{number}@{node.listen('CONTROLLER')}" for number, node in enumerate(nodes)]
    for number, node in enumerate(nodes):
        node.configure(
            f"node.id={number}",
            "process.roles=broker,controller",
            "controller.listener.names=CONTROLLER",
            f"controller.quorum.voters={','.join(voters)}",
        )


def in_turn(brokers: Sequence[Broker]) -> Iterator[Broker]:
    """Each broker, running while the others are stopped."""
    for broker in brokers:
        for other in brokers:
            other.pause()
        broker.resume()
        yield broker


def newest_java() -> tuple[int, Path]:
    homes = [*Path("/usr/lib/jvm").glob("*")]
    if java := shutil.which("java"):
        homes.append(Path(java).resolve().parent.parent)
    found = []
    for home in homes:
        with suppress(OSError):
            if version := re.search(r'JAVA_VERSION="(\d+)', (home / "release").read_text()):
                found.append((int(version[1]), home))
    if not found:
        raise BenchError("Apache Kafka needs Java 17 or later; install it, or pass --no-kafka")
    return max(found)
