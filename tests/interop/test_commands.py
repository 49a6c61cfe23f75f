"""corelog's commands do the same against Apache Kafka, and get on with other clients."""

import json
import os
import pty
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pytest

from brokers import Broker, Corelog, Kafka, eventually, start_cluster
from clients import consumer, next_message
from conftest import UNLOCKED, prepared
from programs import kcat, run


@pytest.fixture(scope="module", params=["corelog", "kafka"])
def either(request: pytest.FixtureRequest) -> Iterator[Broker]:
    if request.param == "kafka":
        yield request.getfixturevalue("secured_kafka")
        return
    with prepared(Corelog, *UNLOCKED) as broker:
        broker.start()
        yield broker


def command(broker: Broker, line: str) -> list[str]:
    return [str(Corelog.binary()), *line.split(), "--bootstrap-server", broker.address]


def corelog(broker: Broker, line: str, lines: str = "") -> str:
    return run(*command(broker, line), input=lines).stdout


def as_json(broker: Broker, line: str) -> Any:
    return json.loads(corelog(broker, f"{line} --json"))


def refusal(broker: Broker, line: str) -> str:
    result = run(*command(broker, line), check=False)
    assert result.returncode == 1
    return result.stderr


def shows(broker: Broker, line: str, cells: str) -> None:
    """Waits for a table to have the cells, since Kafka applies some changes after it answers."""
    eventually(f"{line} shows {cells}", lambda: cells in " ".join(corelog(broker, line).split()))


def test_topics_are_planned_created_altered_and_deleted(either: Broker) -> None:
    shows(either, "topic plan -p 2 -c retention.bytes=1GiB", "Peak disk per broker 4.0 GiB")
    created = corelog(either, "topic create sized -p 2 -c retention.ms=1d")
    assert created == 'Created the topic "sized" with 2 partitions of 1 replica.\n'
    corelog(either, "topic alter sized -p 3 -c segment.bytes=100MiB --delete-config retention.ms")
    shows(either, "topic describe sized", "(7d) default segment.bytes 104857600 (100.0 MiB) topic")
    corelog(either, "produce sized:0", "a\nb\n")
    shows(either, "topic list", "sized 3 1 2 77 B 0")
    assert "INVALID_CONFIG" in refusal(either, "topic alter sized -c segment.bytes=1")

    assert "3 partitions, 2 records" in corelog(either, "topic delete sized")
    assert 'there is no topic "sized"' in refusal(either, "topic describe sized")


def test_keys_go_where_javas_partitioner_puts_them_with_every_codec(either: Broker) -> None:
    lines = "".join(f"key-{number}:ours\n" for number in range(100))
    corelog(either, "topic create keyed -p 7")
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"]:
        corelog(either, f"produce keyed -k : -z {codec} -H trace=1", lines)
    java = ["-X", "partitioner=murmur2_random"]
    kcat(either, "-Pt", "keyed", "-K:", "-H", "trace=2", *java, input=lines.replace("ours", "its"))

    ours = corelog(either, "consume keyed --from-beginning -e -f partition,key,headers,value")
    theirs = kcat(either, "-Cet", "keyed", "-f", r"%p\t%k\t%h\t%s\n")
    assert sorted(ours.splitlines()) == sorted(theirs.splitlines())
    places = [tuple(line.split("\t")[:2]) for line in ours.splitlines()]
    assert (len(places), len(set(places))) == (600, 100)


def test_a_group_commits_and_is_reset_and_deleted(either: Broker) -> None:
    corelog(either, "topic create read")
    corelog(either, "produce read", "a\nb\nc\n")
    read = "consume read --group readers --from-beginning --until-end"
    assert (corelog(either, read), corelog(either, read)) == ("a\nb\nc\n", "")
    corelog(either, "group reset-offsets readers --shift-by -2 --execute")
    shows(either, "group describe readers", "read 0 1 3 2")
    shows(either, "group list", "readers Empty classic 0 2 read")
    assert corelog(either, read) == "b\nc\n"
    corelog(either, "group delete readers")
    assert 'there is no group "readers"' in refusal(either, "group describe readers")


