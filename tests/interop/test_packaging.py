"""The files in packaging/, as far as they can be run without systemd or a container engine."""

import json
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from brokers import REPOSITORY, Broker, Corelog, Port, eventually
from clients import create_topic, numbered, offsets, partitions, produce, read_all
from conftest import only_corelog, prepared
from programs import after_mount, kcat, run

pytestmark = only_corelog

PACKAGING = REPOSITORY / "packaging"
CONFINE = [sys.executable, str(Path(__file__).with_name("confine.py"))]
UNIT = (PACKAGING / "corelog.service").read_text()

# These only shorten waits.
QUICK = {
    "KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS": "0",
    "KAFKA_LOG_RETENTION_CHECK_INTERVAL_MS": "100",
}


@pytest.fixture
def broker() -> Iterator[Broker]:
    with prepared(Corelog) as broker:
        yield broker


def put_to_work(broker: Broker, http: Port) -> None:
    """Has the broker write, read, coordinate, roll and delete segments, and serve HTTP."""
    records = numbered(300, size=10_000)
    create_topic(broker, "brief", 1, f"segment.bytes={1 << 20}", "retention.bytes=1")
    for topic in ["events", "brief"]:
        produce(broker, topic, records)
    assert read_all(broker, "events") == records
    kcat(broker, "-G", "readers", "-o", "beginning", "-e", "events")
    for path in ["/", "/metrics"]:
        run("curl", "--fail", "--noproxy", "*", f"http://{http.address}{path}")
    eventually("the old segments are gone", lambda: offsets(broker, "brief").start > 0)
    assert broker.process
    broker.process.send_signal(signal.SIGHUP)


def unit_values(key: str) -> list[str]:
    return re.findall(rf"^{key}=(.*)$", UNIT, re.MULTILINE)


def system_calls(names: list[str]) -> set[str]:
    """The calls that these names of calls and of systemd's groups stand for."""
    groups = [name for name in names if name.startswith("@")]
    if not groups:
        return set(names)
    listing = run("systemd-analyze", "syscall-filter", *groups).stdout
    members = re.findall(r"^ +([@\w-]+)$", listing, re.MULTILINE)
    return set(names) - set(groups) | system_calls(members)


def test_systemd_finds_nothing_wrong_with_the_unit(tmp_path: Path) -> None:
    unit = tmp_path / "corelog.service"
    unit.write_text(UNIT.replace("/usr/local/bin/corelog", str(Corelog.binary())))
    assert run("systemd-analyze", "verify", unit).stderr == ""
    # On systemd's scale of exposure, which ends at 100.
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def test_the_unit_s_settings_serve_within_its_system_calls(broker: Broker) -> None:
    allowed, denied = (
        system_calls(it.lstrip("~").split()) for it in unit_values("SystemCallFilter")
    )
    profile = broker.folder / "profile.json"
    rule = {"action": "SCMP_ACT_ALLOW", "names": sorted(allowed - denied)}
    profile.write_text(json.dumps({"syscalls": [rule]}))
    serve = [str(Corelog.binary()), "serve", str(PACKAGING / "server.properties")]
    variables = os.environ | {
        "KAFKA_LISTENERS": f"PLAINTEXT://{broker.address}",
        "KAFKA_CORELOG_HTTP_LISTENER": broker.http_port.address,
        **QUICK,
    }
    [state] = unit_values("StateDirectory")
    broker.start([*with_own_var_lib(broker), *CONFINE, str(profile), *serve], env=variables)
    put_to_work(broker, broker.http_port)
    broker.stop()
    assert (broker.data / state / "events-0").is_dir()


def with_own_var_lib(broker: Broker) -> list[str]:
    """The start of a command that sees the broker's data folder as /var/lib."""
    broker.data.mkdir(exist_ok=True)
    return after_mount(f"--bind {broker.data} /var/lib")


def in_container(broker: Broker, *command: object) -> list[str]:
    confined = [*CONFINE, PACKAGING / "seccomp.json", *command]
    return [*with_own_var_lib(broker), *map(str, confined)]


