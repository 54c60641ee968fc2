"""What a link copies from another Highwater cluster, and what it refuses."""

import json
import time

import pytest
from confluent_kafka import Producer
from confluent_kafka.cimpl import NewPartitions

from harness import probe, segments
from harness.cluster import Settings
from harness.command import Highwater
from harness.effects import ask, await_overrides, numbered, overrides, write
from harness.lab import Lab
from harness.linking import ClusterLink, admin, new_topic, records, values
from harness.processes import ProcessCluster
from harness.rdkafka import (
    Writer,
    client_settings,
    commit_offset,
    committed_offset,
    delete_records,
    delete_topic,
)
from harness.stuck import begin, transactional
from harness.waiting import PATIENCE_S, wait_for
from harness.web import Metrics
from link.clusters import start

pytestmark = pytest.mark.only_on("highwater")

POLICY_VIOLATION = 44


def test_every_record_keeps_its_offset_whatever_the_log_has_been_through(
    source: ProcessCluster, target: ProcessCluster, link: ClusterLink
) -> None:
    compacted: Settings = {
        "cleanup.policy": "compact",
        "segment.ms": 100,
        "min.cleanable.dirty.ratio": 0,
    }
    new_topic(source, "a.compacted", configs=compacted)
    for name in ("a.trimmed", "a.emptied", "a.ledger"):
        new_topic(source, name)
    producer = Producer(client_settings(source, {"compression.type": "zstd"}))
    for turn in range(3):
        for number in range(50):
            key = str(number % (50 - 20 * turn))
            producer.produce("a.compacted", f"{turn} {number}", key, headers={"turn": str(turn)})
        assert producer.flush(PATIENCE_S) == 0
        time.sleep(0.15)  # The next turn starts a segment.
    replica = source.replica(1, "a.compacted")
    wait_for("compaction", lambda: segments.record_count(replica), lambda count: count <= 100)
    for name, first in [("a.trimmed", 37), ("a.emptied", 100)]:
        write(source, name, numbered(100))
        delete_records(source, name, first)
    writer = transactional(source, "ledger")
    begin(writer, **{"a.ledger": ["aborted"]}).abort_transaction(PATIENCE_S)
    begin(writer, **{"a.ledger": ["committed"]}).commit_transaction(PATIENCE_S)

    link.create(source, "--topics", r"a\..*")

    for name, end in {"a.trimmed": 100, "a.emptied": 100, "a.ledger": 4}.items():
        link.await_copied(name, end)
        for isolation in ("read_committed", "read_uncommitted"):
            assert records(target, name, isolation) == records(source, name, isolation)
    assert values(target, "a.ledger") == ["committed"]
    assert records(target, "a.trimmed")[0].offset == 37
    link.await_copied("a.compacted", 150)
    copied = records(target, "a.compacted")
    latest = [{it.key: it for it in log} for log in (copied, records(source, "a.compacted"))]
    assert len(copied) <= 100
    assert latest[0] == latest[1]

    delete_records(source, "a.trimmed", 60)
    wait_for("the start to follow", lambda: records(target, "a.trimmed")[0].offset == 60)


