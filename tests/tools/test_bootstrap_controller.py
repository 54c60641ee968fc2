"""Kafka's tools and requests on the listeners of controllers that are not brokers."""

from contextlib import closing
from pathlib import Path

import pytest

from harness.child import run
from harness.cluster import Cluster
from harness.codec import Message, api_names
from harness.effects import SETTINGS, ask, await_overrides, await_replicas, json_file, overrides
from harness.lab import Lab
from harness.link import CLOSED, Link
from harness.rdkafka import create_partition
from harness.systems import kafka_tool
from harness.waiting import wait_for

pytestmark = pytest.mark.only_on("highwater")

BROKERS, CONTROLLERS = 1, 2
TOPIC, BROKER, LOGGERS = 2, 4, 8
BROKER_ID_NOT_REGISTERED, MISMATCHED_ENDPOINT_TYPE, UNSUPPORTED_ENDPOINT_TYPE = 102, 114, 115


@pytest.fixture(scope="module")
def cluster(module_lab: Lab) -> Cluster:
    """Its brokers have stopped."""
    cluster = module_lab.start_cluster(brokers=2, controllers=3, settings=SETTINGS)
    create_partition(cluster, "orders", [1])
    cluster.stop(1, 2)
    return cluster


def tool(cluster: Cluster, name: str, *arguments: str) -> str:
    flag = ("--bootstrap-controller", cluster.nodes[103].address)
    words = (*arguments, *flag) if name == "cluster" else (*flag, *arguments)
    return run([kafka_tool(name), *words]).stdout


def describe(cluster: Cluster, node: int, endpoint_type: int = CONTROLLERS) -> Message:
    return ask(cluster, node, "DescribeCluster", 2, {"endpoint_type": endpoint_type})


def set_one(cluster: Cluster, node: int, kind: int, name: str, key: str, value: str) -> int:
    configs = [{"name": key, "value": value}]
    resources = [{"resource_type": kind, "resource_name": name, "configs": configs}]
    answer = ask(cluster, node, "IncrementalAlterConfigs", 1, {"resources": resources})
    return int(answer["responses"][0]["error_code"])


def test_each_controller_names_all_of_them_and_the_active_one(cluster: Cluster) -> None:
    asked = {"topics": [{"topic_name": "__cluster_metadata", "partitions": [{}]}]}
    for node in cluster.controllers:
        answer = describe(cluster, node)
        listed = {each["broker_id"]: f"{each['host']}:{each['port']}" for each in answer["brokers"]}
        assert listed == {each: cluster.nodes[each].address for each in cluster.controllers}
        [log] = ask(cluster, node, "DescribeQuorum", 2, asked)["topics"][0]["partitions"]
        assert (answer["endpoint_type"], answer["controller_id"]) == (CONTROLLERS, log["leader_id"])
    assert describe(cluster, 101, BROKERS)["error_code"] == MISMATCHED_ENDPOINT_TYPE
    assert describe(cluster, 101, 9)["error_code"] == UNSUPPORTED_ENDPOINT_TYPE


def test_a_controller_serves_no_request_that_needs_a_broker(cluster: Cluster) -> None:
    with closing(Link(cluster.nodes[101].address, "client")) as link:
        served = {api_names()[each["api_key"]] for each in link.ask("ApiVersions", 0)["api_keys"]}
        assert {"DescribeCluster", "CreateAcls", "UpdateFeatures"} <= served
        for api, version in [("Metadata", 12), ("Produce", 9), ("DescribeLogDirs", 4)]:
            assert api not in served
            assert link.ask(api, version) == CLOSED


def test_any_controller_takes_a_change_and_then_shows_it(cluster: Cluster) -> None:
    for node in cluster.controllers:
        assert set_one(cluster, node, TOPIC, "orders", "flush.ms", str(node)) == 0
        assert overrides(cluster, node, "topic", "orders")["flush.ms"] == str(node)


def test_a_controller_changes_its_own_log_level_and_no_unknown_broker(cluster: Cluster) -> None:
    def level(node: int) -> str:
        resource = {"resource_type": LOGGERS, "resource_name": str(node)}
        asked = {"resources": [resource | {"configuration_keys": ["root"]}]}
        [result] = ask(cluster, node, "DescribeConfigs", 4, asked)["results"]
        return str(result["configs"][0]["value"])

    assert set_one(cluster, 102, LOGGERS, "102", "root", "WARN") == 0
    assert (level(101), level(102)) == ("INFO", "WARN")
    rate = "leader.replication.throttled.rate"
    assert set_one(cluster, 101, BROKER, "7", rate, "1") == BROKER_ID_NOT_REGISTERED


def test_kafka_metadata_quorum_needs_no_broker(cluster: Cluster) -> None:
    status = tool(cluster, "metadata-quorum", "describe", "--status")
    assert f"LeaderId: {describe(cluster, 101)['controller_id']}" in " ".join(status.split())


@pytest.mark.slow
def test_the_other_tools_need_no_broker(cluster: Cluster) -> None:
    assert describe(cluster, 101)["cluster_id"] in tool(cluster, "cluster", "cluster-id")
    assert tool(cluster, "cluster", "list-endpoints").count("controller") == 3
    assert "highwater.version" in tool(cluster, "features", "describe")
    assert "can be upgraded" in tool(
        cluster, "features", "upgrade", "--feature", "highwater.version=1", "--dry-run"
    )
    defaults = ("--entity-type", "brokers", "--entity-default")
    tool(cluster, "configs", "--alter", *defaults, "--add-config", "compression.type=zstd")
    assert "compression.type=zstd" in tool(cluster, "configs", "--describe", *defaults)
    own = ("--entity-type", "brokers", "--entity-name", "102")
    assert "node.id=102" in tool(cluster, "configs", "--describe", "--all", *own)
    assert "no longer registered" in tool(cluster, "cluster", "unregister", "--id", "2")


@pytest.mark.slow
def test_kafka_reassign_partitions_lists_and_cancels_a_move(lab: Lab, tmp_path: Path) -> None:
    cluster = lab.start_cluster(brokers=2, controllers=3, settings=SETTINGS)
    create_partition(cluster, "held", [1])
    cluster.stop(2)
    topics = [{"name": "held", "partitions": [{"replicas": [1, 2]}]}]
    ask(cluster, 101, "AlterPartitionReassignments", 0, {"topics": topics})
    assert "held-0: replicas: 1,2. adding: 2." in tool(cluster, "reassign-partitions", "--list")

    moves = [{"topic": "held", "partition": 0, "replicas": [1, 2]}]
    plan = json_file(tmp_path / "plan.json", {"version": 1, "partitions": moves})
    cancel = ("--cancel", "--preserve-throttles", "--reassignment-json-file", plan)
    tool(cluster, "reassign-partitions", *cancel)
    await_replicas(cluster, "held", [1])


def test_a_change_made_without_brokers_or_the_first_leader_reaches_the_broker(lab: Lab) -> None:
    cluster = lab.start_cluster(brokers=1, controllers=3, settings=SETTINGS)
    cluster.stop(1)
    leader = describe(cluster, 101)["controller_id"]
    cluster.kill(leader)
    survivor = next(node for node in cluster.controllers if node != leader)
    wait_for(
        "another active controller",
        lambda: describe(cluster, survivor)["controller_id"] not in (leader, -1),
    )
    rate = "leader.replication.throttled.rate"
    assert set_one(cluster, survivor, BROKER, "1", rate, "5000") == 0
    cluster.start(1)
    await_overrides(cluster, "broker", "1", {rate: "5000"})
