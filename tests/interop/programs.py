"""Runs kcat, Kafka's tools and other programs, and fails with their output if they do."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from brokers import KAFKA_SCRIPT, REPOSITORY, Broker, eventually

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
FRANZ_GO = "github.com/twmb/franz-go@v1.22.3"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "corelog"


def run(*command: object, check: bool = True, **options: Any) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end, with `options` for subprocess.run."""
    options = {"input": "", "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    result = subprocess.run([str(word) for word in command], text=True, check=False, **options)
    if check and result.returncode != 0:
        output = f"{result.stdout or ''}{result.stderr or ''}"[-20_000:]
        raise AssertionError(f"{command[:8]} ended with {result.returncode}:\n{output}")
    return result


def run_isolated(script: str, folder: Path, variables: dict[str, str]) -> str:
    """Runs a shell script with a network and mounts of its own. What it starts ends with it."""
    isolated = "unshare --map-root-user --net --mount --pid --fork --kill-child bash -ec"
    script = f"ip link set lo up\n{script}"
    return run(
        *isolated.split(), script, cwd=folder, env=os.environ | variables, timeout=150
    ).stdout


def after_mount(arguments: str) -> list[str]:
    """The start of a command that alone sees what `mount` does with these arguments."""
    script = f'mount {arguments} && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]


def cargo_test(arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
    """Runs tests that are written in Rust. They may fail."""
    command = ["cargo", "test", "--workspace", *arguments.split()]
    return run(*command, cwd=REPOSITORY, env=os.environ | variables, check=False)


def tool(broker: Broker, line: str, **options: Any) -> subprocess.CompletedProcess[str]:
    """Runs one of Kafka's tools against a broker: `tool(broker, "kafka-topics --list")`."""
    name, *arguments = line.split()
    return run(KAFKA_SCRIPT, name, "--bootstrap-server", broker.address, *arguments, **options)


@dataclass
class Program:
    process: subprocess.Popen[bytes]
    log: Path

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_for(self, pattern: str) -> None:
        def has_printed() -> bool:
            assert self.process.poll() is None, "it has ended"
            return bool(re.search(pattern, self.output()))

        eventually(f"it prints {pattern!r}", has_printed)


@contextmanager
def running(folder: Path, *arguments: object) -> Iterator[Program]:
    """One of Kafka's programs, until the end of the block. Its files go in a new `folder`."""
    folder.mkdir()
    flags = f"-Xmx512m -XX:-UsePerfData -Dlog4j2.level=INFO -Djava.io.tmpdir={folder}"
    command = [str(word) for word in [KAFKA_SCRIPT, *arguments]]
    with (folder / "log").open("wb") as log:
        environment = os.environ | {"KAFKA_OPTS": flags}
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
    program = Program(process, folder / "log")
    try:
        yield program
    finally:
        process.kill()
        process.wait()
        # pytest shows this if the check failed.
        print(f"--- {folder.name} ---\n{program.output()[-10_000:]}")


def kcat(broker: Broker, *arguments: object, **options: Any) -> str:
    return run("kcat", "-b", broker.address, *arguments, **options).stdout


def franz_go_module() -> Path:
    return Path(json.loads(run("go", "mod", "download", "-json", FRANZ_GO).stdout)["Dir"])