def in_image(broker: Broker, *arguments: str) -> list[str]:
    """What a container of the image runs when it is given these arguments."""
    return in_container(broker, PACKAGING / "image" / "entrypoint", *arguments)


def test_the_seccomp_profile_refuses_new_namespaces(broker: Broker) -> None:
    assert run(*in_container(broker, "true")).returncode == 0
    refused = run(*in_container(broker, "unshare", "--net", "true"), check=False)
    assert refused.returncode == -signal.SIGSYS


def image_variables() -> dict[str, str]:
    return {"PATH": f"{Corelog.binary().parent}:{os.environ['PATH']}"}


@pytest.mark.parametrize(
    ("variables", "port", "log_dir"),
    [
        ({}, "9092 is free for PLAINTEXT", "/var/lib/kafka/data"),
        ({"KAFKA_ADVERTISED_LISTENERS": "PLAINTEXT://kafka:1234"}, "1234", "/var/lib/kafka/data"),
        ({"KAFKA_CFG_LISTENERS": "PLAINTEXT://:1234"}, "1234", "/var/lib/kafka/data"),
        ({"KAFKA_LOG_DIRS": "/var/lib/other"}, "9092", "/var/lib/other"),
        ({"KAFKA_LOG_DIR": "/var/lib/other"}, "9092", "/var/lib/other"),
    ],
)
def test_variables_overrule_the_image_s_defaults(
    broker: Broker, variables: dict[str, str], port: str, log_dir: str
) -> None:
    # Its own network has every port free.
    command = ["unshare", "--map-root-user", "--net", *in_image(broker, "check", "--json")]
    report = json.loads(run(*command, env=image_variables() | variables).stdout)
    first = {it["check"]: it["message"] for it in reversed(report["findings"])}
    assert first["port"].startswith(port)
    assert f'"{log_dir}"' in first["direct I/O"]


class Network:
    """Gives each port of each Compose service a loopback port of its own."""

    def __init__(self, services: dict[str, dict[str, list[str]]], nodes: dict[str, Broker]) -> None:
        self.ports: dict[tuple[str, str], Port] = {}
        for name, service in services.items():
            for index, mapping in enumerate(service["ports"]):
                _, published, inside = mapping.split(":")
                port = Port() if index else nodes[name].port
                self.ports[name, inside] = self.ports["localhost", published] = port

    def translate(self, service: str, text: str) -> str:
        def replace(address: re.Match[str]) -> str:
            host, number = address.groups()
            port = self.ports.setdefault((host or service, number), Port())
            return f"{host and '127.0.0.1'}:{port.number}"

        return re.sub(r"([\w.-]*):(\d+)", replace, text)


def test_the_compose_file_s_three_brokers_serve_within_the_seccomp_profile() -> None:
    services = yaml.safe_load((PACKAGING / "compose.yaml").read_text())["services"]
    published = [service["ports"][0].split(":")[1] for service in services.values()]
    assert published == ["29091", "29092", "29093"]
    with ExitStack() as stack:
        nodes = {name: stack.enter_context(prepared(Corelog)) for name in services}
        network = Network(services, nodes)
        for name, node in nodes.items():
            assert "seccomp=seccomp.json" in services[name]["security_opt"]
            given = services[name]["environment"].items()
            variables = {key: network.translate(name, str(value)) for key, value in given}
            node.spawn(in_image(node, "serve"), env=image_variables() | variables | QUICK)
        for name, node in nodes.items():
            node.wait_until_ready()
            _, *probe = services[name]["healthcheck"]["test"]
            probe = [network.translate(name, word.replace("127.0.0.1", name)) for word in probe]
            run(*in_container(node, *probe), env=image_variables())

        first = nodes["broker-1"]
        put_to_work(first, network.ports["broker-1", "10092"])
        assert sorted(partitions(first, "events")[0].replicas) == [1, 2, 3]
        for name, node in nodes.items():
            node.stop()
            [volume] = services[name]["volumes"]
            assert (node.data / volume.split(":/var/lib/")[1] / "events-0").is_dir()
