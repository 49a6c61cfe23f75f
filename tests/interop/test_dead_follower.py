"""What a producer with `acks=all` sees when a follower dies, by its timeouts and retries."""

import signal
import time

import pytest
from confluent_kafka import KafkaException

from brokers import Broker, eventually
from clients import create_topic, numbered, partitions, produce, read_all
from conftest import Start, on_three_nodes

pytestmark = on_three_nodes

LAG = 4
FIRST, SECOND = numbered(2)


@pytest.fixture
def leader(start: Start) -> Broker:
    """Leads a topic with one record. The session is so long that only lag shows silence."""
    broker = start(f"replica.lag.time.max.ms={LAG * 1000}", "broker.session.timeout.ms=60000")
    create_topic(broker, "events", 1, "min.insync.replicas=2")
    produce(broker, "events", [FIRST])
    return broker.nodes[partitions(broker, "events")[0].leader]


def signal_a_follower(leader: Broker, number: signal.Signals) -> None:
    follower = next(node for node in leader.nodes if node is not leader)
    assert follower.process
    follower.process.send_signal(number)


def in_sync(leader: Broker) -> int:
    return len(partitions(leader, "events")[0].isrs)


def test_a_write_succeeds_once_the_follower_has_left_the_in_sync_set(leader: Broker) -> None:
    signal_a_follower(leader, signal.SIGSTOP)
    began = time.monotonic()
    produce(leader, "events", [SECOND], "acks=all", "retries=0", "request.timeout.ms=30000")
    assert time.monotonic() - began > LAG / 2
    assert in_sync(leader) == 2
    signal_a_follower(leader, signal.SIGCONT)
    eventually("the follower is back in sync", lambda: in_sync(leader) == 3)
    assert read_all(leader, "events") == [FIRST, SECOND]


@pytest.mark.full
def test_a_write_with_a_shorter_request_timeout_fails_and_is_stored_anyway(leader: Broker) -> None:
    signal_a_follower(leader, signal.SIGSTOP)
    with pytest.raises(KafkaException, match="TIMED_OUT"):
        produce(leader, "events", [SECOND], "acks=all", "retries=0", "request.timeout.ms=200")
    signal_a_follower(leader, signal.SIGCONT)
    eventually("it is committed", lambda: read_all(leader, "events") == [FIRST, SECOND])


@pytest.mark.full
@pytest.mark.parametrize("idempotence", ["true", "false"])
def test_retries_repeat_the_write_only_without_idempotence(
    leader: Broker, idempotence: str
) -> None:
    signal_a_follower(leader, signal.SIGSTOP)
    timeouts = ["request.timeout.ms=200", "delivery.timeout.ms=60000"]
    produce(leader, "events", [SECOND], "acks=all", f"enable.idempotence={idempotence}", *timeouts)
    signal_a_follower(leader, signal.SIGCONT)
    copies = read_all(leader, "events").count(SECOND)
    assert copies == 1 if idempotence == "true" else copies > 1
