"""corelog starts where Kafka's users would put it: their account, their file, their variables."""

import os
import pwd
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack

import pytest

from brokers import Broker, Corelog, Port
from clients import numbered, partitions, produce, read_all
from conftest import only_corelog, prepared
from programs import after_mount, run

pytestmark = only_corelog

# The settings of config/server.properties in Kafka 4.4, with its ports and folder left open.
STOCK_SETTINGS = """\
process.roles=broker,controller
node.id=1
controller.quorum.bootstrap.servers=localhost:{controller}
listeners=PLAINTEXT://:{port},CONTROLLER://:{controller}
inter.broker.listener.name=PLAINTEXT
advertised.listeners=PLAINTEXT://localhost:{port},CONTROLLER://localhost:{controller}
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,\
SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
num.network.threads=3
num.io.threads=8
socket.send.buffer.bytes=102400
socket.receive.buffer.bytes=102400
socket.request.max.bytes=104857600
log.dirs={data}
num.partitions=1
num.recovery.threads.per.data.dir=2
offsets.topic.replication.factor=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
log.retention.hours=168
log.segment.bytes=1073741824
log.retention.check.interval.ms=300000
"""


@pytest.fixture
def broker() -> Iterator[Broker]:
    with prepared(Corelog) as broker:
        yield broker


def assert_serves(broker: Broker) -> None:
    records = numbered(2000, size=10_000)
    produce(broker, "events", records)
    assert read_all(broker, "events") == records


def test_an_unprivileged_user_with_the_usual_limits_can_serve(broker: Broker) -> None:
    broker.settings.append("corelog.shards=4")
    _, *arguments = broker.command()
    # The user may have no way into the checkout.
    binary = shutil.copy(Corelog.binary(), str(broker.folder))
    command = ["prlimit", f"--memlock={8 << 20}", "--nofile=1024", binary, *arguments]
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        os.chown(broker.folder, nobody.pw_uid, nobody.pw_gid)
        broker.start(command, user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[])
    else:
        broker.start(command)
    assert_serves(broker)
    assert broker.data.stat().st_uid != 0
    broker.stop()


def test_kafka_s_stock_settings_start_a_broker(broker: Broker) -> None:
    controller = Port()
    properties = broker.folder / "stock.properties"
    properties.write_text(
        STOCK_SETTINGS.format(
            port=broker.port.number, controller=controller.number, data=broker.data
        )
    )
    broker.start([str(Corelog.binary()), "serve", str(properties)])
    assert_serves(broker)


def test_a_compose_file_s_variables_start_a_broker(broker: Broker) -> None:
    variables = {
        "KAFKA_BROKER_ID": "1",
        "KAFKA_ADVERTISED_LISTENERS": f"PLAINTEXT://{broker.address}",
        "KAFKA_LOG_DIRS": str(broker.data),
        "KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR": "1",
        "KAFKA_HEAP_OPTS": "-Xmx1g",
    }
    broker.start([str(Corelog.binary()), "serve"], env=variables)
    assert_serves(broker)


def test_three_compose_services_leave_zookeeper_by_the_lines_that_their_refusals_print() -> None:
    with ExitStack() as stack:
        nodes = [stack.enter_context(prepared(Corelog)) for _ in range(3)]
        voters = [f"{id}@{node.controller_port.address}" for id, node in enumerate(nodes, 1)]
        command = [str(Corelog.binary()), "serve"]
        for id, node in enumerate(nodes, 1):
            variables = {
                "KAFKA_BROKER_ID": str(id),
                "KAFKA_ADVERTISED_LISTENERS": f"PLAINTEXT://{node.address}",
                "KAFKA_LISTENERS": f"PLAINTEXT://{node.address}",
                "KAFKA_LOG_DIRS": str(node.data),
                "KAFKA_DEFAULT_REPLICATION_FACTOR": "3",
                "KAFKA_CORELOG_HTTP_LISTENER": "",
            }
            old = variables | {"KAFKA_ZOOKEEPER_CONNECT": Port().address}
            refusal = run(*command, env=old, check=False).stderr
            cure = dict(re.findall(r"^ +(KAFKA_\w+)=(.*)$", refusal, re.MULTILINE))
            # The user fills in the other brokers, and here a controller port that is free.
            suggested = cure["KAFKA_CONTROLLER_QUORUM_VOTERS"].split(",")[0].removeprefix(f"{id}@")
            listeners = cure["KAFKA_LISTENERS"].replace(suggested, node.controller_port.address)
            cure |= {
                "KAFKA_CONTROLLER_QUORUM_VOTERS": ",".join(voters),
                "KAFKA_LISTENERS": listeners,
            }
            node.spawn(command, env=variables | cure)
        for node in nodes:
            node.wait_until_ready()
        assert_serves(nodes[0])
        assert sorted(partitions(nodes[2], "events")[0].replicas) == [1, 2, 3]


def test_blocked_io_uring_stops_the_start_and_names_the_cure(broker: Broker) -> None:
    # This is the answer that Docker's default seccomp profile gives.
    blocking = "strace --follow-forks --output=/dev/null --inject=io_uring_setup:error=EPERM"
    [message] = broker.refusal(blocking.split()).splitlines()
    assert "io_uring" in message and "seccomp" in message


def test_a_file_system_without_direct_io_stops_the_start_and_names_the_cure(broker: Broker) -> None:
    broker.data.mkdir()
    [message] = broker.refusal(after_mount(f"-t ramfs none {broker.data}")).splitlines()
    assert "direct I/O" in message and "log.dirs" in message and str(broker.data) in message
