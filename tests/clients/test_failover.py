"""Clients that carry on while a broker is killed."""

import pytest

from harness import probe, segments
from harness.cluster import Cluster
from harness.lab import Lab
from harness.rdkafka import Member, Writer, create_topic
from harness.state import wait_for_full_isr, wait_for_live_leaders
from harness.waiting import wait_for


@pytest.fixture
def cluster(lab: Lab) -> Cluster:
    """A cluster for each test, in which a broker can be paused briefly without being fenced."""
    return lab.start_cluster(
        settings={
            "group.initial.rebalance.delay.ms": 0,
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 6000,
        }
    )


def test_commits_survive_the_death_of_their_coordinator(cluster: Cluster, topic: str) -> None:
    create_topic(cluster, topic)
    writer = Writer(cluster, topic)
    writer.send(["one", "two"])
    writer.assert_all_written()
    with Member(cluster, topic, group=topic) as member:
        assert member.read(2) == ["one", "two"]
        member.commit()
    writer.send(["three"])
    writer.assert_all_written()

    coordinator = probe.coordinator(cluster.live_addresses[0], topic)
    assert coordinator is not None
    cluster.kill(coordinator)
    wait_for_live_leaders(cluster, topic)

    with Member(cluster, topic, group=topic) as member:
        assert member.read(1) == ["three"]
        member.commit()


def test_idempotent_writes_appear_once_and_in_order_across_a_leader_kill(
    cluster: Cluster, topic: str
) -> None:
    create_topic(cluster, topic)
    (state,) = wait_for_full_isr(cluster, topic)
    leader, successor, laggard = state.replicas
    assert state.leader == leader
    values = [str(number) for number in range(3000)]
    writer = Writer(cluster, topic, {"enable.idempotence": "true", "batch.num.messages": 100})
    writer.send(values[:1000])
    writer.assert_all_written()

    # With a follower paused, the next leader holds batches that the producer has to send again.
    cluster.pause(laggard)
    writer.send(values[1000:2000])
    replica = cluster.replica(successor, topic)
    wait_for("unacknowledged copies", lambda: segments.record_count(replica), lambda n: n > 1000)
    cluster.kill(leader)
    writer.producer.poll(0)
    assert len(writer.acknowledged) == 1000
    cluster.resume(laggard)
    writer.send(values[2000:])
    writer.assert_all_written()

    assert segments.record_count(replica) == len(values)
    with Member(cluster, topic, group=topic) as member:
        assert member.read(len(values)) == values
