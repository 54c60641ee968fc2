"""`highwater brokers` and `highwater balance`, as an operator sees them."""

import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from harness.cluster import Cluster
from harness.command import Highwater
from harness.effects import numbered, write
from harness.lab import Lab
from harness.rdkafka import create_partition
from harness.waiting import wait_for

pytestmark = pytest.mark.only_on("highwater")

TOPICS = [f"topic{number}" for number in range(8)]


@pytest.fixture
def cluster(lab: Lab) -> Cluster:
    """Broker 1 leads eight partitions, which broker 2 follows. Broker 3 has nothing."""
    racks = {broker: {"broker.rack": rack} for broker, rack in zip((1, 2, 3), "abb", strict=True)}
    cluster = lab.start_cluster(controllers=1, own_settings=racks)
    for topic in TOPICS:
        create_partition(cluster, topic, [1, 2])
    write(cluster, TOPICS[0], numbered(100, width=1000))
    return cluster


@pytest.fixture
def highwater(cluster: Cluster, tmp_path: Path) -> Iterator[Highwater]:
    with closing(Highwater(tmp_path, ("--bootstrap-server", cluster.bootstrap))) as highwater:
        yield highwater


def ask(highwater: Highwater, *words: str) -> Any:
    return json.loads(highwater.succeeds(*words, "--json"))


def column(highwater: Highwater, name: str) -> list[Any]:
    return [broker[name] for broker in ask(highwater, "brokers")["brokers"]]


def test_a_lopsided_cluster_is_shown_and_balanced_once_the_operator_agrees(
    highwater: Highwater,
) -> None:
    first = ask(highwater, "brokers")["brokers"][0]
    version = highwater.succeeds("--version").split()[1].decode()
    assert (first["rack"], first["state"], first["version"]) == ("a", "active", version)
    assert first["bytes"] > 100_000
    assert first["disk_bytes"] > first["disk_free_bytes"] > 0
    rows = highwater.succeeds("brokers").decode().splitlines()
    assert rows[3].split()[:8] == ["3", "b", "active", version, "0", "0", "0", "B"]
    assert "LOPSIDED: Broker 2 holds 8 replicas, and broker 3 holds 0." in (
        highwater.succeeds("explain").decode()
    )

    assert "copies 4 replicas" in highwater.succeeds("balance").decode()
    assert "nothing was moved" in highwater.fails("balance", "--apply", stdin=b"no\n")
    assert "--json needs --yes" in highwater.fails("balance", "--apply", "--json")
    assert "not being balanced" in highwater.fails("balance", "--cancel")
    assert highwater.run("balance", "--throttle", "1M").returncode == 2
    planned = ask(highwater, "balance")
    assert (planned["state"], column(highwater, "replicas")) == ("planned", [8, 8, 0])

    done = highwater.succeeds("balance", "--apply", "--wait", stdin=b"yes\n")
    assert done.endswith(b"The balance is finished.\n")
    after = [broker["after"] for broker in planned["plan"]["brokers"]]
    assert column(highwater, "replicas") == [it["replicas"] for it in after] == [8, 4, 4]
    assert sorted(column(highwater, "leaders")) == [2, 3, 3]
    assert ask(highwater, "balance")["state"] == "balanced"
    assert ask(highwater, "explain")["lopsided"] is None


def test_a_decommission_is_previewed_cancelled_finished_and_undone(
    cluster: Cluster, highwater: Highwater, tmp_path: Path
) -> None:
    leave = ("brokers", "decommission", "2")
    assert "not registered" in highwater.fails("brokers", "decommission", "9", "--yes")
    warned = ask(highwater, "brokers", "decommission", "1", "--dry-run")["plan"]["warnings"]
    assert warned == ["8 partitions will be in fewer racks than now."]
    assert "nothing was moved" in highwater.fails(*leave)
    assert column(highwater, "departure") == [None] * 3

    waiting = highwater.start(*leave, "--yes", "--wait", "--throttle", "1K")
    wait_for("the empty ones to move", lambda: column(highwater, "replicas") == [8, 1, 8])
    # The command looks only now and then, and neither has figures while the controller plans.
    wait_for("its progress", waiting.stderr.read_text, lambda shown: "% " in shown)
    wait_for("the rate", lambda: b"at up to 1.0 KiB/s" in highwater.succeeds("brokers"))
    assert "Add a broker" in highwater.fails("brokers", "decommission", "3", "--yes")
    highwater.succeeds(*leave, "--cancel")
    assert waiting.wait() == 1
    wait_for("the move to be undone", lambda: column(highwater, "replicas") == [8, 1, 7])

    # The command outlasts the only broker that it was told of.
    through_itself = Highwater(tmp_path, ("--bootstrap-server", cluster.nodes[2].address))
    assert ask(through_itself, *leave, "--yes", "--wait")["state"] == "decommissioned"
    assert column(highwater, "state") == ["active", "unregistered", "active"]
    cluster.await_log(2, "is decommissioned")
    assert b"broker 2 is decommissioned" in highwater.succeeds("events")

    highwater.succeeds(*leave, "--cancel")
    wait_for("broker 2 to be back", lambda: column(highwater, "state") == ["active"] * 3)


@pytest.mark.slow
def test_a_wait_tells_of_a_balance_that_was_cancelled_before_it(
    cluster: Cluster, highwater: Highwater
) -> None:
    for topic in TOPICS[1:]:
        write(cluster, topic, numbered(100, width=1000))
    highwater.succeeds("balance", "--apply", "--yes", "--throttle", "1K")
    highwater.succeeds("balance", "--cancel", "--wait")
    waited = highwater.run("balance", "--wait", "--json")
    assert (waited.returncode, json.loads(waited.stdout)["state"]) == (1, "cancelled")
    assert ask(highwater, "balance")["state"] == "planned"


@pytest.mark.slow
def test_a_higher_replication_factor_passes_over_a_leaving_broker(
    cluster: Cluster, highwater: Highwater
) -> None:
    create_partition(cluster, "single", [1])
    highwater.succeeds("brokers", "decommission", "2", "--yes", "--throttle", "1K")
    alter = ("topics", "alter", "single", "--replication-factor")
    assert "not counting 1 that is leaving" in highwater.fails(*alter, "3")
    highwater.succeeds(*alter, "2")
    wait_for("broker 3 to copy it", lambda: cluster.replica(3, "single").exists())


@pytest.mark.slow
def test_a_restarted_broker_soon_leads_again(cluster: Cluster, highwater: Highwater) -> None:
    cluster.stop(1)
    assert column(highwater, "leaders") == [0, 8, 0]
    assert "Broker 1 is not active" in highwater.fails("balance")
    cluster.start(1)
    wait_for("its leaderships", lambda: column(highwater, "leaders") == [8, 0, 0], within_s=30)
