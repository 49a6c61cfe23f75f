"""Runs tests/broker/overload, whose budget is one for a release build."""

import pytest

from conftest import only_corelog
from programs import cargo_test


@pytest.mark.full
@only_corelog
def test_memory_stays_within_the_budget_under_overload() -> None:
    tests = cargo_test("--test broker overload:: -- --ignored --nocapture")
    print(tests.stdout)
    assert tests.returncode == 0, tests.stderr[:20_000]
