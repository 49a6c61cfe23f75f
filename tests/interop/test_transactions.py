"""Transactions of librdkafka and of Java, and what Kafka's tools make of them."""

import json
import re
import signal

import pytest
from confluent_kafka import KafkaException, Producer, TopicPartition

import clients
from brokers import PATIENCE, Broker, eventually
from clients import transactional
from conftest import on_three_nodes
from programs import running, tool


def begin(producer: Producer, value: bytes) -> None:
    producer.begin_transaction()
    producer.produce("out", value)
    assert producer.flush(PATIENCE) == 0


def committed(broker: Broker) -> list[bytes | None]:
    return [value for _, value in clients.read_all(broker, "out")]


def test_confluent_kafka_commits_records_and_offsets_together(broker: Broker) -> None:
    clients.create_topic(broker, "in")
    clients.create_topic(broker, "out")
    producer = transactional(broker, "copier")
    with clients.consumer(broker) as source:
        ends = [producer.commit_transaction, producer.abort_transaction] * 2
        for offset, end in enumerate(ends):
            begin(producer, b"%d" % offset)
            position = [TopicPartition("in", 0, offset)]
            producer.send_offsets_to_transaction(position, source.consumer_group_metadata())
            end(PATIENCE)
        assert source.committed([TopicPartition("in", 0)], PATIENCE)[0].offset == 2

    begin(producer, b"of a zombie")
    successor = transactional(broker, "copier")
    with pytest.raises(KafkaException, match="code=_FENCED"):
        producer.commit_transaction(PATIENCE)
    begin(successor, b"of its successor")
    successor.commit_transaction(PATIENCE)
    expected = [b"0", b"2", b"of its successor"]
    eventually("the commit is visible", lambda: committed(broker) == expected)


def test_kafka_transactions_shows_and_ends_open_transactions(broker: Broker) -> None:
    def rows(arguments: str) -> list[dict[str, str]]:
        header, *lines = tool(broker, f"kafka-transactions {arguments}").stdout.splitlines()
        return [dict(zip(header.split(), line.split(), strict=False)) for line in lines]

    clients.create_topic(broker, "out")
    producers = [transactional(broker, name) for name in ["one", "other"]]
    for producer in producers:
        begin(producer, b"open")
    clients.produce(broker, "out", [(None, b"behind them")])

    states = {row["TransactionalId"]: row["TransactionState"] for row in rows("list")}
    assert states == {"one": "Ongoing", "other": "Ongoing"}
    [described] = rows("describe --transactional-id one")
    assert described["TopicPartitions"] == "out-0"
    writers = rows("describe-producers --topic out --partition 0")
    starts = {row["ProducerId"]: row["CurrentTransactionStartOffset"] for row in writers}
    assert starts[described["ProducerId"]] == "0"
    assert rows("find-hanging --broker-id 0 --topic out --max-transaction-timeout 0") == []

    assert committed(broker) == []
    tool(broker, "kafka-transactions abort --topic out --partition 0 --start-offset 0")
    tool(broker, "kafka-transactions forceTerminateTransaction --transactionalId other")
    assert committed(broker) == [b"behind them"]


def test_kafkas_formatter_decodes_the_coordinators_records(broker: Broker) -> None:
    clients.create_topic(broker, "out")
    producer = transactional(broker, "one")
    begin(producer, b"value")
    producer.commit_transaction(PATIENCE)
    output = tool(
        broker,
        "kafka-console-consumer --topic __transaction_state --from-beginning --max-messages 4"
        " --formatter org.apache.kafka.tools.consumer.TransactionLogMessageFormatter",
    ).stdout
    records = json.loads("[" + output[output.index("{") :].replace("}{", "},{") + "]")
    assert {record["key"]["data"]["transactionalId"] for record in records} == {"one"}
    values = [record["value"]["data"] for record in records]
    states = [value["transactionStatus"] for value in values]
    assert states == ["Empty", "Ongoing", "PrepareCommit", "CompleteCommit"]
    assert values[1]["transactionPartitions"] == [{"topic": "out", "partitionIds": [0]}]


@pytest.mark.full
@on_three_nodes
def test_the_message_copier_copies_each_input_once_while_brokers_are_killed(broker: Broker) -> None:
    records = clients.numbered(6000)
    for topic in ["in", "out"]:
        clients.create_topic(broker, topic, 1, "min.insync.replicas=2")
    clients.produce(broker, "in", records)
    line = (
        f"TransactionalMessageCopier --broker-list {','.join(it.address for it in broker.nodes)}"
        " --input-topic in --input-partition 0 --output-topic out --transactional-id copier"
        " --consumer-group copier --transaction-size 40 --enable-random-aborts"
    )
    with running(broker.folder / "copier", *line.split()) as copier:

        def copy(count: int) -> None:
            def remaining() -> int:
                return min(
                    map(int, re.findall(r'"remaining":(\d+)', copier.output())),
                    default=len(records),
                )

            goal = remaining() - count
            assert goal > 0, "the copier outran the kills"
            eventually("the copier gets on", lambda: remaining() <= goal)

        for node in broker.nodes:
            copy(400)
            node.kill()
            copy(400)
            # It must not finish while the node comes back.
            copier.process.send_signal(signal.SIGSTOP)
            node.start()
            clients.wait_until_in_sync(broker)
            copier.process.send_signal(signal.SIGCONT)
        assert copier.process.wait(2 * PATIENCE) == 0

    eventually("the output equals the input", lambda: clients.read_all(broker, "out") == records)
