"""A consumer fetches from the follower in its own rack (KIP-392)."""

from collections.abc import Iterator
from contextlib import ExitStack

import pytest

from clients.catalogue import CLIENTS, Client
from clients.stage import SETTINGS, Reader, Stage, numbered
from harness import probe
from harness.cluster import Cluster
from harness.lab import Lab
from harness.processes import ProcessCluster
from harness.rdkafka import Member, Writer, create_partition

LEADER, NEARBY = 1, 3
TOPIC, RACK = "racks", "east"
VALUES = [f"record {number}" for number in range(10)]
RACK_AWARE = [client for client in CLIENTS if client.stays_in_rack]


@pytest.fixture(scope="module")
def cluster(module_lab: Lab) -> Cluster:
    selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector"
    settings = {**SETTINGS, "replica.selector.class": selector}
    cluster = module_lab.start_cluster(controllers=1, settings=settings)
    assert isinstance(cluster, ProcessCluster)
    cluster.stop(NEARBY)
    with cluster.processes[NEARBY].properties.open("a") as properties:
        properties.write(f"broker.rack={RACK}\n")
    cluster.start(NEARBY)
    return cluster


@pytest.fixture(scope="module")
def readers(stage: Stage) -> Iterator[dict[str, Reader]]:
    """Consumers that have records to read, while the leader of those records is frozen."""
    cluster = stage.cluster
    create_partition(cluster, "__consumer_offsets", [2, NEARBY])
    create_partition(cluster, TOPIC, [LEADER, 2, NEARBY])
    writer = Writer(cluster, TOPIC, {"batch.num.messages": 1})
    writer.send(VALUES[:1])
    writer.assert_all_written()

    with ExitStack() as drivers:
        # One batch a fetch, so that a fetch that waits at the leader could not bring everything.
        readers = {
            client.name: drivers.enter_context(
                stage.reader(client, TOPIC, group=client.name, rack=RACK, fetch_bytes=100)
            )
            for client in RACK_AWARE
            if not client.missing_programs()
        }
        for reader in readers.values():
            reader.read_through(0)
        for reader in readers.values():
            reader.child.pause()

        writer.send(VALUES[1:])
        writer.assert_all_written()
        # This one proves that the follower has heard of the new high watermark.
        with Member(cluster, TOPIC, "scout", {"client.rack": RACK}) as scout:
            scout.read(len(VALUES))
        cluster.pause(LEADER)
        for reader in readers.values():
            reader.child.resume()
        yield readers
        cluster.resume(LEADER)


@pytest.mark.parametrize("client", RACK_AWARE, ids=str)
def test_records_arrive_while_their_leader_is_frozen(
    cluster: Cluster, readers: dict[str, Reader], client: Client
) -> None:
    client.require()

    assert readers[client.name].read_through(len(VALUES) - 1) == numbered(VALUES)

    (state,) = probe.partitions(cluster.nodes[NEARBY].address, TOPIC)
    assert state.leader == LEADER, "the records came only after an election"