def test_topics_partitions_settings_and_offsets_follow(
    source: ProcessCluster, target: ProcessCluster, link: ClusterLink
) -> None:
    new_topic(source, "b.first", configs={"segment.ms": 60_000})
    for cluster in (source, target):
        new_topic(cluster, "b.ours")
    write(target, "b.ours", ["ours"])
    write(source, "b.ours", ["theirs", "theirs"])
    write(source, "b.first", numbered(10))
    commit_offset(source, "b.ahead", "b.first", 500)
    commit_offset(source, "b.active", "b.first", 2)

    check = link.command.succeeds("link", "check", "--from", source.bootstrap, "--topics", "b.*")
    assert "would copy 1 topic with 1 partition" in check.decode()
    assert "topic b.ours: it would not be copied" in check.decode()
    assert probe.partitions(target.bootstrap, "b.first") == []

    link.create(source, "--topics", "b.*")
    assert overrides(target, 1, "topic", "b.first") == {"segment.ms": "60000", "retention.ms": "-1"}
    wait_for("the offset", lambda: committed_offset(target, "b.active", "b.first") == 2)
    commit_offset(target, "b.active", "b.first", 3)
    commit_offset(source, "b.active", "b.first", 9)
    commit_offset(source, "b.idle", "b.first", 7)
    new_topic(source, "b.second")
    client = admin(source)
    client.create_partitions([NewPartitions("b.first", 2)])["b.first"].result(PATIENCE_S)
    edits = [
        {"name": "segment.ms", "config_operation": 1, "value": None},
        {"name": "retention.bytes", "config_operation": 0, "value": "5000000"},
    ]
    resource = {"resource_type": 2, "resource_name": "b.first", "configs": edits}
    ask(source, 1, "IncrementalAlterConfigs", 1, {"resources": [resource]})
    write(source, "b.first", ["added"], partition=1)

    link.await_copied("b.second", 0)
    await_overrides(
        target, "topic", "b.first", {"retention.bytes": "5000000", "retention.ms": "-1"}
    )
    wait_for("the new partition", lambda: values(target, "b.first")[-1] == "added")
    wait_for("the offset", lambda: committed_offset(target, "b.idle", "b.first") == 7)
    # A topic is skipped for one round if its settings change in the middle of it.
    wait_for("one skipped", lambda: [it["name"] for it in link.status()["skipped"]] == ["b.ours"])
    assert values(target, "b.ours") == ["ours"]

    wait_for("a word of the group", lambda: '"b.active" ran here' in link.run("status"))
    warnings = link.promote()["warnings"]
    assert '"b.active"' in warnings[0]
    assert warnings[-1].startswith("topic b.ours is not copied")
    assert committed_offset(target, "b.ahead", "b.first") == 10
    assert committed_offset(target, "b.active", "b.first") == 3


def test_a_linked_topic_is_read_only_and_shows_how_it_stands(
    source: ProcessCluster, target: ProcessCluster, link: ClusterLink
) -> None:
    new_topic(source, "c")
    write(source, "c", numbered(5))
    link.create(source, "--topics", "c").await_copied("c", 5)

    writer = Writer(target, "c")
    writer.send(["refused"])
    writer.producer.flush(PATIENCE_S)
    assert [failure.code() for failure in writer.failures] == [POLICY_VIOLATION]
    refused = link.command.run("produce", "c", stdin=b"x\n").stderr.decode()
    assert f"highwater link promote {link.name} c" in refused
    more = ask(target, 1, "CreatePartitions", 3, {"topics": [{"name": "c", "count": 2}]})
    cut = {"name": "c", "partitions": [{"partition_index": 0, "offset": 3}]}
    deleted = ask(target, 1, "DeleteRecords", 2, {"topics": [cut]})["topics"][0]["partitions"]
    assert [more["results"][0]["error_code"], deleted[0]["error_code"]] == [POLICY_VIOLATION] * 2

    assert f"LINK: Link {link.name} from" in link.command.succeeds("explain", "c").decode()
    assert json.loads(link.command.succeeds("explain", "--json"))["links"][0]["lag"] == 0
    assert "caught up" in link.command.succeeds("link", "list").decode()
    metrics = wait_for(
        "an answer of the source within the last second",
        lambda: Metrics(target.urls[1]),
        lambda it: it.get("link_source_silence_seconds") == 0,
    )
    assert metrics.get("link_lag_offsets", link=link.name, topic="c") == 0
    assert metrics.get("link_partitions", link=link.name, state="caught_up") == 1
    assert metrics.get("link_problems") == 0
    assert (metrics.get("link_copied_bytes_total", link=link.name) or 0) > 0

    link.run("pause")
    assert "is paused" in link.refusal("promote", "--yes")
    assert "nothing was deleted" in link.refusal("delete")
    link.run("delete", "--yes")
    write(target, "c", ["ours"])
    assert values(target, "c") == [*numbered(5), "ours"]
    assert (
        f"promoted topic c of link {link.name} by force" in link.command.succeeds("events").decode()
    )


