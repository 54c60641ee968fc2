"""Each view of the console in a browser: what it shows, its URL, the keyboard and a phone."""

import threading
from collections.abc import Iterator
from contextlib import closing

import pytest
from confluent_kafka import Consumer
from selenium.webdriver import ActionChains, Chrome, Keys

from harness.cluster import Settings
from harness.lab import Lab
from harness.rdkafka import client_settings, commit_offset
from harness.stuck import QUICK_CHECKS, begin, transactional
from harness.waiting import PATIENCE_S, wait_for
from observe.browser import click, forget_last_page, overflowing, phone, sees, texts
from observe.watched import Watched

LONG = "t" * 249
MARKUP = "<b>billing</b>&x=1#"


@pytest.fixture(scope="module")
def watched(module_lab: Lab) -> Iterator[Watched]:
    """Group `MARKUP` has a member and 7 records to go, and a transaction is open."""
    settings: Settings = {
        **QUICK_CHECKS,
        "offsets.topic.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
    }
    own: dict[int, Settings] = {node: {"log.retention.hours": 48} for node in (1, 2)}
    watched = Watched(module_lab, brokers=2, settings=settings, own_settings=own)
    cluster = watched.cluster
    watched.create("orders", "1:2", "segment.bytes=2097152")
    watched.create(LONG, "2,1")
    watched.write("orders", *"abcdefghij")
    commit_offset(cluster, MARKUP, "orders", 3)
    commit_offset(cluster, "archive", "orders", 10)
    producer = begin(transactional(cluster, "teller"), **{LONG: ["x"]})

    own_settings: Settings = {"group.id": MARKUP, "client.id": "<i>", "enable.auto.commit": "false"}
    with closing(Consumer(client_settings(cluster, own_settings))) as consumer:
        joined = threading.Event()
        consumer.subscribe(["orders"], on_assign=lambda *_: joined.set())
        wait_for("the member to join", lambda: (consumer.poll(0.05), joined.is_set())[1])
        yield watched
    producer.abort_transaction(PATIENCE_S)


GROUP = "view=group&name=%3Cb%3Ebilling%3C%2Fb%3E%26x%3D1%23"
VIEWS = {
    "": ["Healthy", "Clients connect to", "Throughput", "Leads"],
    "view=topics": ["orders", LONG, "internal"],
    f"view=topic&name={LONG}": ["Partition 1", "High watermark"],
    "view=topic&name=orders&tab=settings": ["2097152 2 MiB", "172800000 2 d", "broker's file"],
    "view=topic&name=orders&tab=groups": [MARKUP, "archive"],
    "view=topic&name=orders&tab=events": ["created topic orders"],
    "view=topic&name=absent": ["There is no such topic"],
    "view=groups": [MARKUP, "✓ stable", "○ empty"],
    GROUP: ["Lag 7", "orders-0", "<i> at 127.0.0.1"],
    f"{GROUP}&tab=members": ["<i>", "orders 0"],
    f"{GROUP}&tab=rebalances": ["<i> at 127.0.0.1 joined", "with 1 member"],
    "view=group&name=absent": ["There is no such group"],
    "view=transactions": ["teller", "→ open", LONG],
    "view=moves": ["No replica is moving"],
    "view=links": ["There are no links"],
}


@pytest.mark.parametrize("query", VIEWS, ids=lambda query: query.replace(LONG, "long"))
def test_a_view_opens_by_its_url_and_fits_a_phone(
    watched: Watched, browser: Chrome, query: str
) -> None:
    browser.get("about:blank")
    forget_last_page(browser)
    browser.get(f"{watched.cluster.urls[101]}/?{query}")
    sees(browser, "main", *VIEWS[query])
    assert overflowing(browser) == []
    with phone(browser):
        assert overflowing(browser) == []
    assert browser.get_log("browser") == []  # type: ignore[no-untyped-call]


