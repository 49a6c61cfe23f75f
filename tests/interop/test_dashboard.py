"""What a user does in the dashboard, in Chromium, with no other tool but their own clients."""

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import pytest
from confluent_kafka import KafkaException, Producer, TopicPartition
from playwright.sync_api import Browser, Page, expect

import clients
from brokers import PATIENCE, Broker, eventually
from conftest import AUTHORIZER, listening, only_corelog, three_nodes_in_full
from dashboard import (
    chromium,
    column,
    fill,
    follow,
    photograph,
    press,
    reload_until,
    table,
    visiting,
)

pytestmark = only_corelog

GROUP = "my-first-group"
TOPIC = "first_topic"
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>\"'&amp;"


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser: Browser, broker: Broker) -> Iterator[Page]:
    with visiting(browser, broker) as page:
        yield page


def create_topic(page: Page, name: str, partitions: int) -> None:
    follow(page, "Topics", "New topic")
    fill(page, {"name": name, "partitions": partitions})
    press(page, "Create the topic")
    expect(page.get_by_role("status")).to_have_text("The topic was created.")


def config_row(page: Page, name: str) -> tuple[str, str]:
    [row] = [row for row in table(page, "configs") if row["Name"] == name]
    return row["Value"], row["Source"]


@contextmanager
def member(broker: Broker, *settings: str) -> Iterator[None]:
    """A consumer that reads the topic in the group until the end of the block."""
    defaults = [f"group.id={GROUP}", "client.id=reader", "auto.offset.reset=earliest"]
    timings = ["heartbeat.interval.ms=100", "topic.metadata.refresh.interval.ms=500"]
    stop = threading.Event()

    def consume() -> None:
        with clients.consumer(broker, *defaults, *timings, *settings) as source:
            source.subscribe([TOPIC])
            while not stop.is_set():
                source.poll(0.1)

    thread = threading.Thread(target=consume)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def read(broker: Broker, count: int) -> list[int]:
    """The offsets of the group's next records, which it then commits."""
    with clients.consumer(broker, f"group.id={GROUP}", "auto.offset.reset=earliest") as source:
        source.subscribe([TOPIC])
        return [clients.next_message(source).offset() or 0 for _ in range(count)]


@three_nodes_in_full
def test_a_topic_is_sized_created_and_reconfigured(page: Page, broker: Broker) -> None:
    follow(page, "Topics", "New topic")
    plan = page.locator("#plan")
    fill(page, {"name": "orders", "messages": "200,000", "size": "1KB", "retention.ms": "1d"})
    expect(plan).to_contain_text("1.0 GiB fills in 5.4 days")
    expect(plan).to_contain_text("longer than retention.ms (1 day)")
    photograph(page, "new-topic")
    page.get_by_role("button", name="Use segments of 100.0 MiB").click()
    expect(plan).to_contain_text(re.compile(r"Typical disk per broker\s*240.7 MiB"))
    expect(plan).to_contain_text(re.compile(r"Peak disk per broker\s*291.4 MiB"))
    expect(plan.locator(".warning")).to_have_count(0)

    for field, value, warning in [
        ("retention.bytes", "10MiB", "is above retention.bytes"),
        ("delete.retention.ms", "1h", "delete.retention.ms is not retention.ms"),
        ("replicas", "4", "more replicas than brokers"),
        ("other", "log.cleaner.dedupe.buffer.size=128MiB", "is a broker's setting"),
    ]:
        fill(page, {field: ""})
        expect(plan).not_to_contain_text(warning)
        fill(page, {field: value})
        expect(plan).to_contain_text(warning)
    fill(page, {"partitions": 3, "replicas": len(broker.nodes), "retention.bytes": "1GiB"})
    expect(plan).to_contain_text("3 × 1.0 GiB means at least 3.0 GiB on a broker")
    page.select_option("[name='cleanup.policy']", "compact,delete")
    expect(plan).to_contain_text("compact is not compression")
    press(page, "Create the topic")
    expect(page.get_by_role("alert")).to_contain_text("INVALID_CONFIG")
    photograph(page, "new-topic-refused")
    fill(page, {"other": ""})
    press(page, "Create the topic")

    assert [len(it.split(",")) for it in column(page, "partitions", "In sync")] == [
        len(broker.nodes)
    ] * 3
    with pytest.raises(KafkaException, match="INVALID_RECORD"):
        clients.produce(broker, "orders", [(None, b"without a key")])
    clients.produce(broker, "orders", [(b"key", b"1")])
    reload_until(page, "partitions", "Size", ["72 B", "0 B", "0 B"])
    photograph(page, "topic")

    follow(page, "Configs")
    assert config_row(page, "segment.bytes") == ("104857600 (100.0 MiB)", "topic")
    assert config_row(page, "retention.ms") == ("86400000 (1d)", "topic")
    photograph(page, "configs")
    follow(page, "Change segment.bytes")
    fill(page, {"value": "1000"})
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("1048576")
    photograph(page, "config")
    fill(page, {"value": "1MiB"})
    press(page, "Save")
    follow(page, "Change retention.ms")
    press(page, "Unset")
    assert config_row(page, "segment.bytes") == ("1048576 (1.0 MiB)", "topic")
    assert config_row(page, "retention.ms") == ("604800000 (7d)", "default")

    follow(page, "Cluster", "Configs")
    page.keyboard.press("/")
    page.keyboard.type("log.retention.ms")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    follow(page, "Change log.retention.ms")
    fill(page, {"value": "2d"})
    page.get_by_label("For every broker").check()
    press(page, "Save")
    follow(page, "Topics", "orders", "Configs")
    assert config_row(page, "retention.ms") == ("172800000 (2d)", "every broker")

    follow(page, "Partitions")
    page.get_by_text("Delete this topic").click()
    fill(page, {"name": "orders"})
    press(page, "Delete")
    assert table(page, "topics") == []


