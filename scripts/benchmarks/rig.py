"""What every benchmark works with: the binaries, two CPUs, the brokers and the result pages.

Kafka is started and warmed up once, when first needed, and is stopped with SIGSTOP whenever
it is not being measured. corelog starts afresh for each benchmark.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from . import machine
from .brokers import SCRIPTS, BenchError, Broker, Corelog, Kafka, in_turn, join, pinned

ROOT = SCRIPTS.parent
YIELDING = ["chrt", "--idle", "0"]

# One run's results, by their titles.
Figures = dict[str, float]


@dataclass
class Options:
    duration: float | None
    repeats: int
    output: Path
    append: bool
    data: Path
    binaries: Path | None
    flush: bool
    no_kafka: bool
    kafka_warm_up: float
    stored: float
    cases: str
    override: list[str]
    load_options: list[str]


def summary(values: Sequence[float]) -> str:
    """The median to three digits, and half the range."""
    median = statistics.median(values)
    shown = f"{median:,.0f}" if median >= 100 else f"{median:.3g}"
    if len(values) < 2 or not median:
        return shown
    return f"{shown} ±{(max(values) - min(values)) / 2 / median:.0%}"


def figures_of(client: subprocess.Popen[bytes]) -> Figures:
    """Waits for a program of `clients.py`."""
    output = client.communicate()[0]
    if client.returncode:
        raise BenchError(f"a client ended with status {client.returncode}")
    return dict(json.loads(output))


def build() -> Path:
    subprocess.run(["cargo", "build", "--release", "--workspace"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release"


class Rig:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.seconds = options.duration or 5
        self.cpus = sorted(os.sched_getaffinity(0))[:2]
        self.broker_cpus, self.client_cpus = self.cpus[:1], self.cpus[-1:]
        if len(self.cpus) < 2:
            print("warning: broker and generator must share the only CPU", file=sys.stderr)
        self.binaries = (options.binaries or build()).resolve()
        self.pages: list[Path] = []
        self.started = time.monotonic()
        self.kafka: Kafka | None = None
        for folder in (options.output, options.data):
            folder.mkdir(parents=True, exist_ok=True)
        self.scratch = Path(tempfile.mkdtemp(prefix="bench-data-", dir=options.data)).resolve()

    def close(self) -> None:
        if self.kafka:
            self.kafka.close()
        shutil.rmtree(self.scratch)

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @cached_property
    def disk_rate(self) -> int | None:
        rate = machine.disk_rate(self.scratch)
        if rate is None:
            print("warning: without fio, a disk at its limit goes unnoticed", file=sys.stderr)
        else:
            job = "fio: 2 MiB synced direct writes, 4 deep"
            self.publish_table("disk", ["", "MB/s"], [[job, summary([rate / 1e6])]])
        return rate

    @cached_property
    def certificate(self) -> Path:
        """A self-signed RSA-2048 certificate for loopback, with its key in the same file."""
        path = self.scratch / "broker.pem"
        subject = "-subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
        extension = "-addext basicConstraints=CA:FALSE"
        command = f"openssl req -x509 -newkey rsa:2048 -noenc {subject} {extension} -keyout -"
        path.write_bytes(subprocess.check_output(command.split(), stderr=subprocess.DEVNULL))
        return path

    def add_tls(self, broker: Broker, protocol: str = "SSL") -> None:
        broker.listen(protocol)
        broker.configure("ssl.keystore.type=PEM", f"ssl.keystore.location={self.certificate}")

    def corelog(
        self, *settings: str, cpus: Sequence[int] = (), name: str = "corelog"
    ) -> closing[Corelog]:
        """A corelog that is yet to be started, and whose data goes when the block ends."""
        binary, overrides = self.binaries / "corelog", [*settings, *self.options.override]
        return closing(Corelog(self.scratch / name, binary, cpus or self.broker_cpus, overrides))

    @contextmanager
    def brokers(
        self, *settings: str, cpus: Sequence[int] = (), tls: bool = False
    ) -> Iterator[list[Broker]]:
        """corelog with `settings`, and Kafka unless it is left out. Both are running."""
        peers = [] if self.options.no_kafka else [self.kafka or self.start_kafka()]
        with self.corelog(*settings, cpus=cpus) as corelog:
            if tls:
                self.add_tls(corelog)
            corelog.start()
            try:
                for kafka in peers:
                    kafka.pin(cpus or self.broker_cpus)
                    kafka.resume()
                yield [corelog, *peers]
            finally:
                for kafka in peers:
                    kafka.pause()
            # Memory that a deleted topic has just freed is still quick to take.
            for kafka in peers:
                kafka.fill_page_cache()

    def start_kafka(self, *settings: str) -> Kafka:
        self.kafka = kafka = Kafka(self.scratch / "kafka", self.broker_cpus)
        join([kafka])
        self.add_tls(kafka)
        # Otherwise it would fence itself after a pause.
        kafka.configure("broker.session.timeout.ms=3600000", *settings)
        kafka.start()
        self.warm_up(kafka)
        return kafka

    def warm_up(self, kafka: Broker, *options: str) -> None:
        small_requests = ["chatty", "--consumers=1", "--rate=100000", "--warm-up=0s", *options]
        duration = f"--duration={self.options.kafka_warm_up}s"
        with self.start_load("run", *small_requests, duration, kafka.option()) as warm_up:
            kafka.fill_page_cache()
        if warm_up.returncode:
            raise BenchError("Kafka's warm-up failed")

    def start_load(
        self, *arguments: str, cpus: Sequence[int] = (), yielding: bool = False
    ) -> subprocess.Popen[bytes]:
        """A `yielding` generator runs only while its CPU has nothing else to do."""
        generator = [*pinned(cpus or self.client_cpus), str(self.binaries / "corelog-loadgen")]
        command = [*(YIELDING if yielding else []), *generator, *arguments]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL)

    def start_client(self, *arguments: object, yielding: bool = False) -> subprocess.Popen[bytes]:
        """Starts a program of `clients.py`."""
        python = [*pinned(self.client_cpus), str(SCRIPTS / "python"), "-m", "benchmarks.clients"]
        command = [*(YIELDING if yielding else []), *python, *map(str, arguments)]
        return subprocess.Popen(command, cwd=SCRIPTS, stdout=subprocess.PIPE)

    def alternate(
        self, name: str, brokers: Sequence[Broker], measure: Callable[[Broker, int], Figures]
    ) -> None:
        """Measures the brokers in turn and publishes a table. Run 0 is thrown away."""
        runs: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for number in range(self.options.repeats + 1):
            for broker in in_turn(brokers):
                broker.fill_page_cache()
                figures = measure(broker, number)
                for title in figures if number else []:
                    runs[title][broker.name].append(figures[title])
            self.publish_runs(name, runs)

    def publish_runs(self, name: str, runs: Mapping[str, Mapping[str, list[float]]]) -> None:
        """A row for each title, and a column for each broker."""
        brokers = list(next(iter(runs.values()), []))
        rows = [[title, *map(summary, figures.values())] for title, figures in runs.items()]
        self.publish_table(name, ["", *brokers], rows)

    def load(self, *arguments: str, cpus: Sequence[int] = ()) -> None:
        with self.start_load(*arguments, cpus=cpus) as generator:
            try:
                generator.wait()
            finally:
                generator.terminate()
                generator.wait()
        if generator.returncode:
            raise BenchError(f"corelog-loadgen ended with status {generator.returncode}")

    def report_options(self, name: str) -> list[str]:
        """Has the generator write its report to a folder of this name."""
        folder = self.options.output / name
        if not self.options.append and folder / "report.md" not in self.pages:
            for earlier in folder.glob("report.*"):
                earlier.unlink()
        self.note_page(folder / "report.md")
        return [f"--output={folder}", "--append"]

    def last_figures(self, report: str, figure: str) -> list[float]:
        """One figure of each run of the workload and broker that were last added to a report."""
        cells = json.loads((self.options.output / report / "report.json").read_text())["cells"]
        return [run["figures"][figure] for run in cells[-1]["runs"]]

    def publish_table(self, name: str, header: list[str], rows: list[list[str]]) -> None:
        lines = [header, ["---"] * len(header), *rows]
        page = self.options.output / f"{name}.md"
        page.write_text("".join(f"| {' | '.join(line)} |\n" for line in lines))
        self.note_page(page)

    def note_page(self, page: Path) -> None:
        if page not in self.pages:
            self.pages.append(page)
