"""Each client gets in by each protocol and mechanism, with stores of every format."""

import json
import os
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from confluent_kafka import KafkaError, Producer
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from brokers import KAFKA_SCRIPT, PATIENCE, Broker, Port, eventually
from clients import create_topic, numbered, pairs, produce, read_all
from conftest import AGAINST_ITSELF, AUTHORIZER, listening, only_corelog
from programs import franz_go_module, run
from stores import CLIENT, KEY_PASSWORD, PASSWORD, make_stores

SECRET = "alice-secret"
MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
PLAIN_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule required"
SCRAM_MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule required"
# Long enough for a login on a busy machine.
LOGIN_LIFETIME = 3

each_way_in = pytest.mark.parametrize(
    ("protocol", "mechanism"),
    [("SSL", ""), ("SASL_PLAINTEXT", "SCRAM-SHA-256"), *(("SASL_SSL", it) for it in MECHANISMS)],
)


@pytest.fixture(scope="module")
def stores() -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        yield make_stores(Path(folder))


@dataclass
class Secured:
    """A broker on which only alice, by password or certificate, and PLAINTEXT may do anything."""

    broker: Broker
    ports: dict[str, Port]
    stores: Path

    def librdkafka(self, protocol: str, mechanism: str, password: str = SECRET) -> list[str]:
        settings = [f"bootstrap.servers={self.ports[protocol].address}"]
        settings += [f"security.protocol={protocol}", f"ssl.ca.location={self.stores}/root.pem"]
        if mechanism:
            login = ["sasl.username=alice", f"sasl.password={password}"]
            return [*settings, f"sasl.mechanism={mechanism}", *login]
        own = self.stores / "client"
        return [*settings, f"ssl.key.location={own}.key", f"ssl.certificate.location={own}.pem"]

    def java(self, line: str, mechanism: str, user: str = "alice", password: str = SECRET) -> str:
        """Runs a tool over SASL_SSL or, without a mechanism, over SSL with a certificate."""
        protocol = "SASL_SSL" if mechanism else "SSL"
        module = PLAIN_MODULE if mechanism == "PLAIN" else SCRAM_MODULE
        properties = self.broker.folder / "client.properties"
        properties.write_text(
            f"security.protocol={protocol}\nsasl.mechanism={mechanism or 'PLAIN'}\n"
            f'sasl.jaas.config={module} username="{user}" password="{password}";\n'
            f"ssl.truststore.location={self.stores}/trust.jks\n"
            f"ssl.keystore.location={self.stores}/client.p12\nssl.keystore.password={PASSWORD}\n"
        )
        name, *arguments = line.split()
        target = ["--bootstrap-server", self.ports[protocol].address]
        result = run(
            KAFKA_SCRIPT, name, *target, "--command-config", properties, *arguments, check=False
        )
        return result.stdout + result.stderr


@pytest.fixture(scope="module")
def secured(stores: Path) -> Iterator[Secured]:
    logins = stores / "logins.conf"
    logins.write_text(f'KafkaServer {{ {PLAIN_MODULE} user_alice="{SECRET}"; {SCRAM_MODULE}; }};')
    client = CLIENT.replace("\\", "\\\\")
    with listening(
        ["SSL", "SASL_PLAINTEXT", "SASL_SSL"],
        f"ssl.keystore.location={stores}/node.jks",
        f"ssl.keystore.password={PASSWORD}",
        f"ssl.key.password={KEY_PASSWORD}",
        f"ssl.truststore.location={stores}/trust.p12",
        f"ssl.truststore.password={PASSWORD}",
        "listener.name.ssl.ssl.client.auth=required",
        f"sasl.enabled.mechanisms={','.join(MECHANISMS)}",
        f"connections.max.reauth.ms={LOGIN_LIFETIME * 1000}",
        AUTHORIZER,
        f"super.users=User:ANONYMOUS;User:alice;User:{client}",
    ) as (broker, ports):
        broker.start(env=os.environ | {"KAFKA_OPTS": f"-Djava.security.auth.login.config={logins}"})
        secured = Secured(broker, ports, stores)
        for mechanism in MECHANISMS[1:]:
            credential = f"{mechanism}=[iterations=8192,password={SECRET}]"
            line = f"kafka-configs --alter --user alice --add-config {credential}"
            assert "Completed" in secured.java(line, "PLAIN")
        yield secured
        assert "secret" not in broker.log() or AGAINST_ITSELF


