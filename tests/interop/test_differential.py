"""Runs tests/differential, which compares corelog's answers with Apache Kafka's."""

from brokers import Broker
from programs import cargo_test


def test_corelog_answers_as_kafka_does(kafka: Broker, secured_kafka: Broker) -> None:
    references = {"REFERENCE_KAFKA": kafka.address, "SECURED_KAFKA": secured_kafka.address}
    # The cases mostly wait for one broker or the other, so more run at once than there are cores.
    cases = cargo_test("--test differential -- --ignored --test-threads 6", **references)
    # A failure is told first, and the broker's long log after it.
    failures = cases.stdout.partition("\nfailures:\n")[2]
    assert cases.returncode == 0, failures[:20_000] or cases.stderr