def test_the_keyboard_reaches_a_group_and_the_url_keeps_the_filter(
    watched: Watched, browser: Chrome
) -> None:
    def press(*keys: str) -> None:
        ActionChains(browser, duration=0).send_keys(*keys).perform()

    def tab_to_a_row() -> list[str]:
        press(Keys.TAB)
        return texts(browser, "td a:focus")

    browser.get(watched.cluster.urls[1])
    press("g", "g")
    sees(browser, "#groups tbody tr:first-child", MARKUP, "7")
    press("/", "ARCH")
    sees(browser, "#groups tbody tr:only-child", "archive")
    assert browser.current_url.endswith("/?view=groups&filter=ARCH")

    wait_for("the link's turn", tab_to_a_row)
    press(Keys.ENTER)
    sees(browser, "h1", "archive")
    assert browser.title == "archive · Highwater"
    browser.back()
    sees(browser, "#groups tbody tr:only-child", "archive")
    assert browser.find_element(value="filter").get_property("value") == "ARCH"


def test_throughput_counts_what_clients_wrote(watched: Watched) -> None:
    def records() -> float:
        history = watched.view(101, "cluster")["throughput"]
        return float(sum(filter(None, history["records_in"])) * history["step_ms"] / 1000)

    # Ten records, and one in the transaction. Followers and the internal topics add nothing.
    wait_for("the writes to be sampled", records, lambda written: round(written) == 11)


def test_an_outage_is_in_the_title_and_its_words_are_explained(lab: Lab, browser: Chrome) -> None:
    watched = Watched(lab, brokers=2)
    browser.get(watched.cluster.urls[101])
    sees(browser, "#next-step", "highwater topics create orders --bootstrap-server")
    sees(browser, "#addresses", watched.cluster.nodes[1].address)
    assert browser.title == "Cluster · Highwater"

    watched.create("orders", "2")
    watched.cluster.kill(2)
    wait_for("the title", lambda: browser.title, lambda it: it.startswith("✕ 1 partition offline"))
    assert not texts(browser, "#next-step")
    for selector, word, meaning in [
        ("#brokers", "fenced", "out of service"),
        (".legend", "ISR", "keep up with it"),
        ("#partitions", "ELR", "without a loss"),
    ]:
        click(browser, f"{selector} .term", word)
        sees(browser, ":popover-open", meaning)

    click(browser, "#views a", "Topics")
    sees(browser, "#topics", "✕ offline", "unknown")
    watched.cluster.kill(101)
    wait_for("the title", lambda: browser.title == "✕ No answer · Topics · Highwater")


def test_an_http_listener_that_others_can_reach_is_a_risk(lab: Lab, browser: Chrome) -> None:
    watched = Watched(lab, brokers=1)
    assert watched.json("explain")["weaknesses"] == []
    cluster, port = watched.cluster, watched.cluster.urls[1].rsplit(":", 1)[1]
    cluster.stop(1)
    with cluster.processes[1].properties.open("a") as file:
        file.write(f"http.listener=0.0.0.0:{port}\n")
    cluster.start(1)

    risk = "The http.listener of node 1 is not on a loopback address"
    assert f"RISK: open http listener\n  {risk}" in watched.text("explain")
    browser.get(cluster.urls[101])
    sees(browser, "#risks", "open HTTP listener", risk)


@pytest.mark.slow
def test_a_decommission_shows_its_moves(lab: Lab, browser: Chrome) -> None:
    watched = Watched(lab, brokers=2)
    watched.create("orders", "2")
    watched.write("orders", *["x" * 100_000] * 100)
    watched.text("brokers", "decommission", 2, "--throttle", 100_000, "--yes")
    browser.get(f"{watched.cluster.urls[101]}/?view=moves")
    sees(browser, "#orders", "Broker 2", "decommissioning", "1 replica")
    sees(browser, "#moves", "orders-0", "2 → 1", "emptying broker 2", "%")
    with phone(browser):
        assert overflowing(browser) == []


@pytest.mark.slow
def test_a_link_shows_its_topics_and_their_lag(lab: Lab, browser: Chrome) -> None:
    source, watched = Watched(lab, brokers=1), Watched(lab, brokers=1)
    source.create("orders", "1")
    source.write("orders", "a", "b")
    watched.text("link", "create", "old", "--from", source.cluster.bootstrap)
    browser.get(f"{watched.cluster.urls[101]}/?view=links")
    sees(browser, "#links", "old", "✓ caught up", source.cluster.bootstrap, "1 following")
    sees(browser, "#linked-topics", "orders old ✓ caught up 1 just now 0")

    watched.text("link", "pause", "old")
    sees(browser, "#linked-topics", "○ paused")
    with phone(browser):
        assert overflowing(browser) == []
