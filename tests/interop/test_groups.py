"""Consumer groups of both protocols, as Kafka's console consumer and group tool see them."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from confluent_kafka import ConsumerGroupState, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

import clients
from brokers import KAFKA_SCRIPT, PATIENCE, Broker, eventually
from conftest import Start, three_nodes_in_full
from programs import run, tool

GROUP = "my-first-group"
TOPIC = "first_topic"
RECORDS = 20

each_protocol = pytest.mark.parametrize("protocol", ["classic", "consumer"])

Row = dict[str, str]


@pytest.fixture
def broker(start: Start) -> Broker:
    """Has a topic of five partitions, with records in the first."""
    broker = start(
        "group.consumer.min.heartbeat.interval.ms=500", "group.consumer.heartbeat.interval.ms=500"
    )
    clients.create_topic(broker, TOPIC, 5)
    clients.produce(broker, TOPIC, clients.numbered(RECORDS))
    return broker


def console_consumer(protocol: str) -> str:
    return (
        f"kafka-console-consumer --topic {TOPIC} --group {GROUP} --from-beginning"
        f" --command-property group.protocol={protocol} --command-property metadata.max.age.ms=1000"
    )


def read(broker: Broker, protocol: str, count: int) -> list[int]:
    output = tool(broker, f"{console_consumer(protocol)} --max-messages {count}").stdout
    return [int(line) for line in output.splitlines() if line.isdigit()]


@contextmanager
def member(broker: Broker, protocol: str) -> Iterator[None]:
    """A console consumer that runs until the end of the block, and then leaves its group."""
    name, *arguments = console_consumer(protocol).split()
    command = [str(KAFKA_SCRIPT), name, "--bootstrap-server", broker.address, *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()
            process.wait(PATIENCE)


def groups_tool(broker: Broker, arguments: str) -> str:
    return tool(broker, f"kafka-consumer-groups {arguments}", stderr=subprocess.STDOUT).stdout


def table(broker: Broker, arguments: str) -> list[Row]:
    """The table that the group tool prints, cut where its header's columns start."""
    lines = groups_tool(broker, arguments).splitlines()
    header, *rows = [line for line in lines if line.startswith(("GROUP", GROUP))]
    columns = list(re.finditer(r"\S+( \(ID\))? *", header))
    ends = [column.start() for column in columns[1:]] + [None]
    spans = list(zip(columns, ends, strict=True))
    return [
        {it.group().strip(): row[it.start() : end].strip() for it, end in spans} for row in rows
    ]


def await_shares(broker: Broker, expected: list[int]) -> None:
    """Waits until the members own these numbers of partitions. None may ever have two owners."""
    admin = AdminClient(clients.config(broker))

    def settled() -> bool:
        group = admin.describe_consumer_groups([GROUP])[GROUP].result()
        shares: list[list[TopicPartition]] = [
            it.assignment.topic_partitions if it.assignment else [] for it in group.members
        ]
        owned = [partition.partition for share in shares for partition in share]
        assert len(owned) == len(set(owned))
        is_stable = group.state == ConsumerGroupState.STABLE
        return is_stable and sorted(map(len, shares), reverse=True) == expected

    eventually(f"the shares are {expected}", settled)


def committed(broker: Broker) -> int:
    """The group's offset in the first partition; negative if it has none."""

    def ask() -> list[TopicPartition]:
        with clients.consumer(broker, f"group.id={GROUP}") as source:
            try:
                return source.committed([TopicPartition(TOPIC, 0)], PATIENCE)
            except KafkaException as error:
                # A node may be named as coordinator before it has heard so. librdkafka gives up.
                if error.args[0].code() != KafkaError.NOT_COORDINATOR:
                    raise
                return []

    return int(eventually("the coordinator answers", ask)[0].offset)


@each_protocol
@three_nodes_in_full
def test_a_group_reads_everything_once_and_again_after_a_reset(
    broker: Broker, protocol: str
) -> None:
    assert read(broker, protocol, 15) == list(range(15))
    rows = table(broker, f"--describe --group {GROUP}")
    row = next(row for row in rows if row["PARTITION"] == "0")
    assert (row["CURRENT-OFFSET"], row["LOG-END-OFFSET"], row["LAG"]) == ("15", "20", "5")
    assert read(broker, protocol, 5) == list(range(15, RECORDS))
    groups_tool(broker, f"--group {GROUP} --reset-offsets --to-earliest --topic {TOPIC} --execute")
    assert read(broker, protocol, RECORDS) == list(range(RECORDS))


