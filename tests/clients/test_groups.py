"""Classic consumer groups."""

from harness.child import run
from harness.cluster import Cluster
from harness.rdkafka import Member, Writer, create_topic
from harness.waiting import assert_stays, wait_for


def wait_for_halves(first: Member, second: Member) -> tuple[set[int], set[int]]:
    return wait_for(
        "two of four partitions each",
        lambda: (first.partitions(), second.partitions()),
        lambda held: len(held[0]) == len(held[1]) == 2 and held[0].isdisjoint(held[1]),
    )


def test_members_share_the_partitions_and_take_over_from_one_that_leaves(
    cluster: Cluster, topic: str
) -> None:
    create_topic(cluster, topic, partitions=4)
    writer = Writer(cluster, topic)

    with Member(cluster, topic, group=topic) as stays:
        with Member(cluster, topic, group=topic) as leaves:
            halves = wait_for_halves(stays, leaves)
            for partition in range(4):
                writer.send([str(partition)], partition=partition)
            writer.assert_all_written()
            for member, partitions in zip((stays, leaves), halves, strict=True):
                assert sorted(map(int, member.read(2))) == sorted(partitions)
            stays.commit()

        # Well short of the 45 s session, after which a member that never said goodbye is dropped.
        wait_for("all partitions", stays.partitions, lambda held: len(held) == 4, within_s=15)
        assert sorted(stays.read(4)) == ["0", "1", "2", "3"]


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


def test_a_kcat_group_resumes_from_its_commit(cluster: Cluster, topic: str) -> None:
    create_topic(cluster, topic)
    kcat = ["kcat", "-b", cluster.bootstrap]
    consume = [*kcat, "-G", topic, "-X", "auto.offset.reset=earliest", "-e", topic]

    for text in ("one\ntwo\n", "three\n"):
        run([*kcat, "-P", "-t", topic], stdin=text)
        assert run(consume).stdout == text
