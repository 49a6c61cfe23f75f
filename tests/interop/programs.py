"""Runs kcat, Kafka's tools and other programs, and fails with their output if they do."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from brokers import KAFKA_SCRIPT, Broker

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


def tool(broker: Broker, line: str, **options: Any) -> subprocess.CompletedProcess[str]:
    """Runs one of Kafka's tools against a broker: `tool(broker, "kafka-topics --list")`."""
    name, *arguments = line.split()
    return run(KAFKA_SCRIPT, name, "--bootstrap-server", broker.address, *arguments, **options)


def kcat(broker: Broker, *arguments: object, **options: Any) -> str:
    return run("kcat", "-b", broker.address, *arguments, **options).stdout


def franz_go_module() -> Path:
    return Path(json.loads(run("go", "mod", "download", "-json", FRANZ_GO).stdout)["Dir"])
