"""Runs tests/differential, which compares corelog's answers with Apache Kafka's."""

import os

from brokers import REPOSITORY, Broker
from programs import run


def test_corelog_answers_as_kafka_does(kafka: Broker, secured_kafka: Broker) -> None:
    references = {"REFERENCE_KAFKA": kafka.address, "SECURED_KAFKA": secured_kafka.address}
    environment = os.environ | references
    if "CORELOG_BINARY" in environment:
        environment["CORELOG_BINARY"] = str(REPOSITORY / environment["CORELOG_BINARY"])
    # The cases mostly wait for one broker or the other, so more run at once than there are cores.
    command = "cargo test --workspace --test differential -- --ignored --test-threads 6"
    cases = run(*command.split(), cwd=REPOSITORY, env=environment, check=False)
    # A failure is told first, and the broker's long log after it.
    failures = cases.stdout.partition("\nfailures:\n")[2]
    assert cases.returncode == 0, failures[:20_000] or cases.stderr
