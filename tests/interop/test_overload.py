"""Runs tests/broker/overload, whose budget is one for a release build."""

import os

import pytest

from brokers import REPOSITORY
from conftest import only_corelog
from programs import run


@pytest.mark.full
@only_corelog
def test_memory_stays_within_the_budget_under_overload() -> None:
    binary = str(REPOSITORY / os.environ["CORELOG_BINARY"])
    command = "cargo test --workspace --test broker overload:: -- --ignored --nocapture"
    environment = os.environ | {"CORELOG_BINARY": binary}
    tests = run(*command.split(), cwd=REPOSITORY, env=environment, check=False)
    print(tests.stdout)
    assert tests.returncode == 0, tests.stderr[:20_000]
