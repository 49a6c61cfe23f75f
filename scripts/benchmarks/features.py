"""What transactions, TLS and ACLs cost."""

import os
from contextlib import ExitStack

from . import admin, workloads
from .brokers import Broker
from .rig import Figures, Rig, figures_of

PARTITIONS = 16
ACLS = 1000


def seconds_of(rig: Rig, number: int) -> float:
    """The run that is thrown away is longer: Kafka compiles these paths in it."""
    return rig.seconds * (1 if number else 3)


def transactions(rig: Rig) -> None:
    def measure(broker: Broker, number: int) -> Figures:
        if not number:
            admin.create_topic(broker, "transactions", PARTITIONS)
        figures = {}
        for producers in [64, 1]:
            arguments = [broker.address, seconds_of(rig, number), broker.defers, producers]
            for title, figure in figures_of(rig.start_client("transactions", *arguments)).items():
                figures[f"{producers} at once: {title}"] = figure
        return figures

    with rig.brokers() as brokers:
        rig.alternate("transactions", brokers, measure)
    for workload in workloads.TRANSACTIONS:
        for version in [2, 1]:
            flow = f"--transaction.version={version}"
            workloads.compare(rig, workload, f"transactions-version-{version}", options=[flow])


def tls(rig: Rig) -> None:
    def measure(broker: Broker, number: int) -> Figures:
        topic = f"tls{number}"
        admin.create_topic(broker, topic, PARTITIONS)
        arguments = [broker.listeners["SSL"], rig.seconds, broker.defers, rig.certificate, topic]
        figures = figures_of(rig.start_client("tls", *arguments))
        admin.delete_topic(broker, topic)
        broker.wait_until_idle()
        os.sync()
        return figures

    with rig.brokers(tls=True) as brokers:
        rig.alternate("tls", brokers, measure)


def acls(rig: Rig) -> None:
    """corelog with an authorizer against corelog without, where requests are smallest."""
    authorizer = [
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        # It leaves the cluster's operations open. The load's topics are covered by ACLs.
        "allow.everyone.if.no.acl.found=true",
    ]
    with ExitStack() as stack:
        guarded = stack.enter_context(rig.corelog(*authorizer, name="guarded"))
        plain = stack.enter_context(rig.corelog())
        guarded.start()
        plain.start()
        admin.allow(guarded, "User:ANONYMOUS", admin.PREFIXED, "loadgen-")
        for number in range(1, ACLS):
            pattern = [admin.LITERAL, admin.PREFIXED][number % 2]
            topic = "loadgen-" if number % 10 == 1 else f"loadgen-{number:x}"
            admin.allow(guarded, f"User:{number}", pattern, topic)
        rig.load(
            "compare",
            "chatty",
            "--consumers=1",
            guarded.option(f"name={ACLS} ACLs"),
            plain.option("name=no authorizer"),
            f"--duration={rig.seconds}s",
            f"--warm-up={rig.seconds}s",
            f"--repeats={rig.options.repeats}",
            "--whole-machine",
            "--pause-others",
            *rig.report_options("acls"),
            *rig.options.load_options,
        )
