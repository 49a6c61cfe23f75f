"""`corelog check` on machines that are unfit, each in one way."""

import json
import os
import pwd
import shutil
from collections.abc import Iterator
from typing import Any

import pytest

from brokers import Broker, Corelog
from conftest import only_corelog, prepared
from programs import after_mount, run

pytestmark = only_corelog

STRACE = "strace --follow-forks --output=/dev/null"


@pytest.fixture
def broker() -> Iterator[Broker]:
    with prepared(Corelog) as broker:
        broker.data.mkdir()
        yield broker


def findings(broker: Broker, wrapper: list[str], **options: Any) -> dict[str, str]:
    """By check, the outcome and the message."""
    *_, properties = broker.command()
    # Another user may have no way into the checkout.
    binary = shutil.copy(Corelog.binary(), broker.folder) if options else Corelog.binary()
    result = run(*wrapper, binary, "check", "--json", properties, check=False, **options)
    report = json.loads(result.stdout)
    assert result.returncode == (0 if report["fit"] else 1)
    return {it["check"]: f"{it['outcome']}: {it['message']}" for it in report["findings"]}


def assert_says(finding: str, outcome: str, remedy: str) -> None:
    assert finding.startswith(outcome) and remedy in finding


def test_blocked_io_uring_fails(broker: Broker) -> None:
    found = findings(broker, f"{STRACE} --inject=io_uring_setup:error=EPERM".split())
    assert_says(found["io_uring"], "failed", "seccomp")


def test_slow_syncs_are_warned_of(broker: Broker) -> None:
    found = findings(broker, f"{STRACE} --inject=fdatasync:delay_exit=20ms".split())
    assert_says(found["sync latency"], "warning", "faster disk")


def test_few_descriptors_are_warned_of(broker: Broker) -> None:
    found = findings(broker, ["prlimit", "--nofile=1024"])
    assert_says(found["open files"], "warning", "LimitNOFILE")


def test_a_file_system_without_direct_io_fails(broker: Broker) -> None:
    found = findings(broker, after_mount(f"-t ramfs none {broker.data}"))
    assert_says(found["direct I/O"], "failed", "ext4 or XFS")


def test_a_small_file_system_in_memory_fails(broker: Broker) -> None:
    found = findings(broker, after_mount(f"-t tmpfs -o size=16m none {broker.data}"))
    assert_says(found["free space"], "failed", "grow the disk")
    assert_says(found["file system"], "warning", "emptied at a reboot")


def test_a_user_without_locked_memory_or_the_right_to_write_fails(broker: Broker) -> None:
    broker.folder.chmod(0o755)
    broker.data.chmod(0o555)
    nobody = pwd.getpwnam("nobody").pw_uid
    user = nobody if os.geteuid() == 0 else None
    found = findings(broker, ["prlimit", "--memlock=0"], user=user)
    assert_says(found["io_uring"], "failed", "ulimit -l")
    assert_says(found["log dirs"], "failed", "fix its owner")
