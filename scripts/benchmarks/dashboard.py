"""How long the dashboard's pages take in a large cluster, and what an open one costs."""

import json
import time
from http.client import HTTPConnection
from urllib.parse import urlencode

from . import admin
from .brokers import BenchError, Corelog
from .lifecycle import SETTLING_SECONDS, write_everywhere
from .rig import Rig, summary

WIDE_PARTITIONS = 5000
SMALL_TOPICS, SMALL_PARTITIONS = 500, 10
GROUPS = 1000
# As the first page polls.
POLL_SECONDS = 2
CLUSTER_POLL_SECONDS = 15
# Enough to fill the plots, which then cost the most to draw.
FILLING_POLLS = 150
MEASURED_SECONDS = 30

PAGES = [
    "/",
    "/topics",
    "/topic?topic=wide",
    "/topic/messages?topic=wide",
    "/topic/messages?topic=wide&from=oldest",
    "/groups",
    "/group?id=wide",
    "/configs?broker=1",
]


def ask(broker: Corelog, path: str, **fields: str) -> float:
    """Gets a page or sends a form, and returns the milliseconds that it took."""
    started, connection = time.monotonic(), HTTPConnection(broker.http)
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    connection.request("POST" if fields else "GET", path, urlencode(fields), form)
    response = connection.getresponse()
    response.read()
    if response.status >= 400:
        raise BenchError(f"{path} answered {response.status}")
    return 1000 * (time.monotonic() - started)


def commit(broker: Corelog, group: str, topic: str, partitions: int) -> None:
    offsets = {topic: [[partition, 0] for partition in range(partitions)]}
    ask(broker, f"/group/reset/apply?id={group}", offsets=json.dumps(offsets))


def fill(rig: Rig, broker: Corelog) -> None:
    admin.create_topic(broker, "wide", WIDE_PARTITIONS)
    write_everywhere(rig, broker, "wide", WIDE_PARTITIONS)
    commit(broker, "wide", "wide", WIDE_PARTITIONS)
    for number in range(SMALL_TOPICS):
        admin.create_topic(broker, f"small-{number}", SMALL_PARTITIONS)
    for number in range(1, GROUPS):
        commit(broker, f"group-{number}", f"small-{number % SMALL_TOPICS}", SMALL_PARTITIONS)


def percent_while_polled(broker: Corelog) -> float:
    before = broker.cpu_seconds()
    for second in range(MEASURED_SECONDS):
        for path, pause in [("/live", POLL_SECONDS), ("/live/cluster", CLUSTER_POLL_SECONDS)]:
            if second % pause == 0:
                ask(broker, path)
        time.sleep(1)
    return 100 * (broker.cpu_seconds() - before) / MEASURED_SECONDS


def run(rig: Rig) -> None:
    """All of the broker's threads share one core, so their CPU is what a full load would lose."""
    repeats = range(rig.options.repeats)
    with rig.corelog("node.id=1") as broker:
        broker.start()
        fill(rig, broker)
        rig.load("run", "steady", "--topic=small-0", f"--broker={broker.address}")
        time.sleep(SETTLING_SECONDS)
        broker.wait_until_idle()
        rows = [[f"`{page}`, ms", summary([ask(broker, page) for _ in repeats])] for page in PAGES]
        previews = [ask(broker, "/group/reset?id=wide", to="latest") for _ in repeats]
        rows.append(["the preview of a reset, ms", summary(previews)])

        for _ in range(FILLING_POLLS):
            ask(broker, "/live")
            time.sleep(POLL_SECONDS / 2)
        closed = [100 * broker.cores_used(MEASURED_SECONDS / 3) for _ in repeats]
        polled = [percent_while_polled(broker) for _ in repeats]
        rows.append(["% of a core with the dashboard closed", summary(closed)])
        rows.append(["% of a core with it open", summary(polled)])
    partitions = WIDE_PARTITIONS + SMALL_TOPICS * SMALL_PARTITIONS
    rig.publish_table("dashboard", [f"{partitions:,} partitions, {GROUPS:,} groups", ""], rows)
