"""Times each case on the brokers in turn. One that fails is reported, and the rest go on."""

import re
import resource
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from ..brokers import BenchError, Broker, Kafka, in_turn, join
from ..bursts import PASSWORD, USER
from ..operating import COMMANDS, command
from ..rig import Rig
from . import drivers
from .cases import DEFAULTS, FIRST_TIME, PARTS, Case
from .drivers import FRANZ_GO, Driver
from .table import Cost, Row, Table, titled

RUN_SECONDS = 0.1
# Of `--kafka-warm-up`, what Kafka gets again of each case and size.
WARM_UP_SHARE = 1 / 60
SETTLING_SAMPLE_SECONDS = 0.03
SCRAM_MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
SETTINGS = [
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    f"super.users=User:ANONYMOUS;User:{USER}",
    "sasl.enabled.mechanisms=SCRAM-SHA-512",
    f"listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config={SCRAM_MODULE}",
    # Otherwise a broker would fence itself after a pause.
    "broker.session.timeout.ms=3600000",
]


def parse(size: int, *calls: str) -> tuple[str, dict[str, str]]:
    """The last call's operation and fields, with those that it inherits."""
    inherited = [word for call in calls[:-1] for word in call.split()[1:] if "count=" not in word]
    operation, *own = calls[-1].split()
    values = {
        "n": size,
        "last": size - 1,
        "middle": size // 2,
        "middle_time": FIRST_TIME + size // 2,
    }
    words = [*DEFAULTS.split(), *inherited, *own]
    return operation, dict(word.format(**values).split("=") for word in words)


class Subject:
    """A broker with drivers of its own, so that both brokers meet equally warm clients."""

    def __init__(self, rig: Rig, broker: Broker, drivers: dict[str, Driver]) -> None:
        self.rig, self.broker, self.drivers = rig, broker, drivers
        self.made: set[str] = set()

    @contextmanager
    def calling(self, client: str, size: int, *calls: str) -> Iterator[Driver]:
        operation, fields = parse(size, *calls)
        fields["address"] = self.broker.listeners[fields.pop("listener", "PLAINTEXT")]
        with self.drivers[client].calling(operation, fields):
            yield self.drivers[client]
        self.broker.wait_until_idle(SETTLING_SAMPLE_SECONDS)

    def make_fixtures(self, case: Case, size: int) -> None:
        for fixture in case.fixtures:
            if (made := str(parse(size, fixture))) not in self.made:
                with self.calling(FRANZ_GO, size, fixture) as driver:
                    driver.repeat(0)
                self.made.add(made)

    def time_clients(self, case: Case, size: int) -> Iterator[tuple[Row, list[Cost]]]:
        calls, options = (*case.fixtures, case.call), self.rig.options
        seconds, operation = options.duration or RUN_SECONDS, parse(size, *calls)[0]
        clients = [name for name, driver in self.drivers.items() if operation in driver.operations]
        for client in clients:
            is_cold = isinstance(self.broker, Kafka) and client == clients[0]
            runs = []
            with self.calling(client, size, *calls) as driver:
                driver.repeat(options.kafka_warm_up * WARM_UP_SHARE if is_cold else seconds)
                for _ in range(options.repeats):
                    before = self.broker.cpu_seconds()
                    times, elapsed = driver.repeat(seconds)
                    runs.append(Cost.of_each(times, elapsed, self.broker.cpu_seconds() - before))
            yield Row(case.title, size, client), runs

    def time_commands(self, case: Case, size: int) -> Iterator[tuple[Row, list[Cost]]]:
        """They depend on each other, so a run is one of each."""
        topic, options = parse(size, *case.fixtures)[1]["topic"], self.rig.options

        def run_each() -> dict[str, Cost]:
            return {line: self.time_command(line.replace("wide", topic)) for line in COMMANDS}

        warm_until = time.monotonic() + options.kafka_warm_up * WARM_UP_SHARE
        while time.monotonic() < warm_until:
            run_each()
        rounds = [run_each() for _ in range(options.repeats)]
        for line in COMMANDS:
            yield Row(f"`{line}`, {{n}} partitions", size, "corelog"), [it[line] for it in rounds]

    def time_command(self, line: str) -> Cost:
        started, before = time.monotonic(), self.broker.cpu_seconds()
        command(self.rig, *line.split(), "-b", self.broker.address)
        cost = Cost.of_each(1, time.monotonic() - started, self.broker.cpu_seconds() - before)
        self.broker.wait_until_idle(SETTLING_SAMPLE_SECONDS)
        return cost

    def time(self, case: Case, size: int) -> Iterator[tuple[Row, list[Cost]]]:
        with ExitStack() as crowd:
            for _ in range(size if case.is_crowded else 0):
                crowd.enter_context(socket.create_connection(("127.0.0.1", self.broker.port)))
            timer = self.time_commands if case.call == "commands" else self.time_clients
            yield from timer(case, size)


def start_subjects(rig: Rig, stack: ExitStack) -> dict[Broker, Subject]:
    """Kafka is not the other benchmarks', whose leftovers would lengthen its lists."""
    commands = drivers.build(rig)
    brokers: list[Broker] = [stack.enter_context(rig.corelog())]
    if not rig.options.no_kafka:
        brokers.append(stack.enter_context(closing(Kafka(rig.scratch / "peer", rig.broker_cpus))))
    subjects = {}
    for broker in brokers:
        join([broker])
        broker.listen("SASL_PLAINTEXT")
        broker.configure(*SETTINGS)
        broker.start()
        command(rig, "user", "set", USER, "-b", broker.address, typed=PASSWORD)
        if isinstance(broker, Kafka):
            rig.warm_up(broker)
        own = {name: stack.enter_context(closing(Driver(it))) for name, it in commands.items()}
        subjects[broker] = Subject(rig, broker, own)
    return subjects


def chosen(pattern: str) -> Iterator[tuple[str, list[tuple[Case, int]]]]:
    """Each part with its cases and sizes, in the order in which they run."""
    for part, cases in PARTS.items():
        steps = [
            (case, size)
            for case in cases
            for size in case.sizes
            if re.search(pattern, f"{part}: {titled(case.title, size)}")
        ]
        if steps:
            yield part, sorted(steps, key=lambda step: step[0].sizes.index(step[1]))


def run(rig: Rig) -> None:
    if not (parts := list(chosen(rig.options.cases))):
        raise BenchError(f"no case matches {rig.options.cases!r}")
    _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    table, failures = Table(), []
    with ExitStack() as stack:
        subjects = start_subjects(rig, stack)
        for part, steps in parts:
            for broker in subjects:
                broker.fill_page_cache()
            for case, size in steps:
                title = f"{part}: {titled(case.title, size)}"
                print(f"{title} (at {rig.elapsed():.0f} s)", file=sys.stderr)
                for broker in in_turn(list(subjects)):
                    try:
                        subjects[broker].make_fixtures(case, size)
                        if not (isinstance(broker, Kafka) and size in case.sizes[1:-1]):
                            table.runs[broker.name].update(subjects[broker].time(case, size))
                    except BenchError as error:
                        failures.append(f"{title} on {broker.name}: {error}")
                table.publish(rig)
    if failures:
        raise BenchError("\n".join(failures))