@each_way_in
def test_confluent_kafka(secured: Secured, protocol: str, mechanism: str) -> None:
    topic, records = f"confluent-{protocol}{mechanism}", numbered(300, 10_000)
    create_topic(secured.broker, topic)
    produce(secured.broker, topic, records, *secured.librdkafka(protocol, mechanism))
    assert read_all(secured.broker, topic) == records


@only_corelog
@each_way_in
def test_kcat(secured: Secured, protocol: str, mechanism: str) -> None:
    """Debian 12's has librdkafka 2.0.2, which repeats its nonce. Kafka refuses that."""
    topic, lines = f"kcat-{protocol}{mechanism}", f"{'x' * 10_000}\n" * 300
    create_topic(secured.broker, topic)
    kcat = ["kcat", "-t", topic, *(f"-X{it}" for it in secured.librdkafka(protocol, mechanism))]
    run(*kcat, "-P", input=lines, timeout=PATIENCE)
    assert run(*kcat, "-C", "-c300", timeout=PATIENCE).stdout == lines


@each_way_in
def test_kafka_python(secured: Secured, protocol: str, mechanism: str) -> None:
    topic = f"python-{protocol}{mechanism}"
    create_topic(secured.broker, topic)
    settings = {
        "bootstrap_servers": secured.ports[protocol].address,
        "security_protocol": protocol,
        "ssl_context": context(secured.stores, "client.pem"),
        "sasl_mechanism": mechanism or None,
        "sasl_plain_username": "alice",
        "sasl_plain_password": SECRET,
    }
    with closing(KafkaProducer(**settings)) as producer:
        producer.send(topic, b"secret").get(PATIENCE)
    with closing(KafkaConsumer(auto_offset_reset="earliest", **settings)) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        assert next(consumer).value == b"secret"


@pytest.fixture(scope="module")
def franz_go(stores: Path) -> Path:
    source = Path(__file__).with_name("franz_go_login.go")
    # It is vetted here, where its imports resolve.
    run("go", "vet", source, cwd=franz_go_module())
    run("go", "build", "-o", stores / "login", source, cwd=franz_go_module())
    return stores / "login"


@each_way_in
def test_franz_go(secured: Secured, franz_go: Path, protocol: str, mechanism: str) -> None:
    address = secured.ports[protocol].address
    assert run(franz_go, address, protocol, mechanism, SECRET, secured.stores).stdout == "secret"


def test_franz_gos_own_checks_of_scram(secured: Secured) -> None:
    environment = os.environ | {
        "KGO_SEEDS": secured.broker.address,
        "KGO_TEST_SCRAM": f"alice:{SECRET}",
        "KGO_TEST_SCRAM_SEEDS": secured.ports["SASL_PLAINTEXT"].address,
    }
    command = "go test ./pkg/kgo -v -count=1 -run=^TestSCRAMAuth"
    report = run(*command.split(), cwd=franz_go_module(), env=environment).stdout
    assert report.count("--- PASS") == 2


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_client_is_told_of_a_wrong_password(secured: Secured, mechanism: str) -> None:
    errors: list[KafkaError] = []
    settings = pairs(secured.librdkafka("SASL_SSL", mechanism, "a guess"))
    producer = Producer({**settings, "error_cb": errors.append})
    eventually("the login fails", lambda: producer.poll(0) or errors)
    assert errors[0].code() == KafkaError._AUTHENTICATION
    assert "Authentication failed" in errors[0].str()


def test_kafka_configs_manages_users(secured: Secured) -> None:
    """The fixture has added alice's credentials, logged in by PLAIN."""
    described = secured.java("kafka-configs --describe --entity-type users", "SCRAM-SHA-256")
    assert all(f"{mechanism}=iterations=8192" in described for mechanism in MECHANISMS[1:])
    alter = "kafka-configs --alter --user bob"
    assert "Completed" in secured.java(f"{alter} --add-config SCRAM-SHA-256=[password=b]", "")
    assert "Completed" in secured.java(f"{alter} --delete-config SCRAM-SHA-256", "SCRAM-SHA-512")
    refused = secured.java("kafka-topics --list", "SCRAM-SHA-256", "bob", "b")
    assert "invalid credentials with SASL mechanism SCRAM-SHA-256" in refused


