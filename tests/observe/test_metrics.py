"""The metrics of topics, disks, errors and the process, and the alerts."""

import os
import re
import shutil
import subprocess
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from harness import REPOSITORY, web
from harness.batches import batch, record
from harness.cluster import Settings
from harness.lab import Lab
from harness.link import Link
from harness.state import wait_for_full_isr
from harness.waiting import PATIENCE_S, wait_for
from observe.watched import Watched

SERIES_MAX = 6


@pytest.fixture(scope="module")
def watched(module_lab: Lab) -> Watched:
    settings: Settings = {
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
        "log.cleaner.backoff.ms": 100,
    }
    return Watched(
        module_lab,
        brokers=2,
        settings=settings,
        own_settings={2: {"http.metrics.series.max": SERIES_MAX}},
    )


def scrape(watched: Watched, node: int = 1) -> web.Metrics:
    return web.Metrics(watched.cluster.urls[node])


def test_the_alerts_fire_when_they_should_and_not_otherwise() -> None:
    for arguments in (["check", "rules", "alerts.yml"], ["test", "rules", "alerts.test.yml"]):
        command = ["promtool", *arguments]
        subprocess.run(command, cwd=REPOSITORY / "config", check=True, timeout=PATIENCE_S)


def test_traffic_counts_what_clients_write_and_read_and_never_falls(watched: Watched) -> None:
    watched.create("orders", "1:2,1:2")
    for partition in (0, 1):
        watched.command.succeeds("produce", "orders", "--partition", partition, stdin=b"a\nb\nc\n")
    leader, follower = scrape(watched), scrape(watched, 2)
    size = sum(log.stat().st_size for log in watched.cluster.replica(1, "orders").glob("*.log")) * 2
    assert leader.get("topic_produced_records_total", topic="orders") == 6
    assert leader.get("topic_produced_bytes_total", topic="orders") == size
    assert leader.get("topic_fetched_bytes_total", topic="orders") == 0
    assert follower.get("topic_produced_bytes_total", topic="orders") == 0
    assert [it.get("topic_size_bytes", topic="orders") for it in (leader, follower)] == [size] * 2
    controller = scrape(watched, 101)
    assert [controller.get("broker_leaders", broker=it) for it in "12"] == [2, 0]
    assert [controller.get("broker_replicas", broker=it) for it in "12"] == [2, 2]

    watched.text("consume", "orders", "--group", "billing", "--to-end")
    assert scrape(watched).get("topic_fetched_bytes_total", topic="orders") == size
    brokers = [scrape(watched, node) for node in (1, 2)]
    assert sum(it.get("rebalances_total", cause="left") or 0 for it in brokers) == 1
    assert sum(it.get("group_rebalances_total", group="billing") or 0 for it in brokers) == 2

    moved = {"name": "orders", "partitions": [{"partition_index": 0, "replicas": [2]}]}
    with closing(Link(watched.cluster.nodes[1].address, "test")) as link:
        link.ask("AlterPartitionReassignments", 0, timeout_ms=10_000, topics=[moved])
    wait_for(
        "the move", lambda: scrape(watched).get("topic_size_bytes", topic="orders") == size / 2
    )
    assert scrape(watched).get("topic_produced_records_total", topic="orders") == 6
    watched.text("topics", "delete", "orders")
    wait_for(
        "its series to go",
        lambda: scrape(watched).get("topic_produced_bytes_total", topic="orders") is None,
    )


def test_the_backlog_of_compaction_rises_and_clears(watched: Watched) -> None:
    lagging = ("cleanup.policy=compact", "segment.bytes=1048576", "min.compaction.lag.ms=3600000")
    watched.create("prices", "1", *lagging)
    for _ in range(2):
        watched.command.succeeds(
            "produce", "prices", "--key-separator", ":", stdin=b"k:" + bytes(600_000)
        )
    assert (
        600_000 < (scrape(watched).get("compaction_backlog_bytes", topic="prices") or 0) < 601_000
    )
    watched.text("topics", "alter", "prices", "--config", "min.compaction.lag.ms=0")
    wait_for("a pass", lambda: scrape(watched).get("compaction_backlog_bytes", topic="prices") == 0)