@three_nodes_in_full
def test_a_group_is_watched_and_reset(page: Page, broker: Broker) -> None:
    create_topic(page, TOPIC, 5)
    clients.produce(broker, TOPIC, clients.numbered(20))
    assert read(broker, 15) == list(range(15))
    follow(page, "Groups")
    assert table(page, "groups") == [
        {"Group": GROUP, "State": "Empty", "Topics": TOPIC, "Members": "0", "Lag": "5"}
    ]
    follow(page, GROUP)
    [row] = table(page, "offsets")
    assert (row["Offset"], row["Log end"], row["Lag"]) == ("15", "20", "5")

    follow(page, "Reset offsets")
    press(page, "Preview")
    with member(broker):
        other = page.context.new_page()
        other.goto(f"/group?id={GROUP}")
        reload_until(other, "members", "Partitions", ["5"])
        press(page, "Apply these offsets")
        expect(page.get_by_role("alert")).to_contain_text("it has members")
        other.close()

        follow(page, "Groups", GROUP)
        [reader] = table(page, "members")
        assert (reader["Client id"], reader["Host"]) == ("reader", "/127.0.0.1")
        assert column(page, "offsets", "Consumer id") == [reader["Consumer id"]] * 5
        with ExitStack() as others:
            for shares in ["221", "11111", "1111100"]:
                others.enter_context(member(broker))
                others.enter_context(member(broker))
                reload_until(page, "members", "Partitions", list(shares))
            follow(page, TOPIC)
            page.get_by_text("Add partitions").click()
            press(page, "Add")
            follow(page, "Groups", GROUP)
            reload_until(page, "members", "Partitions", list("1111110"))
            assert len(set(column(page, "offsets", "Consumer id"))) == 6
            photograph(page, "group")
        follow(page, "Reset offsets")
        press(page, "Preview")
        expect(page.get_by_role("button", name="Apply")).to_be_disabled()

    fill(page, {"topics": f"{TOPIC}:0"})
    expect(page.locator("#changes")).to_have_count(0)
    press(page, "Preview")
    assert column(page, "changes", "Effect") == ["reads 20 again"]
    photograph(page, "reset")
    press(page, "Apply these offsets")
    assert column(page, "offsets", "Lag") == ["20"]
    assert read(broker, 20) == list(range(20))

    # What is applied is what was previewed, though the log has grown since.
    follow(page, "Reset offsets")
    page.select_option("[name=to]", "latest")
    press(page, "Preview")
    clients.produce(broker, TOPIC, clients.numbered(3))
    press(page, "Apply these offsets")
    assert column(page, "offsets", "Lag") == ["3"]


def test_messages_are_paged_and_sought(page: Page, broker: Broker) -> None:
    clients.create_topic(broker, TOPIC, 2, "retention.ms=-1")
    producer = Producer(clients.config(broker, ["compression.type=zstd"]))
    for number in range(240):
        value = b'{"order": %d, "item": "apple"}' % number
        producer.produce(TOPIC, value, f"{number}", number % 2, timestamp=1000 * (number + 1))
    assert producer.flush(PATIENCE) == 0

    def shown() -> list[int]:
        return [int(key) for key in column(page, "messages", "Key")]

    follow(page, "Topics", TOPIC, "Messages")
    assert shown() == list(range(239, 189, -1))
    fill(page, {"partition": 0})
    press(page, "Read")
    follow(page, "Older", "Older")
    assert shown() == list(range(38, -1, -2))
    expect(page.get_by_role("link", name="Older")).to_have_count(0)
    page.select_option("[name=from]", "time")
    fill(page, {"at": "1970-01-01 00:01:41"})
    press(page, "Read")
    assert shown() == list(range(100, 200, 2))
    follow(page, "Newer")
    assert shown() == list(range(200, 240, 2))
    page.select_option("[name=from]", "oldest")
    fill(page, {"partition": ""})
    press(page, "Read")
    assert shown() == list(range(50))


