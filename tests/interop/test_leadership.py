"""Kafka's tools move replicas and leaders around a cluster."""

import json
from pathlib import Path
from typing import Any

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from brokers import Broker, eventually
from clients import config, numbered, produce, read_all
from conftest import on_three_nodes
from programs import tool


def is_throttled(admin: AdminClient) -> bool:
    [answer] = admin.describe_configs([ConfigResource("topic", "moved")]).values()
    return bool(answer.result()["follower.replication.throttled.replicas"].value)


@pytest.mark.full
@on_three_nodes
def test_a_partition_is_moved_under_a_throttle_and_handed_to_its_preferred_leader(
    broker: Broker, tmp_path: Path
) -> None:
    admin = AdminClient(config(broker))
    admin.create_topics([NewTopic("moved", 1, replica_assignment=[[0]])])["moved"].result()
    records = numbered(2000, size=1000)
    produce(broker, "moved", records, "batch.size=16384")

    def partition() -> Any:
        return admin.list_topics().topics["moved"].partitions[0]

    def reassign(arguments: str) -> str:
        return tool(broker, f"kafka-reassign-partitions {arguments}").stdout

    topics, plan = tmp_path / "topics.json", tmp_path / "plan.json"
    topics.write_text(json.dumps({"version": 1, "topics": [{"topic": "moved"}]}))
    generated = reassign(f"--generate --topics-to-move-json-file {topics} --broker-list 1")
    proposal = json.loads(generated.splitlines()[-1])
    assert proposal["partitions"][0]["replicas"] == [1]
    proposal["partitions"][0] |= {"replicas": [1, 0], "log_dirs": ["any", "any"]}
    plan.write_text(json.dumps(proposal))
    planned = f"--reassignment-json-file {plan}"

    assert "Successfully started" in reassign(f"--execute {planned} --throttle 1000")
    assert "moved-0: replicas: 1,0. adding: 1." in reassign("--list")
    assert is_throttled(admin)
    reassign(f"--execute {planned} --additional --throttle 100000000")
    eventually("the copy is in sync", lambda: len(partition().isrs) == 2)
    assert "moved-0 is completed" in reassign(f"--verify {planned}")
    eventually("the throttle is cleared", lambda: not is_throttled(admin))

    elected = tool(broker, "kafka-leader-election --election-type preferred --all-topic-partitions")
    assert "Successfully completed leader election (PREFERRED)" in elected.stdout
    eventually("the new replica leads", lambda: partition().leader == 1)
    assert read_all(broker, "moved") == records