def test_only_the_largest_series_of_a_metric_are_kept(watched: Watched) -> None:
    for number in range(2 * SERIES_MAX):
        watched.text("topics", "create", f"small{number}", "--replica-assignment", "2")
    wait_for_full_isr(watched.cluster, f"small{2 * SERIES_MAX - 1}")
    watched.write("small9", "x")
    metrics, text = scrape(watched, 2), web.request(watched.cluster.urls[2], "/metrics")[1]
    assert len(re.findall(r"^highwater_topic_size_bytes\{", text, re.MULTILINE)) == SERIES_MAX
    assert metrics.get("topic_size_bytes", topic="small9")
    assert (metrics.get("omitted_series", metric="highwater_topic_size_bytes") or 0) >= SERIES_MAX
    assert scrape(watched).get("omitted_series") == 0


def test_a_node_tells_of_its_disk_its_connections_and_its_process(watched: Watched) -> None:
    metrics, text = scrape(watched), web.request(watched.cluster.urls[1], "/metrics")[1]
    disk = shutil.disk_usage(watched.cluster.processes[1].properties)
    assert metrics.get("log_directory_size_bytes") == disk.total
    assert metrics.get("log_directory_free_bytes") == pytest.approx(disk.free, abs=2 << 30)
    version = watched.bare_command.succeeds("--version").split()[-1].decode()
    assert metrics.get("build_info", version=version) == 1

    own = {name: float(value) for name, value in re.findall(r"^process_(\w+) (.+)", text, re.M)}
    process = Path(f"/proc/{watched.cluster.processes[1].child.pid}")
    pages = int((process / "statm").read_text().split()[1])
    assert own["resident_memory_bytes"] == pytest.approx(
        pages * os.sysconf("SC_PAGE_SIZE"), rel=0.5
    )
    assert own["open_fds"] == pytest.approx(len(list((process / "fd").iterdir())), abs=10)
    assert own["open_fds"] < own["max_fds"]
    assert 0 < own["cpu_seconds_total"] < 600 > time.time() - own["start_time_seconds"] > 0

    with ExitStack() as held:
        for _ in range(30):
            held.enter_context(closing(Link(watched.cluster.nodes[1].address, "test"))).ask(
                "ApiVersions", 0
            )
        assert 30 <= (scrape(watched).get("connections") or 0) < 45
    wait_for("them to close", lambda: (scrape(watched).get("connections") or 0) < 15)


def test_errors_are_counted_by_code_and_only_the_clusters_faults_are_failed_writes(
    watched: Watched,
) -> None:
    watched.create("ledger", "1:2", "min.insync.replicas=2", "cleanup.policy=compact")
    watched.cluster.stop(2)
    watched.partition("ledger", "below-minimum")
    watched.command.fails("topics", "create", "ledger", "--replication-factor", 1)
    watched.command.fails("produce", "ledger", "--acks", 1, stdin=b"no key\n")
    with closing(Link(watched.cluster.nodes[1].address, "test")) as link:
        data = [{"name": "ledger", "partition_data": [{"records": batch([record(key=b"k")])}]}]
        link.ask("Produce", 9, acks=-1, topic_data=data)
        link.ask("Fetch", 12, topics=[{"topic": "ledger", "partitions": [{"fetch_offset": 9}]}])
        link.ask("Heartbeat", 4, group_id="")

    metrics = scrape(watched)
    for api, error in (
        ("CreateTopics", "TOPIC_ALREADY_EXISTS"),
        ("Produce", "INVALID_RECORD"),
        ("Produce", "NOT_ENOUGH_REPLICAS"),
        ("Fetch", "OFFSET_OUT_OF_RANGE"),
        ("Heartbeat", "INVALID_GROUP_ID"),
    ):
        assert metrics.get("request_errors_total", api=api, error=error) == 1, error
    assert metrics.get("failed_writes_total") == 1
    watched.cluster.start(2)
