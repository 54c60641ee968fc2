"""kafka-reassign-partitions."""

import time
from pathlib import Path

import pytest

from harness import segments
from harness.cluster import Cluster
from harness.codec import Message
from harness.effects import (
    BATCH_BYTES,
    SETTINGS,
    ask,
    await_replicas,
    json_file,
    json_lines,
    numbered,
    overrides,
    stored_bytes,
    write,
)
from harness.lab import Lab
from harness.rdkafka import create_partition
from harness.state import wait_for_partitions
from harness.tools import StockTools
from harness.waiting import assert_stays, wait_for

TOOL = "reassign-partitions"
SLOW_BYTES_PER_S = 40_000
FAST_BYTES_PER_S = 50_000_000
REPLICA_NOT_AVAILABLE, INVALID_REPLICA_ASSIGNMENT, LOG_DIR_NOT_FOUND = 9, 39, 57


def move(topic: str, replicas: list[int]) -> Message:
    return {"topic": topic, "partition": 0, "replicas": replicas}


def plan_of(directory: Path, *moves: Message) -> tuple[str, str]:
    path = json_file(directory / "plan.json", {"version": 1, "partitions": moves})
    return "--reassignment-json-file", path


def throttles(cluster: Cluster, topic: str) -> set[str]:
    """The names of what any broker knows to be set on itself or on the topic."""
    return {
        name
        for broker in cluster.brokers
        for level in (("broker", str(broker)), ("topic", topic))
        for name in overrides(cluster, broker, *level)
    }


def directories(cluster: Cluster) -> list[str]:
    """Those of broker 2."""
    described = ask(cluster, 2, "DescribeLogDirs", 4, {"topics": []})["results"]
    return [each["log_dir"] for each in described]


def choose(cluster: Cluster, topic: str, path: str) -> int:
    """Asks broker 2 to have its replica in that directory, and returns the error code."""
    dirs = [{"path": path, "topics": [{"name": topic, "partitions": [0]}]}]
    [result] = ask(cluster, 2, "AlterReplicaLogDirs", 2, {"dirs": dirs})["results"]
    return int(result["partitions"][0]["error_code"])


def reassign(cluster: Cluster, topic: str, replicas: list[int]) -> None:
    topics = [{"name": topic, "partitions": [{"replicas": replicas}]}]
    ask(cluster, 1, "AlterPartitionReassignments", 0, {"topics": topics})
    await_replicas(cluster, topic, replicas)


def start_slow_copy(tools: StockTools, topic: str, directory: Path) -> tuple[str, str]:
    """Adds broker 2 to a partition that takes minutes to copy, and returns the plan."""
    create_partition(tools.cluster, topic, [1])
    write(tools.cluster, topic, numbered(2000, width=4000))
    plan = plan_of(directory, move(topic, [1, 2]))
    tools.run(TOOL, "--execute", *plan, "--throttle", str(SLOW_BYTES_PER_S))
    wait_for("the copy to begin", lambda: stored_bytes(tools.cluster.replica(2, topic)))
    return plan


def test_replicas_move_factors_change_and_verifying_lifts_the_throttle(
    cluster: Cluster, tools: StockTools, tmp_path: Path
) -> None:
    before = {"moved": [1, 2], "grown": [1], "shrunk": [1, 2, 3]}
    digests = {}
    for topic, replicas in before.items():
        create_partition(cluster, topic, replicas)
        write(cluster, topic, numbered(100, width=1000))
        digests[topic] = segments.digest(cluster.replica(1, topic))

    topics = json_file(tmp_path / "topics.json", {"version": 1, "topics": [{"topic": "moved"}]})
    generate = ("--generate", "--topics-to-move-json-file", topics, "--broker-list", "2,3")
    [current], [proposed] = (each["partitions"] for each in json_lines(tools.run(TOOL, *generate)))
    assert (current["replicas"], sorted(proposed["replicas"])) == ([1, 2], [2, 3])

    after = {"moved": proposed["replicas"], "grown": [1, 2, 3], "shrunk": [3, 2]}
    plan = plan_of(tmp_path, proposed, *(move(name, after[name]) for name in ("grown", "shrunk")))
    tools.run(TOOL, "--execute", *plan, "--throttle", str(FAST_BYTES_PER_S))
    for topic, replicas in after.items():
        await_replicas(cluster, topic, replicas)
        assert {segments.digest(cluster.replica(b, topic)) for b in replicas} == {digests[topic]}
    left = [cluster.replica(1, "moved"), cluster.replica(1, "shrunk")]
    wait_for("broker 1 to delete its copies", lambda: not any(map(Path.exists, left)))

    assert throttles(cluster, "moved") == {
        f"{side}.replication.throttled.{what}"
        for side in ("leader", "follower")
        for what in ("rate", "replicas")
    }
    assert tools.run(TOOL, "--verify", *plan).count("is completed") == len(after)
    wait_for("no throttle", lambda: throttles(cluster, "moved"), lambda names: not names)


