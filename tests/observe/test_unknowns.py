"""Nothing that is unknown is shown as known, and nothing that is well as a fault."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

from selenium.webdriver import Chrome

from harness import web
from harness.lab import Lab
from harness.rdkafka import Writer, commit_offset
from harness.waiting import wait_for
from observe.browser import sees, texts
from observe.watched import Watched


def test_a_stale_replica_does_not_speak_for_its_partition(lab: Lab, browser: Chrome) -> None:
    watched = Watched(lab)
    cluster = watched.cluster
    watched.create("ledger", "1:2:3")
    watched.write("ledger", "a", "b", "c", "d")
    cluster.stop(2)
    watched.write("ledger", "acknowledged")
    cluster.kill(3, 1)
    cluster.start(2)

    partition = watched.partition("ledger", "offline")
    assert partition["high_watermark"] is None
    ends = [(each["end_offset"], each["lag"]) for each in partition["replicas"]]
    assert ends == [(None, None), (4, None), (None, None)]
    loss = "lose for good every acknowledged record that is only on broker 1 or 3"
    assert loss in watched.text("explain")
    browser.get(cluster.urls[2])
    sees(browser, "#partitions", "High watermark unknown", "4 (lag unknown)", loss)
    assert not texts(browser, "#partitions .invisible, #partitions .committed")


def test_without_a_quorum_each_verdict_says_what_works(lab: Lab, browser: Chrome) -> None:
    watched = Watched(lab)
    cluster = watched.cluster
    for topic, replicas in {"led": "3:1", "followed": "1:3", "spared": "1:2"}.items():
        watched.create(topic, replicas)
    cluster.kill(101)
    cluster.kill(3)

    report = watched.json("explain")
    statuses = {each["topic"]: each["status"] for each in report["partitions"]}
    assert statuses == {"led": "offline", "followed": "stalled", "spared": "healthy"}
    assert "nothing can be written or read" in watched.partition("led")["verdict"][0]
    assert (
        "1 partition can be neither read nor written. "
        "1 partition can be read, but not written with acks=all. "
        "1 partition can still be read and written."
    ) in watched.text("health", code=1)
    watched.write("spared", "accepted")

    cluster.launch(3)
    wait_for("its page", cluster.nodes[3].log, lambda log: log.count(cluster.urls[3]) == 2)
    browser.get(cluster.urls[3])
    sees(browser, "#stale", "the state of the cluster is unknown")
    sees(browser, "#partitions", "Unknown")
    assert "last known" not in texts(browser, "body")[0]


def test_records_on_their_way_are_not_called_invisible(lab: Lab) -> None:
    watched = Watched(lab)
    watched.create("busy", "1:2:3")
    writer, is_done = Writer(watched.cluster, "busy", {"linger.ms": 0}), threading.Event()

    def write() -> None:
        while not is_done.is_set():
            writer.send(["x"])
            writer.assert_all_written()

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            wait_for("a write", lambda: len(writer.acknowledged))
            seen = [watched.partition("busy") for _ in range(30)]
        finally:
            is_done.set()
        writing.result()
    assert seen[0]["high_watermark"] < seen[-1]["high_watermark"]
    assert {each["invisible_records"] for each in seen} == {0}


def test_a_lag_is_no_sum_of_only_the_parts_that_are_known(lab: Lab) -> None:
    settings = {"offsets.topic.num.partitions": 1, "min.insync.replicas": 1}
    watched = Watched(lab, settings=settings)
    cluster = watched.cluster
    watched.create("orders", "1:2:3")
    watched.create("halves", "2,3")
    watched.write("orders", "a")
    commit_offset(cluster, "billing", "halves", 0, partition=0)
    commit_offset(cluster, "billing", "halves", 0, partition=1)

    def consumer_lags() -> set[float | None]:
        scrapes = (web.Metrics(cluster.urls[broker]) for broker in cluster.live_brokers)
        return {each.get("consumer_lag_records", topic="halves") for each in scrapes} - {None}

    assert consumer_lags() == {0}
    cluster.stop(3)
    cluster.stop(1)
    wait_for(
        "the group's new coordinator",
        lambda: watched.command.run("groups").stdout,
        lambda listed: b"billing" in listed,
    )
    leader, follower = web.Metrics(cluster.urls[2]), {"topic": "orders", "follower": "3"}
    assert math.isnan(leader.get("follower_lag_records", **follower) or 0)
    assert leader.get("follower_unseen_partitions", **follower) == 1
    assert consumer_lags() == set()
