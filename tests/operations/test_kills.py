"""Balances and decommissions with `highwater` alone, while nodes and the command are killed."""

import json
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from harness import probe
from harness.checked import checked_workload
from harness.command import Highwater
from harness.effects import numbered, overrides, write
from harness.lab import Lab
from harness.processes import ProcessCluster
from harness.state import wait_for_full_isr
from harness.systems import Highwater as System
from harness.verdict import await_identical_replicas
from harness.waiting import wait_for
from harness.workload import PARTITIONS, TOPIC

pytestmark = [pytest.mark.only_on("highwater"), pytest.mark.timeout(600)]

# At this rate the ballast takes minutes, so every kill falls in the middle.
CRAWL = ("--throttle", "1K")
BALLAST, BALLAST_RECORDS = "ballast", 200


@pytest.fixture
def cluster(lab: Lab) -> ProcessCluster:
    """Broker 4 has joined after the topics were created."""
    settings = {
        "offsets.topic.num.partitions": 4,
        "group.initial.rebalance.delay.ms": 0,
        "log.segment.bytes": 16_384,
        "metadata.snapshot.interval.entries": 20,
    }
    cluster = ProcessCluster(System(), lab.new_directory(), brokers=4, settings=settings)
    lab.adopt(cluster)
    cluster.start(1, 2, 3, *cluster.controllers)
    highwater = Highwater(Path(), ("--bootstrap-server", cluster.bootstrap))
    for topic in (TOPIC, BALLAST):
        highwater.succeeds("topics", "create", topic, "--partitions", len(PARTITIONS))
        wait_for_full_isr(cluster, topic)
    for partition in PARTITIONS:
        write(cluster, BALLAST, numbered(BALLAST_RECORDS, width=1000), partition)
    cluster.start(4)
    return cluster


@pytest.fixture
def highwater(cluster: ProcessCluster, tmp_path: Path) -> Iterator[Highwater]:
    with closing(Highwater(tmp_path, ("--bootstrap-server", cluster.bootstrap))) as highwater:
        yield highwater


def listing(highwater: Highwater) -> Any:
    return json.loads(highwater.succeeds("brokers", "--json"))


def await_copying(highwater: Highwater) -> None:
    def running() -> list[str]:
        progress = listing(highwater)["progress"] or {"running": []}
        return [move["topic"] for move in progress["running"]]

    wait_for("the ballast to be moving", running, lambda topics: BALLAST in topics)


def interrupt(cluster: ProcessCluster, highwater: Highwater, *order: str) -> None:
    """Kills the command, the active controller, a sender and the receiver, and has it finish."""
    killed = highwater.start(*order, "--yes", "--wait", *CRAWL)
    await_copying(highwater)
    killed.kill()

    patient = highwater.start(*(word for word in order if word != "--apply"), "--wait")
    active = wait_for("a controller", lambda: probe.active_controller(cluster.live_addresses[0]))
    assert active
    for node in (active, 2, 4):
        cluster.kill(node)
        cluster.start(node)
        await_copying(highwater)
    assert patient.exit_code() is None

    highwater.succeeds(*order, "--throttle", "100M")
    assert patient.wait(120) == 0


@pytest.mark.parametrize(
    "procedure",
    [
        pytest.param("balance", marks=pytest.mark.slow),
        "decommission",
        pytest.param("decommission the dead", marks=pytest.mark.slow),
    ],
)
def test_kills_in_the_middle_lose_nothing(
    cluster: ProcessCluster, highwater: Highwater, tmp_path: Path, procedure: str
) -> None:
    with checked_workload(cluster, tmp_path / "history.jsonl") as workload:
        if procedure == "balance":
            interrupt(cluster, highwater, "balance", "--apply")
            assert [it["replicas"] for it in listing(highwater)["brokers"]] == [9] * 4
        else:
            if procedure == "decommission the dead":
                cluster.kill(1)
            interrupt(cluster, highwater, "brokers", "decommission", "1")
            if 1 in cluster.live_brokers:
                cluster.stop(1)
            brokers = listing(highwater)["brokers"]
            assert [it["replicas"] for it in brokers] == [0, 12, 12, 12]
            assert brokers[0]["state"] == "unregistered"

        workload.assert_no_client_failed()
        workload.await_writes_since(time.monotonic())
        assert await_identical_replicas(cluster, BALLAST) == [BALLAST_RECORDS] * len(PARTITIONS)
        assert overrides(cluster, 4, "broker", "4") == overrides(cluster, 4, "topic", BALLAST) == {}
        assert cluster.unclean_elections() == []
