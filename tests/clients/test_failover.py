"""All clients ride through the death of one broker, which leads their topics and their groups."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count

import pytest

from clients.catalogue import CLIENTS, Client, each_client
from clients.stage import SETTINGS, Feeder, Reader, Stage, numbered
from harness import probe, segments
from harness.cluster import Cluster
from harness.lab import Lab
from harness.rdkafka import Member, commit_offset, committed_offset, create_partition
from harness.state import wait_for_full_isr, wait_for_live_leaders
from harness.waiting import wait_for

LEADER, SUCCESSOR, LAGGARD = 1, 2, 3
# Each third is whole kibibytes of lines, since kcat waits for its input to fill one.
VALUES = [f"record {number:08}" for number in range(3 * 1024)]
BEFORE, IN_FLIGHT, AFTER = VALUES[:1024], VALUES[1024:2048], VALUES[2048:]

# The classic protocol for every client, and the new one too for those that have it.
MEMBERS = [
    (client, rebalancing)
    for client in CLIENTS
    for rebalancing in client.rebalancing
    if rebalancing != "cooperative"
]


@dataclass
class Survivors:
    """What is running once the broker is dead. Each client has a topic of its name."""

    feeders: dict[str, Feeder]
    readers: dict[tuple[str, str], Reader]
    idle_group: str


@pytest.fixture(scope="module")
def cluster(module_lab: Lab) -> Cluster:
    """A follower that is paused stays in the ISR."""
    return module_lab.start_cluster(
        controllers=1, settings=SETTINGS, highwater_settings={"replica.stall.time.max.ms": 0}
    )


def doomed_group(cluster: Cluster, stem: str) -> str:
    """A group whose coordinator is the broker that dies."""
    names = (f"{stem}-{number}" for number in count())
    address = cluster.nodes[LEADER].address
    return next(name for name in names if probe.coordinator(address, name) == LEADER)


@pytest.fixture(scope="module")
def survivors(stage: Stage) -> Iterator[Survivors]:
    cluster = stage.cluster
    clients = [client for client in CLIENTS if not client.missing_programs()]
    for topic in ["idle", *(client.name for client in clients)]:
        create_partition(cluster, topic, [LEADER, SUCCESSOR, LAGGARD])
    wait_for("a coordinator", lambda: probe.coordinator(cluster.nodes[LEADER].address, "any"))
    wait_for_full_isr(cluster, "__consumer_offsets")
    idle_group = doomed_group(cluster, "idle")
    commit_offset(cluster, idle_group, "idle", 7)

    with ExitStack() as drivers:
        feeders = {
            client.name: drivers.enter_context(stage.feeder(client, client.name))
            for client in clients
        }
        readers = {}
        for client, rebalancing in MEMBERS:
            if client in clients:
                group = doomed_group(cluster, f"{client}-{rebalancing}")
                member = stage.reader(client, client.name, group=group, rebalancing=rebalancing)
                readers[client.name, rebalancing] = drivers.enter_context(member)
        for feeder in feeders.values():
            feeder.send(BEFORE)
        for reader in readers.values():
            reader.read_through(len(BEFORE) - 1)

        # With a follower paused, the next leader holds batches that each producer must send again.
        cluster.pause(LAGGARD)
        for feeder in feeders.values():
            feeder.send(IN_FLIGHT)
        wait_for(
            "unacknowledged copies in every topic",
            lambda: {
                name: segments.record_count(cluster.replica(SUCCESSOR, name)) for name in feeders
            },
            lambda counts: min(counts.values()) > len(BEFORE),
        )
        assert {len(reader.records()) for reader in readers.values()} == {len(BEFORE)}
        cluster.kill(LEADER)
        cluster.resume(LAGGARD)
        for feeder in feeders.values():
            feeder.send(AFTER)
        yield Survivors(feeders, readers, idle_group)


@each_client
def test_every_write_is_stored_once_and_in_order(
    cluster: Cluster, survivors: Survivors, client: Client
) -> None:
    client.require()

    survivors.feeders[client.name].assert_all_written()

    assert segments.record_count(cluster.replica(SUCCESSOR, client.name)) == len(VALUES)
    with Member(cluster, client.name, group=f"checks-{client}") as member:
        assert member.read(len(VALUES)) == VALUES


@pytest.mark.parametrize(("client", "rebalancing"), MEMBERS, ids=str)
def test_a_member_reads_on_and_commits_to_its_next_coordinator(
    cluster: Cluster, survivors: Survivors, client: Client, rebalancing: str
) -> None:
    client.require()
    reader = survivors.readers[client.name, rebalancing]

    records = reader.read_through(len(VALUES) - 1)
    reader.stop()

    # A member that rejoins starts again at its last commit.
    assert list(dict.fromkeys(records)) == numbered(VALUES)
    assert committed_offset(cluster, reader.group, client.name) == len(VALUES)


def test_commits_survive_the_death_of_their_coordinator(
    cluster: Cluster, survivors: Survivors
) -> None:
    wait_for_live_leaders(cluster, "__consumer_offsets")

    assert committed_offset(cluster, survivors.idle_group, "idle") == 7
