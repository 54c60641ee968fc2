"""Users' text breaks no line, drives no terminal and pads no table."""

import json
import re

from selenium.webdriver import Chrome

from harness import web
from harness.cluster import Settings
from harness.lab import Lab
from harness.rdkafka import commit_offset
from observe.browser import sees, texts
from observe.watched import Watched

DISRUPTIVE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")
LONG = "g" * 30_000
GROUPS = ["plain", "a b", "a\rb", "a\nb", "a\x1bb", "a\x9bb", "a\u202eb", LONG + "1", LONG + "2"]


def test_names_are_shown_short_harmless_and_distinct(lab: Lab, browser: Chrome) -> None:
    settings: Settings = {
        "offsets.topic.num.partitions": 1,
        "broker.rack": r"left\u202e" + "r" * 200,
    }
    watched = Watched(lab, brokers=1, settings=settings)
    watched.create("orders", "1")
    for group in GROUPS:
        commit_offset(watched.cluster, group, "orders", 0)

    table = watched.text("groups")
    assert not DISRUPTIVE.search(table)
    assert len(table) < 2000
    assert len(set(table.splitlines()[1:])) == len(GROUPS)

    exact = watched.text("groups", "--json")
    assert not DISRUPTIVE.search(exact)
    assert {each["group"] for each in json.loads(exact)["groups"]} == set(GROUPS)

    url = watched.cluster.urls[1]
    scrape = web.request(url, "/metrics")[1]
    assert not DISRUPTIVE.search(scrape)
    series = [line for line in scrape.splitlines() if line.startswith("highwater_consumer_lag")]
    assert len(set(series)) == len(GROUPS)
    assert max(map(len, series)) < 200
    assert web.Metrics(url).get("consumer_lag_records", group="a b") == 0

    browser.get(url)
    sees(browser, "#brokers", r"rack left\u202e")
    assert "r" * 70 not in texts(browser, "#brokers")[0]

    names = [row["name"] for row in watched.view(1, "groups")["groups"]["rows"]]
    assert len(set(names)) == len(GROUPS)
    assert not DISRUPTIVE.search("".join(names))
    for name in names:
        assert watched.view(1, "group", name=name)["summary"]["name"] == name