def test_whatever_users_wrote_is_shown_as_text(page: Page, broker: Broker) -> None:
    clients.create_topic(broker, TOPIC)
    producer = Producer(clients.config(broker))
    producer.produce(TOPIC, MARKUP, MARKUP, headers=[(MARKUP, MARKUP), ("none", None)])
    producer.produce(TOPIC, b"\xff\x00<b>", "a\n\x1b[2J\u202ez")
    producer.produce(TOPIC, "ä" * 100_000, "")
    assert producer.flush(PATIENCE) == 0
    follow(page, "Topics", TOPIC, "Messages")
    long, binary, markup = table(page, "messages")
    assert (markup["Key"], markup["Value"]) == (MARKUP, MARKUP)
    assert markup["Headers"] == f"{MARKUP}: {MARKUP}\nnone: null"
    assert (binary["Key"], binary["Value"]) == (r"a\n\u{1b}[2J\u{202e}z", "hex ff003c623e")
    assert (long["Key"], long["Value"]) == ("empty", "ä" * 120 + " … 195.3 KiB in all")
    photograph(page, "messages")
    follow(page, "2")
    expect(page.locator("dd").last).to_have_text("ä" * 100_000)

    ids = {it: it for it in ["..", "a/b", "?x=1&id=2#%41+", MARKUP]}
    ids |= {"line\nbreak\r": r"line\nbreak\r", "<" * 30_000: "<" * 256 + "…"}
    for id, shown in ids.items():
        with clients.consumer(broker, f"group.id={id}") as source:
            source.commit(offsets=[TopicPartition(TOPIC, 0, 2)], asynchronous=False)
        follow(page, "Groups")
        with page.expect_navigation():
            page.locator("#groups tbody tr a").first.click()
        expect(page.locator("h1")).to_have_text(shown)
        follow(page, "Reset offsets")
        press(page, "Preview")
        press(page, "Apply these offsets")
        assert column(page, "offsets", "Offset") == ["0"]
        page.get_by_text("Delete this group").click()
        press(page, "Delete")
        assert table(page, "groups") == []

    with member(broker, f"client.id={MARKUP}"):
        reload_until(page, "groups", "State", ["Stable"])
        follow(page, GROUP)
        assert column(page, "members", "Client id") == [MARKUP]
    follow(page, "Topics", "New topic")
    fill(page, {"name": MARKUP, "other": f"</textarea>{MARKUP}".replace("=", " ")})
    expect(page.locator("#plan")).to_contain_text("<script>")
    press(page, "Create the topic")
    expect(page.locator("[name=name]")).to_have_value(MARKUP)
    expect(page.locator("main img, main script")).to_have_count(0)


def test_the_plots_follow_the_load_and_a_hidden_page_asks_for_nothing(
    page: Page, broker: Broker
) -> None:
    clients.create_topic(broker, TOPIC, 4)
    records, latency = (page.locator(".plot", has_text=it) for it in ["Records", "Produce latency"])
    producer = Producer(clients.config(broker))

    def shows_traffic() -> bool:
        producer.produce(TOPIC, b"value")
        producer.flush(PATIENCE)
        is_flowing = re.search(r"in [1-9]", records.inner_text())
        return bool(is_flowing and re.search(r"p99 [\d.]+ .?s", latency.inner_text()))

    eventually("the plots show the producer", shows_traffic)
    assert column(page, "shards", "Leaders") == ["2", "2"]
    photograph(page, "cluster")

    page.clock.install()
    page.reload()
    polls: list[object] = []
    page.on("request", lambda request: polls.append(request))
    page.evaluate("Object.defineProperty(document, 'hidden', { value: true, configurable: true })")
    page.evaluate("fetch('/healthz')")
    polls.clear()
    page.clock.run_for(60_000)
    page.evaluate("fetch('/healthz')")
    assert len(polls) == 1
    clients.create_topic(broker, "another")
    page.evaluate("delete document.hidden; document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator(".figures")).to_contain_text(re.compile(r"Topics\s*2"))

    broker.stop()
    expect(page.get_by_role("status")).to_contain_text("The broker does not answer")


def test_a_user_logs_in_by_keyboard_and_out_again(browser: Browser) -> None:
    users = "corelog.scram.users=SCRAM-SHA-256=[name=alice,password=secret]"
    settings = [AUTHORIZER, users, "sasl.enabled.mechanisms=SCRAM-SHA-256"]
    with listening(["SASL_PLAINTEXT"], *settings, "super.users=User:ANONYMOUS") as (broker, _):
        broker.start()
        clients.create_topic(broker, TOPIC)
        with visiting(browser, broker) as page:
            page.goto(f"/topic?topic={TOPIC}")
            expect(page.get_by_label("User")).to_be_focused()
            page.keyboard.type("alice")
            page.keyboard.press("Tab")
            page.keyboard.type("wrong\n")
            expect(page.get_by_role("alert")).to_contain_text("the password is wrong")
            photograph(page, "login")
            expect(page.get_by_label("Password")).to_be_focused()
            page.keyboard.type("secret\n")
            expect(page.get_by_role("alert")).to_contain_text("TOPIC_AUTHORIZATION_FAILED")
            follow(page, "Cluster")
            expect(page.get_by_role("alert")).to_contain_text("Describe on the cluster")
            photograph(page, "denied")
            press(page, "Log out")
            page.goto("/topics")
            expect(page.get_by_label("Password")).to_be_visible()