def test_a_group_is_shared_with_librdkafka(either: Broker) -> None:
    name = "shared"
    corelog(either, f"topic create {name} -p 4")

    def both_own_two() -> bool:
        theirs.poll(0.1)
        members = as_json(either, f"group describe {name}")["members"]
        return [len(member["assignment"]) for member in members] == [2, 2]

    with subprocess.Popen(command(either, f"consume {name} --group {name}")) as ours:
        try:
            shows(either, "group list", f"{name} Stable")
            with consumer(either, f"group.id={name}") as theirs:
                theirs.subscribe([name])
                eventually("both own two partitions", both_own_two)
                reset = f"group reset-offsets {name} --to-earliest --execute"
                assert "it has members" in refusal(either, reset)
        finally:
            ours.terminate()
    assert ours.returncode == 0


def test_a_group_of_the_new_protocol_is_described(either: Broker) -> None:
    corelog(either, "topic create new")
    corelog(either, "produce new", "a\n")
    settings = ["group.id=new", "group.protocol=consumer", "auto.offset.reset=earliest"]
    with consumer(either, *settings) as theirs:
        theirs.subscribe(["new"])
        theirs.commit(message=next_message(theirs), asynchronous=False)
        shows(either, "group list", "new Stable consumer 1 0 new")
        shows(either, "group describe new", "1 new:0")


def test_acls_users_and_the_cluster_are_managed(either: Broker) -> None:
    corelog(either, "acl add --principal User:alice --topic private --group hers --consumer")
    shows(either, "acl list --topic private", "User:alice Allow Read Topic Literal private *")
    shows(either, "acl list --group hers", "User:alice Allow Read Group Literal hers *")
    assert "Removed 2 ACLs" in corelog(either, "acl remove --principal User:alice --execute")

    corelog(either, "user set alice", "secret\n")
    shows(either, "user list", "alice SCRAM-SHA-256 4096 alice SCRAM-SHA-512 4096")
    corelog(either, "user delete alice")
    eventually("alice is gone", lambda: as_json(either, "user list") == [])

    corelog(either, "topic create stuck")
    shows(either, "cluster status --check", "Controllers 0 (active)")
    assert corelog(either, "cluster rebalance") == "There is nothing to move.\n"
    assert "nowhere to go" in refusal(either, "cluster drain 0")


@pytest.mark.full
def test_kafkas_partitions_are_drained_and_rebalanced() -> None:
    with prepared(Kafka) as first, prepared(Kafka) as second:
        start_cluster([first, second])

        def has(field: str, counts: list[int]) -> bool:
            return [it[field] for it in as_json(first, "cluster status")["brokers"]] == counts

        corelog(first, "topic create t -p 4 -r 1")
        corelog(first, "produce t", "a\n")
        corelog(first, "cluster drain 0 --execute --throttle 10MiB")
        eventually("broker 0 is empty", lambda: has("replicas", [0, 4]))
        corelog(first, "cluster rebalance --execute")
        eventually("both lead two", lambda: has("leaders", [2, 2]))
        assert corelog(first, "consume t --from-beginning -e") == "a\n"
        assert "throttled" not in corelog(first, "topic describe t")


def in_a_terminal(broker: Broker, line: str, *answers: str) -> str:
    """All that the screen shows. Each answer is typed once a question has been asked."""
    screen, terminal = pty.openpty()
    shown = b""
    streams: dict[str, Any] = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    with subprocess.Popen(command(broker, line), **streams), suppress(OSError):
        os.close(terminal)
        for answer in answers:
            shown += os.read(screen, 4096)
            os.write(screen, f"{answer}\n".encode())
        # Once the command has ended, reading fails.
        while True:
            shown += os.read(screen, 4096)
    os.close(screen)
    return shown.decode()


def test_a_terminal_gets_safe_text_and_is_asked_before_a_deletion(broker: Broker) -> None:
    corelog(broker, "topic create t")
    corelog(broker, "produce t", "\x1b[2J\n\0\1\n")
    assert in_a_terminal(broker, "consume t --from-beginning -e") == "\\u{1b}[2J\r\n0x0001\r\n"
    assert "nothing was deleted" in in_a_terminal(broker, "topic delete t", "")
    assert "Deleted the topic" in in_a_terminal(broker, "topic delete t", "y")
