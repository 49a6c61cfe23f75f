"""What Prometheus's own parser makes of /metrics, and a probe of a shard that is stuck."""

import os
import subprocess
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path

import pytest
from confluent_kafka import TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from brokers import REPOSITORY, Broker, eventually
from clients import consumer, numbered, produce
from conftest import only_corelog

pytestmark = only_corelog

GROUPS = [
    "plain",
    'quote" and brace} 1',
    "back\\slash\\",
    "line\nbreak\n# EOF",
    "not\\na break",
    "tab\treturn\rescape\x1b[31m",
    "größe 🦀 \u202e",
]


def get(broker: Broker, path: str) -> HTTPResponse:
    connection = HTTPConnection(broker.http_port.address)
    connection.request("GET", path, headers={"Connection": "close"})
    return connection.getresponse()


def test_every_series_parses_whatever_the_group_ids_and_is_documented(broker: Broker) -> None:
    produce(broker, "events", numbered(100))
    for offset, group in enumerate(GROUPS):
        with consumer(broker, f"group.id={group}") as member:
            member.commit(offsets=[TopicPartition("events", 0, offset)], asynchronous=False)

    response = get(broker, "/metrics")
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    families = {it.name: it for it in text_string_to_metric_families(response.read().decode())}

    lags = {it.labels["group"]: it.value for it in families["corelog_consumer_lag_records"].samples}
    assert lags == {group: 100 - offset for offset, group in enumerate(GROUPS)}

    stage = {"node": "0", "api": "Produce", "stage": "disk"}
    latency = families["corelog_request_seconds"]
    counts = [it.value for it in latency.samples if stage.items() < it.labels.items()]
    [count] = [it.value for it in latency.samples if it.labels == stage and "_count" in it.name]
    assert counts == sorted(counts) and counts[-1] == count > 0

    manual = (REPOSITORY / "docs" / "operations.md").read_text()
    for name, family in families.items():
        assert family.type != "unknown" and family.documentation
        suffix = "_total" if family.type == "counter" else ""
        assert f"`{name.removeprefix('corelog_')}{suffix}`" in manual


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may trace a process that it did not start")
def test_a_broker_is_unhealthy_while_one_of_its_shards_is_stuck(broker: Broker) -> None:
    assert broker.process
    threads = Path(f"/proc/{broker.process.pid}/task").iterdir()
    shard = min(int(it.name) for it in threads if (it / "comm").read_text() == "shard-1\n")
    stalling = f"strace -o /dev/null --inject=io_uring_enter:delay_enter=600s --attach={shard}"
    with subprocess.Popen(stalling.split()) as tracer:
        try:
            eventually("it is unhealthy", lambda: get(broker, "/healthz").status == 503)
        finally:
            tracer.kill()
    eventually("it is healthy again", lambda: get(broker, "/healthz").status == 200)