def test_a_partition_stops_if_the_source_drops_records_or_makes_the_topic_anew(
    source: ProcessCluster, target: ProcessCluster, link: ClusterLink
) -> None:
    for name in ("d.dropped", "d.remade"):
        new_topic(source, name)
        write(source, name, numbered(5))
    link.create(source, "--topics", r"d\..*")
    link.await_copied("d.dropped", 5)
    link.await_copied("d.remade", 5)

    link.run("pause")
    delete_topic(source, "d.remade")
    new_topic(source, "d.remade")
    for name in ("d.dropped", "d.remade"):
        write(source, name, ["later"] * 10)
    delete_records(source, "d.dropped", 8)
    link.run("resume")

    assert "from offset 5 up to 8" in link.await_stop("d.dropped")
    assert "made it anew" in link.await_stop("d.remade")
    assert values(target, "d.dropped") == values(target, "d.remade") == numbered(5)
    assert "has stopped" in link.refusal("promote", "--yes")

    delete_topic(target, "d.remade")
    link.await_copied("d.remade", 10)


def test_a_throttle_holds_the_copy_back_until_it_is_lifted(
    source: ProcessCluster, target: ProcessCluster, link: ClusterLink
) -> None:
    new_topic(source, "e")
    write(source, "e", numbered(1000, width=1000))
    began = time.monotonic()
    link.create(source, "--topics", "e", "--throttle", "20K")
    link.await_partitions("e", lambda it: bool(it["copied_offset"]))

    assert "has not caught up" in link.refusal("promote", "--yes", "--timeout", 0)
    (partition,) = link.partitions("e")
    assert 0 < partition["copied_offset"] < 21 * (time.monotonic() - began + 2)
    assert partition["lag"] == 1000 - partition["copied_offset"]
    link.run("alter", "--no-throttle")
    link.await_copied("e", 1000)


@pytest.mark.slow
def test_a_quota_on_the_source_slows_the_copy_and_is_no_fault(
    lab: Lab, highwater: Highwater, target: ProcessCluster, link: ClusterLink
) -> None:
    source = start(lab, {"quota.window.num": 2})
    new_topic(source, "limited")
    write(source, "limited", numbered(2000, width=1000))
    quota = ("--client-id", "highwater", "consumer_byte_rate=200000")
    highwater.succeeds("quotas", "set", *quota, "--bootstrap-server", source.bootstrap)
    link.create(source)

    def state() -> str:
        (partition,) = link.partitions("limited")
        assert partition["state"] != "waiting", partition
        return str(partition["state"])

    wait_for("the copy", state, lambda it: it == "caught_up")
    assert records(target, "limited") == records(source, "limited")


def test_bad_input_is_refused_and_leaves_no_link(
    source: ProcessCluster, target: ProcessCluster, link: ClusterLink
) -> None:
    closed = source.bootstrap.rsplit(":", 1)[0] + ":1"
    assert f"the source at {closed}" in link.refusal("create", "--from", closed)
    itself = ("--from", target.bootstrap)
    assert "this cluster itself" in link.refusal("create", *itself)
    assert "this cluster itself" in link.command.fails("link", "check", *itself)
    here = ("--from", source.bootstrap)
    assert "not a regular expression" in link.refusal("create", *here, "--topics", "(")
    assert "cannot read" in link.refusal("create", *here, "--source-config", "missing")
    assert "there is no link" in link.refusal("status")
    assert link.command.run("link", "create", "a b", *here).returncode == 2

    link.create(source, "--topics", "none")
    assert "already exists" in link.refusal("create", *here)
    assert "the source is cluster" in link.refusal("alter", "--from", target.bootstrap)
    assert "no topic f follows" in link.refusal("promote", "f", "--yes")
