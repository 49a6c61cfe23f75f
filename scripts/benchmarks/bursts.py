"""What a burst of other work does to the produce latency of `steady`.

The burst comes from a second process that yields its CPU, so that the generator's own delay is
not taken for the broker's.
"""

import statistics
from collections import defaultdict

from .brokers import BenchError, Broker, in_turn
from .rig import Rig, figures_of

USER, PASSWORD = "bench", "bench-password"
FIRST_USER = f"corelog.scram.users=SCRAM-SHA-512=[name={USER},password={PASSWORD}]"


def steady_p99s(rig: Rig, broker: Broker, warm_up: float) -> list[float]:
    """Without a pid the runs follow each other at once."""
    rig.load(
        "run",
        "steady",
        f"--broker={broker.address},name={broker.name},keep-topics=true",
        f"--duration={rig.seconds}s",
        f"--warm-up={warm_up}s",
        f"--repeats={rig.options.repeats}",
        *rig.report_options("bursts"),
    )
    return rig.last_figures("bursts", "produce_p99_ms")


def compared(alone: list[float], meanwhile: list[float]) -> dict[str, list[float]]:
    return {
        "produce p99 ms, alone": alone,
        "produce p99 ms, meanwhile": meanwhile,
        "ratio": [statistics.median(meanwhile) / statistics.median(alone)],
    }


def big_group(rig: Rig) -> None:
    """A thousand members leave and join again once in each run of `steady`."""
    runs: dict[str, dict[str, list[float]]] = defaultdict(dict)
    with rig.brokers() as brokers:
        for broker in in_turn(brokers):
            broker.fill_page_cache()
            alone = steady_p99s(rig, broker, rig.seconds)
            joins = [
                f"--broker={broker.address},name={broker.name},keep-topics=true",
                f"--duration={rig.seconds}s",
                f"--warm-up={rig.seconds}s",
                f"--repeats={rig.options.repeats}",
                *rig.report_options("big-group"),
            ]
            with rig.start_load("run", "big-group", *joins, yielding=True) as group:
                meanwhile = steady_p99s(rig, broker, rig.seconds / 2)
            if group.returncode:
                raise BenchError(f"the group failed on {broker.name}")
            settling = {"ms to settle": rig.last_figures("big-group", "settling_ms")}
            for title, figures in (settling | compared(alone, meanwhile)).items():
                runs[title][broker.name] = figures
    rig.publish_runs("big-group", runs)


def logins(rig: Rig) -> None:
    """Clients log in by TLS and SCRAM, as fast as they can, throughout the runs."""
    with rig.corelog("sasl.enabled.mechanisms=SCRAM-SHA-512", FIRST_USER) as corelog:
        rig.add_tls(corelog, "SASL_SSL")
        corelog.start()
        alone = steady_p99s(rig, corelog, rig.seconds)
        seconds = rig.seconds * (rig.options.repeats + 1)
        arguments = [corelog.listeners["SASL_SSL"], seconds, rig.certificate, USER, PASSWORD]
        with rig.start_client("logins", *arguments, yielding=True) as clients:
            meanwhile = steady_p99s(rig, corelog, rig.seconds)
            rates = {title: [rate] for title, rate in figures_of(clients).items()}
    runs = rates | compared(alone, meanwhile)
    rig.publish_runs("logins", {title: {"corelog": runs[title]} for title in runs})
