"""KafkaJS and aiokafka, which have group code of their own, produce, consume and rebalance.

One member of a group reads a round of records from four partitions. Then a second joins, and
they share a round; then it leaves, and the first reads a round alone again.
"""

import asyncio
import json
import os
from pathlib import Path

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from brokers import PATIENCE, Broker
from clients import create_topic
from programs import CACHE, run

KAFKAJS = "kafkajs@2.2.4"
PARTITIONS = 4

# For each round, the values that each member read.
Rounds = list[list[list[str]]]


def assert_shared_fairly(rounds: Rounds) -> None:
    assert [[len(read) for read in members] for members in rounds] == [[4], [2, 2], [4]]
    for number, members in enumerate(rounds):
        values = sorted(value for read in members for value in read)
        assert values == [f"{number}-{partition}" for partition in range(PARTITIONS)]


def test_kafkajs(broker: Broker) -> None:
    packages = CACHE / KAFKAJS
    if not (packages / "node_modules/kafkajs").exists():
        run("npm", "install", "--prefix", packages, KAFKAJS)
    create_topic(broker, "events", PARTITIONS)
    environment = os.environ | {"NODE_PATH": str(packages / "node_modules")}
    program = Path(__file__).with_name("kafkajs_group.js")
    printed = run("node", program, broker.address, env=environment, timeout=PATIENCE).stdout
    assert_shared_fairly(json.loads(printed))


async def aiokafka_rounds(address: str) -> Rounds:
    rounds: Rounds = []

    def member() -> AIOKafkaConsumer:
        return AIOKafkaConsumer(
            "events",
            bootstrap_servers=address,
            group_id="readers",
            auto_offset_reset="earliest",
            heartbeat_interval_ms=100,
        )

    async def play_round(*members: AIOKafkaConsumer) -> None:
        share = PARTITIONS // len(members)
        while any(len(member.assignment()) != share for member in members):
            await asyncio.sleep(0.05)
        for partition in range(PARTITIONS):
            value = f"{len(rounds)}-{partition}".encode()
            await producer.send_and_wait("events", value, partition=partition)
        rounds.append(
            [[(await member.getone()).value.decode() for _ in range(share)] for member in members]
        )

    producer = AIOKafkaProducer(bootstrap_servers=address, enable_idempotence=True)
    async with asyncio.timeout(PATIENCE), producer, member() as first:
        await play_round(first)
        async with member() as second:
            await play_round(first, second)
        await play_round(first)
    return rounds


def test_aiokafka(broker: Broker) -> None:
    create_topic(broker, "events", PARTITIONS)
    assert_shared_fairly(asyncio.run(aiokafka_rounds(broker.address)))
