"""The commands of docs/security.md lead to a cluster that works."""

import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from brokers import KAFKA_SCRIPT, REPOSITORY, Corelog
from conftest import only_corelog
from programs import run_isolated

GUIDE = (REPOSITORY / "docs/security.md").read_text()


def blocks(language: str, text: str) -> list[str]:
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def section(title: str) -> str:
    return GUIDE.split(f"# {title}\n")[1].split("\n#")[0]


@only_corelog
@pytest.mark.full
@pytest.mark.parametrize("nodes_log_in", [False, True], ids=["certificates", "SCRAM"])
def test_the_guide(nodes_log_in: bool) -> None:
    steps = section("From nothing to a secured cluster") + section("Replacing a certificate")
    script = "".join(blocks("sh", steps))
    if nodes_log_in:
        [settings] = blocks("properties", section("Between nodes"))
        script = script.replace("END\nfor id", f"{settings}END\nfor id")
    with TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        (folder / "corelog").symlink_to(Corelog.binary())
        for tool in set(re.findall(r"kafka-[a-z-]+", script)):
            (folder / tool).write_text(f'#!/bin/sh\nexec "{KAFKA_SCRIPT}" {tool} "$@"\n')
            (folder / tool).chmod(0o700)
        variables = {"PATH": f"{folder}:{os.environ['PATH']}"}
        printed = run_isolated(f"trap 'cat node-?.log' EXIT\n{script}", folder, variables)
    assert "\nhello\n" in printed and "Completed updating config for broker 1" in printed
    assert "-secret" not in printed
