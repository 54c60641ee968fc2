"""The console of a large cluster, with a hundred tabs open."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from selenium.webdriver import Chrome

from harness import web
from harness.lab import Lab
from harness.link import Link
from harness.rdkafka import commit_offset
from observe.browser import click, sees, texts
from observe.watched import Watched

pytestmark = pytest.mark.slow

TABS = 100
WATCHING_S = 10
PLACES = [
    "cluster.json",
    "topics.json",
    "groups.json",
    "topic.json?name=hay0",
    "group.json?name=g7",
]


@pytest.fixture(scope="module")
def large(module_lab: Lab) -> Watched:
    """10,000 partitions and 1,000 groups, of which g0 is farthest behind."""
    settings = {"default.replication.factor": 1, "offsets.topic.num.partitions": 1}
    watched = Watched(module_lab, brokers=1, settings=settings)
    for topic in range(10):
        watched.text("topics", "create", f"hay{topic}", "--partitions", 1000)
    watched.command.succeeds("produce", "hay0", "--partition", 0, stdin=b"x\n" * 1000)
    commit_offset(watched.cluster, "g0", "hay0", 0)
    with closing(Link(watched.cluster.nodes[1].address, "groups")) as link:
        for number in range(1, 1000):
            offsets = [{"partition_index": each, "committed_offset": number} for each in range(10)]
            topics = [{"name": "hay0", "partitions": offsets}]
            answer = link.ask("OffsetCommit", 8, group_id=f"g{number}", topics=topics)
            assert answer["topics"][0]["partitions"][0]["error_code"] == 0
    return watched


def test_each_view_is_one_screenful(large: Watched, browser: Chrome) -> None:
    url = large.cluster.urls[101]
    for place in PLACES:
        status, text = web.request(url, f"/console/{place}")
        assert (status, len(text) < 64 << 10) == (200, True), place

    browser.get(f"{url}/?view=groups")
    sees(browser, "#statuses", "all 1,000")
    rows = texts(browser, "#groups tbody tr")
    assert (len(rows), rows[0].split()[0], rows[0].split()[-1]) == (50, "g0", "1,000")
    click(browser, "#groups a", "hay0")
    sees(browser, "#position", "1 of 20")


def test_a_hundred_tabs_cost_a_broker_no_more_than_one_of_each_view(large: Watched) -> None:
    def broker_cpu_s() -> float:
        text = web.request(large.cluster.urls[1], "/metrics")[1]
        return float(text.split("\nprocess_cpu_seconds_total ")[1].split()[0])

    def keep_open(tab: int, until: float) -> None:
        name, _, query = PLACES[tab % len(PLACES)].partition(".json")
        asked = dict(pair.split("=") for pair in query[1:].split("&") if pair)
        while time.monotonic() < until:
            time.sleep(large.view(101, name, **asked)["head"]["poll_ms"] / 1000)

    def cost_of(tabs: int) -> float:
        """In CPU seconds of the broker for each second."""
        before, started = broker_cpu_s(), time.monotonic()
        with ThreadPoolExecutor(tabs) as pool:
            list(pool.map(keep_open, range(tabs), [started + WATCHING_S] * tabs))
        return (broker_cpu_s() - before) / (time.monotonic() - started)

    few, many = cost_of(len(PLACES)), cost_of(TABS)
    print(f"a broker's CPU: {few:.1%} for {len(PLACES)} tabs, {many:.1%} for {TABS}")
    # Were nothing shared, it would be twenty times as much.
    assert many < 3 * few
