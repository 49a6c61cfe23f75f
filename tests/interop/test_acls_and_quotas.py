"""Kafka's tools manage ACLs and quotas, and those bind a real client that has logged in."""

import time
from collections.abc import Iterator

import pytest
from confluent_kafka import KafkaError, KafkaException

from brokers import Broker, eventually
from clients import consumer, create_topic, next_message, numbered, produce
from conftest import AUTHORIZER, listening
from programs import tool


@pytest.fixture
def secured() -> Iterator[tuple[Broker, list[str]]]:
    """A broker whose own address is an administrator's, and the settings of a client, alice."""
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    with listening(
        ["SASL_PLAINTEXT"],
        AUTHORIZER,
        "super.users=User:ANONYMOUS",
        "sasl.enabled.mechanisms=PLAIN",
        f'listener.name.sasl_plaintext.plain.sasl.jaas.config={module} required user_alice="a";',
        "quota.window.num=2",
    ) as (broker, ports):
        broker.start()
        create_topic(broker, "orders-1")
        alice = [
            f"bootstrap.servers={ports['SASL_PLAINTEXT'].address}",
            "security.protocol=SASL_PLAINTEXT",
            "sasl.mechanism=PLAIN",
            "sasl.username=alice",
            "sasl.password=a",
        ]
        yield broker, alice


def is_denied(broker: Broker, client: list[str]) -> bool:
    try:
        produce(broker, "orders-1", numbered(1), *client)
    except KafkaException as error:
        assert error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
        return True
    return False


def test_the_tools_grant_limit_and_revoke(secured: tuple[Broker, list[str]]) -> None:
    broker, alice = secured
    assert is_denied(broker, alice)

    orders = "--topic orders- --resource-pattern-type prefixed"
    grant = f"--allow-principal User:alice --producer --consumer --group billing- {orders}"
    tool(broker, f"kafka-acls --add {grant}")
    listed = tool(broker, "kafka-acls --list --topic orders-1 --resource-pattern-type match").stdout
    assert "name=orders-, patternType=PREFIXED" in listed
    assert "(principal=User:alice, host=*, operation=WRITE, permissionType=ALLOW)" in listed
    produce(broker, "orders-1", [(None, b"first")], *alice, "enable.idempotence=true")
    with consumer(broker, *alice, "group.id=billing-1", "auto.offset.reset=earliest") as member:
        member.subscribe(["orders-1"])
        assert next_message(member).value() == b"first"
        member.commit(asynchronous=False)

    user = "--entity-type users --entity-name alice"
    tool(broker, f"kafka-configs --alter {user} --add-config producer_byte_rate=100000")
    assert "producer_byte_rate=100000.0" in tool(broker, f"kafka-configs --describe {user}").stdout
    began = time.monotonic()
    produce(broker, "orders-1", numbered(400, size=1000), *alice, "batch.size=20000")
    # Of four seconds' worth, one may go at once, and a window is forgotten after two.
    assert time.monotonic() - began > 2

    tool(broker, f"kafka-acls --remove --force {orders}")
    eventually("alice is denied", lambda: is_denied(broker, alice))
