"""What docker-compose.yml promises. The walkthrough `brokers_down` runs against it too."""

import pytest

from harness import web
from harness.compose import ComposeCluster
from harness.lab import Lab
from harness.state import wait_for_full_isr
from harness.waiting import wait_for

pytestmark = pytest.mark.only_on("compose")


@pytest.fixture(scope="module")
def cluster(module_lab: Lab) -> ComposeCluster:
    cluster = module_lab.start_cluster()
    assert isinstance(cluster, ComposeCluster)
    return cluster


def test_every_container_becomes_healthy(cluster: ComposeCluster) -> None:
    wait_for(
        "six healthy containers",
        lambda: [node.inspect(".State.Health.Status") for node in cluster.containers.values()],
        lambda statuses: statuses == ["healthy"] * 6,
    )


def test_every_node_serves_http_on_loopback(cluster: ComposeCluster) -> None:
    for port in (9292, 9293, 9294, 9392, 9393, 9394):
        assert web.Metrics(f"http://127.0.0.1:{port}").get("quorum_voters") == 3


def test_no_node_runs_as_root(cluster: ComposeCluster) -> None:
    assert {node.inspect(".Config.User") for node in cluster.containers.values()} == {"10001:10001"}


def test_brokers_are_reached_by_name_inside_the_network(cluster: ComposeCluster) -> None:
    outsider = cluster.containers[101]
    for broker in cluster.brokers:
        assert outsider.highwater("ready", f"kafka{broker}:9092", check=False).returncode == 0

    # The leader is not the bootstrap broker, so the client has to follow an advertised name.
    bootstrap = ("--bootstrap-server", "kafka1:9092")
    outsider.highwater("topics", "create", "inside", "--replica-assignment", "2:3:1", *bootstrap)
    wait_for_full_isr(cluster, "inside")
    outsider.highwater("produce", "inside", *bootstrap, stdin="hello\n")
    read = outsider.highwater(
        "consume", "inside", "--from-beginning", "--max-messages", "1", *bootstrap
    )
    assert read.stdout == "hello\n"


def test_records_outlive_their_containers(module_lab: Lab, cluster: ComposeCluster) -> None:
    tools = module_lab.stock_tools(cluster)
    tools.create_topic("lasting")
    tools.write("lasting", "still here")

    cluster.compose("down")
    cluster.start_all()

    wait_for_full_isr(cluster, "lasting")
    assert tools.read_partition("lasting") == ["still here"]
    assert cluster.unclean_elections() == []


def test_commands_need_no_flags_in_a_brokers_or_a_controllers_container(
    cluster: ComposeCluster,
) -> None:
    broker, controller = cluster.containers[2], cluster.containers[102]
    wait_for(
        "the controller to name the brokers",
        lambda: controller.highwater("health", check=False).returncode == 0,
    )
    controller.highwater("topics", "create", "no-flags", "--partitions", "1")
    broker.highwater("produce", "no-flags", stdin="hello\n")
    for node in (broker, controller):
        node.highwater("ready")
        read = node.highwater("consume", "no-flags", "--from-beginning", "--max-messages", "1")
        assert read.stdout == "hello\n"
