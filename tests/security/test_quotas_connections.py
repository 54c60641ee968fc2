"""The limits on each address's connections, and on new connections.

Linux lets a client choose any address in 127.0.0.0/8 as its own.
"""

import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import pytest

from harness import messages, web
from harness.cluster import Cluster
from harness.lab import Lab
from harness.link import CLOSED, Link
from harness.processes import ProcessCluster
from harness.quotas import set_quotas
from harness.rdkafka import create_partition
from harness.state import wait_for_full_isr
from harness.waiting import PATIENCE_S, wait_for

pytestmark = pytest.mark.only_on("highwater")

METADATA = messages.frame(messages.Key.METADATA, 1, messages.array([]))
BROKER, INVALID_REQUEST, INVALID_CONFIG = 4, 42, 40


@contextmanager
def client_at(source: str, cluster: Cluster) -> Iterator[socket.socket]:
    host, port = cluster.nodes[1].address.rsplit(":", 1)
    with socket.create_connection((host, int(port)), PATIENCE_S, (source, 0)) as client:
        yield client


def is_served(client: socket.socket) -> bool:
    try:
        client.sendall(METADATA)
        return bool(client.recv(1 << 16))
    except ConnectionError:
        return False


def gets_in(source: str, cluster: Cluster) -> bool:
    with client_at(source, cluster) as client:
        return is_served(client)


def set_live(cluster: Cluster, name: str, value: str) -> int:
    resource = {"resource_type": BROKER, "configs": [{"name": name, "value": value}]}
    with closing(Link(cluster.nodes[1].address, "operator")) as link:
        answer = link.ask("IncrementalAlterConfigs", 1, resources=[resource])
    return int(answer["responses"][0]["error_code"])


def test_an_address_has_so_many_connections_and_the_limit_changes_live(lab: Lab) -> None:
    overrides = "max.connections.per.ip.overrides"
    settings = {"max.connections.per.ip": "2", overrides: "127.0.0.1:99, 127.0.0.3:3"}
    cluster = lab.start_cluster(brokers=1, controllers=1, settings=settings, http=True)
    assert isinstance(cluster, ProcessCluster)
    with ExitStack() as stack:
        second = [stack.enter_context(client_at("127.0.0.2", cluster)) for _ in range(3)]
        assert list(map(is_served, second)) == [True, True, False]
        third = [stack.enter_context(client_at("127.0.0.3", cluster)) for _ in range(4)]
        assert list(map(is_served, third)) == [True, True, True, False]
        metrics = web.Metrics(cluster.urls[1])
        assert metrics.get("connections_over_limit_total", limit="max.connections.per.ip") == 2
        wait_for("a warning", lambda: "127.0.0.2: they exceed max.conn" in cluster.nodes[1].log())

        second[0].close()
        wait_for("its place to be free", lambda: gets_in("127.0.0.2", cluster))
        assert set_live(cluster, overrides, "db1:5") == INVALID_REQUEST
        assert set_live(cluster, "max.connections.per.ip", "0") == INVALID_CONFIG
        assert set_live(cluster, overrides, "127.0.0.1:99,127.0.0.3:9,127.0.0.4:0") == 0
        assert (gets_in("127.0.0.3", cluster), gets_in("127.0.0.4", cluster)) == (True, False)


def test_new_connections_wait_their_turn_and_a_flooding_address_is_refused(lab: Lab) -> None:
    cluster = lab.start_cluster(brokers=1, controllers=1, settings={"quota.window.num": 2})
    set_quotas(cluster, {"ip": "127.0.0.2"}, connection_creation_rate=1)
    with ExitStack() as stack:
        flood = [stack.enter_context(client_at("127.0.0.2", cluster)) for _ in range(40)]
        assert gets_in("127.0.0.3", cluster)
        served = list(map(is_served, flood))
        assert served[:2] == [True, True]
        assert served.count(True) < 10

    assert set_live(cluster, "max.connection.creation.rate", "10") == 0
    began = time.monotonic()
    with ExitStack() as stack:
        crowd = [stack.enter_context(client_at("127.0.0.3", cluster)) for _ in range(25)]
        assert all(map(is_served, crowd))
    assert time.monotonic() - began >= 1.4


def test_nodes_get_in_from_an_address_whose_clients_do_not(lab: Lab) -> None:
    cluster = lab.start_cluster(brokers=2, controllers=1)
    create_partition(cluster, "orders", [1, 2])
    overrides = {"name": "max.connections.per.ip.overrides", "value": "127.0.0.1:0"}
    resource = {"resource_type": BROKER, "resource_name": "1", "configs": [overrides]}
    with closing(Link(cluster.nodes[1].address, "operator")) as link:
        link.ask("IncrementalAlterConfigs", 1, resources=[resource])
        assert not gets_in("127.0.0.1", cluster)
        with closing(Link(cluster.nodes[1].address, "highwater")) as command:
            assert command.ask("Metadata", 9) == CLOSED

        def isr() -> list[int]:
            [topic] = link.ask("Metadata", 9, topics=[{"name": "orders"}])["topics"]
            return list(topic["partitions"][0]["isr_nodes"])

        cluster.stop(2)
        wait_for("broker 2 to leave the ISR", lambda: isr() == [1])
        cluster.launch(2)
        wait_for("broker 2 to catch up", lambda: isr() == [1, 2])
        link.ask("AlterConfigs", 2, resources=[{**resource, "configs": []}])
    wait_for_full_isr(cluster, "orders")


def test_limits_that_cannot_be_honoured_are_named_and_keep_nobody_out(lab: Lab) -> None:
    settings: dict[str, str | int] = {
        "max.connections.per.ip": 0,
        "max.connections.per.ip.overrides": "db1:5, 127.0.0.2:0",
        "max.connection.creation.rate": 0,
        "client.quota.callback.class": "com.example.Quotas",
    }
    cluster = lab.start_cluster(brokers=1, controllers=1, settings=settings)
    for warning in [
        "can be 0 only if max.connections.per.ip.overrides lets some address in",
        '"db1:5" in max.connections.per.ip.overrides is ignored',
        "max.connection.creation.rate is ignored",
        "client.quota.callback.class is ignored",
    ]:
        cluster.await_log(1, warning)
    assert (gets_in("127.0.0.2", cluster), gets_in("127.0.0.3", cluster)) == (False, True)
