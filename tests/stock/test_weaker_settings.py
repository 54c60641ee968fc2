"""What weaker settings cost."""

import struct

import pytest

from harness import segments
from harness.cluster import Cluster
from harness.console import ConsoleProducer
from harness.lab import Lab
from harness.state import everywhere, views, wait_for_full_isr
from harness.tools import StockTools
from harness.waiting import assert_stays, wait_for
from harness.wire import Api, Connection, string

FETCH_WAIT_S = 0.5


@pytest.fixture
def cluster(lab: Lab) -> Cluster:
    """A cluster in which a broker can be paused for a few seconds without being fenced."""
    return lab.start_cluster(
        settings={
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 8000,
            "replica.lag.time.max.ms": 30_000,
            "replica.fetch.wait.max.ms": int(FETCH_WAIT_S * 1000),
        }
    )


def connected_producer(tools: StockTools, acks: str) -> ConsoleProducer:
    """A producer that has committed the record "kept", so it needs no broker but the leader."""
    tools.create_topic("ledger", replicas=[1, 2, 3])
    producer = tools.producer("ledger", acks=acks, properties={"linger.ms": 0})
    producer.send("kept")
    wait_for("the first write", lambda: tools.end_offsets("ledger"), lambda ends: ends == [1])
    return producer


def test_an_acks_0_write_gets_no_response_and_is_readable(
    cluster: Cluster, tools: StockTools
) -> None:
    connected_producer(tools, acks="0").assert_all_written()

    # No client shows that a response is absent, so send its batch again over a bare connection.
    (batch,) = segments.batches(cluster.replica(1, "ledger"))
    no_transaction, acks, timeout_ms, partition = -1, 0, 1000, 0
    request = struct.pack(">hhii", no_transaction, acks, timeout_ms, 1) + string("ledger")
    request += struct.pack(">iii", 1, partition, len(batch.data)) + batch.data
    with Connection(cluster.nodes[1].address) as connection:
        connection.send(Api.PRODUCE, 7, request)
        next_request = connection.send(Api.API_VERSIONS, 0, b"")
        first_answered, _ = connection.receive()
    assert first_answered == next_request

    consumer = tools.consumer("ledger", "--partition", "0")
    assert consumer.wait_for_lines(2) == ["kept", "kept"]


def test_an_acks_0_write_to_a_dying_leader_is_lost_with_no_error(
    cluster: Cluster, tools: StockTools
) -> None:
    producer = connected_producer(tools, acks="0")

    cluster.pause(1)
    producer.send("lost")
    producer.assert_all_written()
    cluster.kill(1)

    tools.expect_state("ledger", leader=2, isr={2, 3})
    tools.write("ledger", "after")
    assert tools.read_partition("ledger") == ["kept", "after"]


def test_an_acks_1_write_that_no_follower_fetched_dies_with_its_leader(
    cluster: Cluster, tools: StockTools
) -> None:
    producer = connected_producer(tools, acks="1")

    # A fetch that is still waiting would carry the record into its paused follower's socket.
    cluster.pause(2, 3)
    assert_stays(
        "a full ISR while the followers' fetches expire",
        lambda: views(cluster, "ledger"),
        everywhere(lambda state: state.isr == {1, 2, 3}),
        for_s=3 * FETCH_WAIT_S,
    )
    producer.send("lost")
    producer.assert_all_written()
    cluster.kill(1)
    cluster.resume(2, 3)
    assert tools.dump_log(1, "ledger") == ["kept", "lost"]

    tools.expect_state("ledger", leader=2, isr={2, 3})
    tools.write("ledger", "after")
    assert tools.read_partition("ledger") == ["kept", "after"]

    cluster.start(1)
    wait_for_full_isr(cluster, "ledger")
    assert tools.dump_log(1, "ledger") == ["kept", "after"]


def test_losing_an_isr_of_one_costs_availability_or_with_unclean_election_records(
    cluster: Cluster, tools: StockTools
) -> None:
    topics = {"waits": {}, "unclean": {"unclean.leader.election.enable": "true"}}
    for topic, configs in topics.items():
        tools.create_topic(topic, replicas=[1, 2], configs={"min.insync.replicas": 1, **configs})
        tools.write(topic, "on both")
    cluster.stop(2)
    for topic in topics:
        tools.expect_state(topic, leader=1, isr={1})
        tools.write(topic, "on broker 1 alone")
    assert cluster.unclean_elections() == []

    cluster.kill(1)
    tools.expect_state("waits", leader=None, isr=set(), elr={1})
    cluster.start(2)

    tools.expect_state("unclean", leader=2, isr={2})
    assert tools.read_partition("unclean") == ["on both"]
    assert cluster.unclean_elections() != []

    offline = everywhere(lambda state: state.leader is None)
    assert_stays("no leader", lambda: views(cluster, "waits"), offline, for_s=1)
    tools.expect_state("waits", leader=None, isr=set(), elr={1})
