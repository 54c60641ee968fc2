"""Promotions between two Highwater clusters, with and without the source."""

import threading

import pytest

from harness.batches import YESTERDAY_MS, Producer, batch, record
from harness.cluster import Cluster
from harness.command import Highwater
from harness.effects import ask, numbered, write
from harness.lab import Lab
from harness.linking import ClusterLink, new_topic, records, values
from harness.processes import ProcessCluster
from harness.rdkafka import Member, Writer, commit_offset, committed_offset
from harness.state import wait_for_full_isr, wait_for_live_leaders
from harness.stuck import begin, transactional
from harness.transactions import await_none_open
from harness.waiting import PATIENCE_S, wait_for
from link.clusters import start

pytestmark = pytest.mark.only_on("highwater")


def new_producer_id(cluster: Cluster) -> int:
    request = {"transactional_id": None, "transaction_timeout_ms": 1000}
    return int(ask(cluster, 1, "InitProducerId", 1, request)["producer_id"])


def send(cluster: Cluster, value: str, producer_id: int, sequence: int, time_ms: int) -> int:
    data = batch(
        [record(value=value.encode())], time_ms=time_ms, producer=Producer(producer_id, 0, sequence)
    )
    topic = {"name": "moved", "partition_data": [{"index": 0, "records": data}]}
    request = {"transactional_id": None, "acks": -1, "timeout_ms": 30_000, "topic_data": [topic]}
    (answer,) = ask(cluster, 1, "Produce", 9, request)["responses"][0]["partition_responses"]
    assert answer["error_code"] == 0, answer
    return int(answer["base_offset"])


def test_it_refuses_a_busy_source_and_waits_for_an_open_transaction(
    source: ProcessCluster, target: ProcessCluster, link: ClusterLink
) -> None:
    for name in ("busy", "open"):
        new_topic(source, name)
    link.create(source, "--topics", "busy|open")
    writer, done = Writer(source, "busy"), threading.Event()
    writer.send(["first"])
    writer.assert_all_written()

    def keep_writing() -> None:
        while not done.wait(0.05):
            writer.send(["more"])

    thread = threading.Thread(target=keep_writing)
    thread.start()
    try:
        assert "still being written to: busy-0" in link.refusal("promote", "--yes")
    finally:
        done.set()
        thread.join()
    writer.assert_all_written()
    link.await_copied("busy", len(writer.acknowledged))

    producer = begin(transactional(source, "slow"), open=["decided late"])
    assert "transaction is open" in link.refusal("promote", "--yes", "--timeout", 0)
    producer.commit_transaction(PATIENCE_S)
    await_none_open(source, "open")
    commit_offset(source, "at-the-last-moment", "open", 1)
    outcome = link.promote()

    assert (outcome["promoted"], outcome["warnings"]) == (["busy", "open"], [])
    assert committed_offset(target, "at-the-last-moment", "open") == 1
    assert records(target, "busy") == records(source, "busy")
    write(source, "open", ["theirs"])
    write(target, "open", ["ours"])
    assert values(target, "open") == ["decided late", "ours"]


def test_producers_of_both_clusters_neither_repeat_nor_collide(
    source: ProcessCluster, target: ProcessCluster, link: ClusterLink
) -> None:
    new_topic(source, "moved")
    mover, namesake = new_producer_id(source), new_producer_id(source)
    for sequence in range(2):
        send(source, f"mover {sequence}", mover, sequence, YESTERDAY_MS)
        send(source, f"namesake {sequence}", namesake, sequence, YESTERDAY_MS)
    link.create(source, "--topics", "moved").promote()

    # Its last answer was lost, and it has moved over without a restart.
    assert send(target, "mover 1", mover, 1, YESTERDAY_MS) == 2
    assert send(target, "mover 2", mover, 2, YESTERDAY_MS) == 4
    # As one that got the same id here before there was a link.
    for sequence in range(2):
        assert send(target, "ours", namesake, sequence, YESTERDAY_MS + 1) == 5 + sequence
    assert new_producer_id(target) > 2**32 > new_producer_id(source)


def test_a_standby_outlasts_its_own_failover_and_takes_over_by_force(
    lab: Lab, highwater: Highwater
) -> None:
    primary, standby = start(lab), start(lab, {"min.insync.replicas": 2}, brokers=3)
    new_topic(primary, "orders")
    write(primary, "orders", numbered(100))
    link = ClusterLink(highwater, standby, "primary").create(primary)
    link.await_copied("orders", 100)
    (state,) = wait_for_full_isr(standby, "orders")
    assert state.leader is not None
    standby.kill(state.leader)
    wait_for_live_leaders(standby, "orders")

    commit_offset(primary, "billing", "orders", 98)
    unfinished = begin(transactional(primary, "shop"), orders=["never committed"])
    write(primary, "orders", ["behind it"])
    link.await_copied("orders", 102)
    wait_for("the offset", lambda: committed_offset(standby, "billing", "orders") == 98)
    expected = records(primary, "orders", "read_uncommitted")
    primary.kill(1)
    del unfinished

    assert "use --force" in link.refusal("promote", "--yes", "--timeout", 0)
    said = link.run("promote", "--force", "--yes")
    assert "orders-0: records from offset 102 on may be missing" in said
    assert "1 open transaction will be aborted" in said

    begin(transactional(standby, "shop"), orders=["new"]).commit_transaction(PATIENCE_S)
    with Member(standby, "orders", "billing") as member:
        assert member.read(4) == ["98", "99", "behind it", "new"]
    assert records(standby, "orders", "read_uncommitted")[:102] == expected