def test_a_throttle_holds_a_replica_back_until_the_move_is_cancelled(
    cluster: Cluster, tools: StockTools, tmp_path: Path
) -> None:
    plan = start_slow_copy(tools, "held", tmp_path)
    copy = cluster.replica(2, "held")
    started, first = time.monotonic(), stored_bytes(copy)

    def excess() -> float:
        return stored_bytes(copy) - first - SLOW_BYTES_PER_S * (time.monotonic() - started)

    assert "held-0: replicas: 1,2. adding: 2." in tools.run(TOOL, "--list")
    burst = SLOW_BYTES_PER_S + BATCH_BYTES
    assert_stays("the throttle's rate at most", excess, lambda over: over <= burst, for_s=1)
    wait_for("the copy to go on", lambda: stored_bytes(copy) > first + SLOW_BYTES_PER_S)
    wait_for_partitions(cluster, "held", "only broker 1 in sync", lambda state: state.isr == {1})

    tools.run(TOOL, "--cancel", *plan)
    await_replicas(cluster, "held", [1])
    wait_for("broker 2 to delete its copy", lambda: not copy.exists())
    wait_for("no throttle", lambda: throttles(cluster, "held"), lambda names: not names)


@pytest.mark.slow
def test_a_running_move_is_described_and_takes_a_higher_throttle(
    cluster: Cluster, tools: StockTools, tmp_path: Path
) -> None:
    plan = start_slow_copy(tools, "hurried", tmp_path)
    assert "\tAdding Replicas: 2\t" in tools.run("topics", "--describe", "--topic", "hurried")
    assert "still in progress" in tools.run(TOOL, "--verify", *plan)
    assert throttles(cluster, "hurried")

    tools.run(TOOL, "--execute", "--additional", *plan, "--throttle", str(FAST_BYTES_PER_S))
    await_replicas(cluster, "hurried", [1, 2])
    tools.run(TOOL, "--verify", *plan)
    wait_for("no throttle", lambda: throttles(cluster, "hurried"), lambda names: not names)


@pytest.mark.slow
def test_the_tools_own_rollback_plan_puts_the_replicas_back(lab: Lab, tmp_path: Path) -> None:
    cluster = lab.start_cluster(brokers=3, controllers=1, settings=SETTINGS)
    tools = lab.stock_tools(cluster)
    create_partition(cluster, "returned", [1, 2])
    write(cluster, "returned", numbered(10))
    printed = tools.run(TOOL, "--execute", *plan_of(tmp_path, move("returned", [2, 3])))
    [[rollback]] = (each["partitions"] for each in json_lines(printed))
    await_replicas(cluster, "returned", [2, 3])

    assert str(cluster.replica(2, "returned").parent) in rollback["log_dirs"]
    plan = plan_of(tmp_path, rollback)
    assert "Successfully started moving log directory" in tools.run(TOOL, "--execute", *plan)
    await_replicas(cluster, "returned", [1, 2])
    assert tools.run(TOOL, "--verify", *plan).count("completed") == 3


@pytest.mark.only_on("highwater")
def test_a_replica_is_created_in_the_directory_chosen_for_it_and_stays_there(
    cluster: Cluster,
) -> None:
    paths = directories(cluster)
    # Left to itself, the broker would take its directories in turn.
    for number, (chosen, other) in enumerate([paths] * 3 + [paths[::-1]]):
        topic = f"placed-{number}"
        create_partition(cluster, topic, [1])
        assert choose(cluster, topic, chosen) == REPLICA_NOT_AVAILABLE
        reassign(cluster, topic, [1, 2])
        assert str(cluster.replica(2, topic).parent) == chosen
        answers = [choose(cluster, topic, path) for path in (chosen, other, "/nowhere")]
        assert answers == [0, INVALID_REPLICA_ASSIGNMENT, LOG_DIR_NOT_FOUND]


@pytest.mark.only_on("highwater")
def test_a_replica_that_returns_is_in_the_directory_that_a_rollback_plan_names(
    cluster: Cluster,
) -> None:
    first, second = directories(cluster)
    # A broker that took its emptiest directory each time would never choose in this order.
    plan = {f"back-{n}": path for n, path in enumerate([first, first, second, second])}
    for topic, path in plan.items():
        create_partition(cluster, topic, [1])
        assert choose(cluster, topic, path) == REPLICA_NOT_AVAILABLE
        reassign(cluster, topic, [1, 2])
    for topic in plan:
        reassign(cluster, topic, [1])
    wait_for(
        "broker 2 to delete its copies",
        lambda: not any(cluster.replica(2, topic).exists() for topic in plan),
    )

    # Kafka's tool also moves the replicas first, and names their directories afterwards.
    for topic in plan:
        reassign(cluster, topic, [1, 2])
    assert [choose(cluster, topic, path) for topic, path in plan.items()] == [0] * 4