@pytest.mark.full
def test_clients_log_in_again_on_the_same_connection(secured: Secured) -> None:
    count = 10 * 2 * LOGIN_LIFETIME
    create_topic(secured.broker, "lasting")
    line = f"kafka-verifiable-producer --topic lasting --throughput 10 --max-messages {count}"
    printed = secured.java(line, "SCRAM-SHA-512")
    assert json.loads(printed.splitlines()[-1])["acked"] == count

    errors: list[KafkaError] = []
    settings = pairs(secured.librdkafka("SASL_SSL", "SCRAM-SHA-256"))
    producer = Producer({**settings, "error_cb": errors.append})
    for _ in range(count):
        producer.produce("lasting", b"more")
        assert producer.flush(PATIENCE) == 0
        time.sleep(0.1)
    assert errors == []
    assert len(read_all(secured.broker, "lasting")) == 2 * count
    assert "did not log in again" not in secured.broker.log()


def context(stores: Path, certificate: str, trusted: str = "root.pem") -> ssl.SSLContext:
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    made.load_verify_locations(stores / trusted)
    made.load_cert_chain(stores / certificate, stores / "client.key")
    return made


def shown_to(client: ssl.SSLContext, port: Port) -> bytes | None:
    """The broker's certificate, if it answers an ApiVersions."""
    with socket.create_connection(("127.0.0.1", port.number), PATIENCE) as plain:
        try:
            with client.wrap_socket(plain, server_hostname="127.0.0.1") as secure:
                secure.sendall(bytes.fromhex("0000000a 0012 0000 00000001 ffff"))
                return secure.getpeercert(binary_form=True) if secure.recv(4) else None
        except (ssl.SSLError, ConnectionError):
            return None


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_an_old_certificate_counts_only_if_the_authority_signed_it(
    secured: Secured, version: ssl.TLSVersion
) -> None:
    for certificate, is_served in [("client.pem", True), ("forged.pem", False)]:
        client = context(secured.stores, certificate)
        client.maximum_version = version
        assert bool(shown_to(client, secured.ports["SSL"])) == is_served


def test_kafka_configs_replaces_a_certificate(secured: Secured) -> None:
    prefix, stores = "listener.name.ssl.ssl", secured.stores
    alter = f"kafka-configs --alter --broker 0 --add-config {prefix}.keystore.location={stores}/renewed.p12"
    alter += f",{prefix}.key.password={PASSWORD},{prefix}.keystore.password="
    assert "InvalidRequestException" in secured.java(alter + "wrong", "")
    assert "Completed" in secured.java(alter + PASSWORD, "")
    renewed = ssl.PEM_cert_to_DER_cert((stores / "renewed.pem").read_text())
    client, port = context(stores, "client.pem"), secured.ports["SSL"]
    eventually("the new certificate is shown", lambda: shown_to(client, port) == renewed)


@only_corelog
@pytest.mark.parametrize(
    ("key_store", "trust_store"),
    [
        ("node.jks", "trust.jks"),
        ("node.p12", "trust.p12"),
        ("old.p12", "root.pem"),
        ("self.jks", "client.p12"),
        ("aes.pem", "trust.jks"),
        ("3des.pem", "trust.jks"),
        ("pkcs1.pem", "trust.jks"),
    ],
)
def test_a_store_is_read_as_an_images_variables_name_it(
    stores: Path, key_store: str, trust_store: str
) -> None:
    (stores / "store.txt").write_text(f"{PASSWORD}\n")
    (stores / "key.txt").write_text(f"{KEY_PASSWORD}\n")
    files = {
        "KEYSTORE_FILENAME": key_store,
        "KEYSTORE_CREDENTIALS": "store.txt",
        "KEY_CREDENTIALS": "key.txt",
        "TRUSTSTORE_FILENAME": trust_store,
        "TRUSTSTORE_CREDENTIALS": "store.txt",
    }
    variables = {f"KAFKA_SSL_{name}": str(stores / file) for name, file in files.items()}
    with listening(["SSL"], "ssl.client.auth=required") as (broker, ports):
        broker.start(env=variables)
        trusted = "self.pem" if key_store == "self.jks" else "root.pem"
        assert shown_to(context(stores, "client.pem", trusted), ports["SSL"])
        broker.stop()
        if key_store != "pkcs1.pem":
            broker.settings += ["ssl.keystore.password=hunter2", "ssl.key.password=hunter2"]
            refusal = broker.refusal(["env", *(f"{k}={v}" for k, v in variables.items())])
            assert "password" in refusal and "hunter2" not in refusal