@pytest.mark.full
@each_protocol
@three_nodes_in_full
def test_a_live_group_is_described_in_every_form_and_cannot_be_changed(
    broker: Broker, protocol: str
) -> None:
    describe = f"--describe --group {GROUP}"
    with member(broker, protocol):
        eventually("the member has committed", lambda: committed(broker) == RECORDS)
        assert GROUP in groups_tool(broker, "--list").splitlines()
        listed = table(broker, f"--list --state stable --type {protocol}")
        assert listed == [{"GROUP": GROUP, "TYPE": protocol.title(), "STATE": "Stable"}]

        for form in [describe, f"{describe} --offsets --verbose", "--describe --all-groups"]:
            rows = table(broker, form)
            assert sorted(row["PARTITION"] for row in rows) == list("01234")
            for row in rows:
                assert (row["HOST"], row["CLIENT-ID"]) == ("/127.0.0.1", "console-consumer")
                assert row["LAG"] == "0"
                pattern = r"console-consumer-[-0-9a-f]{36}" if protocol == "classic" else r"\S{22}"
                assert re.fullmatch(pattern, row["CONSUMER-ID"])
        assert table(broker, f"{describe} --members")[0]["#PARTITIONS"] == "5"
        [verbose] = table(broker, f"{describe} --members --verbose")
        assert verbose["CURRENT-ASSIGNMENT"] == f"{TOPIC}:0,1,2,3,4"
        assignor = "range" if protocol == "classic" else "uniform"
        for form in ["--state", "--state --verbose"]:
            [state] = table(broker, f"{describe} {form}")
            assert (state["STATE"], state["#MEMBERS"]) == ("Stable", "1")
            assert state["ASSIGNMENT-STRATEGY"] == assignor
            nodes = [[node.address, f"({id})"] for id, node in enumerate(broker.nodes)]
            assert state["COORDINATOR (ID)"].split() in nodes

        for change, refusal in [
            (f"--reset-offsets --to-earliest --topic {TOPIC} --execute", "group .* is inactive"),
            ("--delete", "GroupNotEmptyException"),
            (f"--delete-offsets --topic {TOPIC}", "actively subscribed"),
        ]:
            assert re.search(refusal, groups_tool(broker, f"--group {GROUP} {change}"))
        assert committed(broker) == RECORDS


@pytest.mark.full
@each_protocol
def test_an_empty_group_is_reset_in_every_form_and_deleted(
    broker: Broker, protocol: str, tmp_path: Path
) -> None:
    read(broker, protocol, RECORDS)
    reset = f"--group {GROUP} --reset-offsets"
    plan = tmp_path / "plan.csv"
    exported = f"{reset} --topic {TOPIC}:0 --to-offset 3 --dry-run --export"
    plan.write_text(tool(broker, f"kafka-consumer-groups {exported}").stdout.strip())
    assert committed(broker) == RECORDS

    tomorrow = (datetime.now(UTC) + timedelta(days=1)).strftime("%Y-%m-%dT%H:%M:%S.000")
    for form, offset in [
        (f"--from-file {plan}", 3),
        (f"--topic {TOPIC}:0 --to-offset 10", 10),
        (f"--topic {TOPIC} --shift-by -4", 6),
        ("--all-topics --to-current", 6),
        ("--all-topics --to-latest", RECORDS),
        (f"--topic {TOPIC} --by-duration PT1H", 0),
        (f"--topic {TOPIC} --to-datetime {tomorrow}", RECORDS),
        ("--all-topics --to-earliest", 0),
    ]:
        groups_tool(broker, f"{reset} {form} --execute")
        assert committed(broker) == offset, form

    groups_tool(broker, f"--group {GROUP} --delete-offsets --topic {TOPIC}:0")
    assert committed(broker) < 0
    assert "was successful" in groups_tool(broker, f"--group {GROUP} --delete")
    broker.restart()
    assert GROUP not in groups_tool(broker, "--list")


@pytest.mark.full
@each_protocol
@three_nodes_in_full
def test_members_share_the_partitions_as_they_and_partitions_come_and_go(
    broker: Broker, protocol: str
) -> None:
    with member(broker, protocol):
        eventually("the member has committed", lambda: committed(broker) == RECORDS)
        await_shares(broker, [5])
        with ExitStack() as others:
            for shares in [[2, 2, 1], [1] * 5, [1] * 5 + [0] * 2]:
                others.enter_context(member(broker, protocol))
                others.enter_context(member(broker, protocol))
                await_shares(broker, shares)
            tool(broker, f"kafka-topics --alter --topic {TOPIC} --partitions 6")
            await_shares(broker, [1] * 6 + [0])
        await_shares(broker, [6])


@pytest.mark.full
def test_kafkas_formatters_decode_the_offsets_topic(broker: Broker) -> None:
    read(broker, "classic", 7)
    read(broker, "consumer", 1)

    def consume(formatter: str) -> str:
        line = (
            "kafka-console-consumer --topic __consumer_offsets --from-beginning --timeout-ms 5000"
        )
        return tool(
            broker, f"{line} --formatter org.apache.kafka.tools.consumer.{formatter}"
        ).stdout

    offsets = consume("OffsetsMessageFormatter")
    key = f'"group":"{GROUP}","topic":"{TOPIC}","partition":0'
    assert re.findall(key + r'.*?"offset":(\d+)', offsets)[-1] == "8"
    assert '"clientId":"console-consumer"' in consume("GroupMetadataMessageFormatter")
    # No formatter knows the records of the consumer protocol, but the dump tool does.
    broker.stop()
    segments = ",".join(map(str, broker.data.glob("__consumer_offsets-*/*.log")))
    dump = run(KAFKA_SCRIPT, "kafka-dump-log", "--offsets-decoder", "--files", segments)
    assert "Error" not in dump.stdout + dump.stderr
    modern = dump.stdout
    for field in ["metadataHash", "subscribedTopicNames", "assignmentEpoch", "assignedPartitions"]:
        assert f'"{field}":' in modern
