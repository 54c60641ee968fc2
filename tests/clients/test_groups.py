"""Members of a group share a topic's partitions."""

from collections.abc import Sequence

import pytest

from clients.catalogue import CLIENTS, Client
from clients.stage import Reader, Stage
from harness.cluster import Cluster
from harness.rdkafka import Member, Writer, create_topic, describe_group
from harness.waiting import PATIENCE_S, assert_stays, wait_for

PARTITIONS = range(4)

# The group's type and assignor, as its coordinator describes them.
DESCRIBED_AS = {
    "eager": ("CLASSIC", {"range", "RoundRobinAssigner"}),
    "cooperative": ("CLASSIC", {"cooperative-sticky"}),
    "consumer": ("CONSUMER", {"uniform"}),
}


def wait_for_shares(
    cluster: Cluster, group: str, members: int, within_s: float = PATIENCE_S
) -> dict[str, set[int]]:
    """Waits until the group is stable and evenly shared, and returns each member's partitions."""

    def shares() -> dict[str, set[int]]:
        described = describe_group(cluster, group)
        return {
            member.member_id: {held.partition for held in member.assignment.topic_partitions}
            for member in described.members
            if described.state.name == "STABLE"
        }

    def are_even(seen: dict[str, set[int]]) -> bool:
        sizes = [len(share) for share in seen.values()]
        everything = set().union(*seen.values())
        return sizes == [len(PARTITIONS) // members] * members and everything == set(PARTITIONS)

    return wait_for(f"{members} even shares", shares, are_even, within_s=within_s)


@pytest.mark.parametrize(
    ("client", "rebalancing"),
    [(client, rebalancing) for client in CLIENTS for rebalancing in client.rebalancing],
    ids=str,
)
def test_partitions_move_to_a_member_that_joins_and_back_when_it_leaves(
    stage: Stage, client: Client, rebalancing: str
) -> None:
    cluster, name = stage.cluster, f"{client}-{rebalancing}"
    client.require()
    create_topic(cluster, name, len(PARTITIONS))
    writer = Writer(cluster, name)

    def write_and_read(value: str, readers: Sequence[Reader]) -> list[set[int]]:
        """Writes to every partition, and returns those in which each reader found the value."""
        for partition in PARTITIONS:
            writer.send([value], partition=partition)
        writer.assert_all_written()
        return wait_for(
            f"{value!r} from every partition",
            lambda: [{r.partition for r in each.records() if r.value == value} for each in readers],
            lambda found: set().union(*found) == set(PARTITIONS),
        )

    with stage.reader(client, name, rebalancing=rebalancing) as stays:
        write_and_read("alone", [stays])
        (founder,) = wait_for_shares(cluster, name, 1)

        with stage.reader(client, name, rebalancing=rebalancing) as leaves:
            shares = wait_for_shares(cluster, name, 2)
            kept = shares.pop(founder)
            assert write_and_read("together", [stays, leaves]) == [kept, *shares.values()]
            leaves.stop()

        # Short of the usual 45 s session, after which a member that never said goodbye is dropped.
        assert list(wait_for_shares(cluster, name, 1, within_s=30)) == [founder]
        write_and_read("alone again", [stays])

        described = describe_group(cluster, name)
        kind, assignors = DESCRIBED_AS[rebalancing]
        assert described.type.name == kind
        assert described.partition_assignor in assignors
        stays.stop()

    # Each handover began at the other member's commit.
    assert sorted(stays.records() + leaves.records()) == [
        (partition, offset, value)
        for partition in PARTITIONS
        for offset, value in enumerate(["alone", "together", "alone again"])
    ]


def wait_for_halves(first: Member, second: Member) -> tuple[set[int], set[int]]:
    return wait_for(
        "two of four partitions each",
        lambda: (first.partitions(), second.partitions()),
        lambda held: len(held[0]) == len(held[1]) == 2 and held[0].isdisjoint(held[1]),
    )


def test_a_static_member_restarts_without_a_rebalance(cluster: Cluster, topic: str) -> None:
    create_topic(cluster, topic, partitions=4)

    def static_member(instance: str) -> Member:
        return Member(cluster, topic, group=topic, settings={"group.instance.id": instance})

    with static_member("steady") as steady:
        wait_for("the first member to lead the group", steady.partitions)
        with static_member("restarts") as restarts:
            halves = wait_for_halves(steady, restarts)
        revocations = steady.revocations

        with static_member("restarts") as restarted:
            assert wait_for_halves(steady, restarted) == halves
            assert_stays(
                "the same assignment over several heartbeats",
                lambda: (steady.partitions(), restarted.partitions()),
                lambda held: held == halves,
                for_s=1,
            )
            assert steady.revocations == revocations
