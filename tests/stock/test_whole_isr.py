"""`acks=all` waits for the whole ISR, not for a majority of it."""

from harness import segments
from harness.lab import Lab
from harness.state import everywhere, views, wait_for_partitions
from harness.tools import PATIENT_PRODUCER
from harness.waiting import assert_stays, wait_for

LAG_MAX_S = 6

# The leader may hear of the smaller ISR a moment before its metadata shows it.
METADATA_DELAY_S = 1


def test_a_write_is_acknowledged_only_once_the_paused_follower_has_left_the_isr(lab: Lab) -> None:
    # With a long session it is the follower's lag that removes it, and not its fencing.
    cluster = lab.start_cluster(
        settings={"replica.lag.time.max.ms": LAG_MAX_S * 1000, "broker.session.timeout.ms": 60_000},
        highwater_settings={"replica.stall.time.max.ms": 0},
    )
    tools = lab.stock_tools(cluster)
    tools.create_topic("ledger", replicas=[1, 2, 3], configs={"min.insync.replicas": 2})

    # A producer that started later might ask the paused broker for metadata or its id.
    producer = tools.producer("ledger", properties={**PATIENT_PRODUCER, "linger.ms": 0})
    producer.send("before")
    wait_for("the first write", lambda: tools.end_offsets("ledger"), lambda ends: ends == [1])

    cluster.pause(3)
    producer.send("held")
    producer.child.end_input()  # It now exits as soon as the write is acknowledged.
    wait_for(
        "the record on two of the three replicas",
        lambda: [segments.record_count(cluster.replica(b, "ledger")) for b in (1, 2, 3)],
        lambda counts: counts == [2, 2, 1],
    )
    full_isr = everywhere(lambda state: state.isr == {1, 2, 3})
    assert_stays(
        "a waiting producer and a full ISR",
        lambda: (producer.child.exit_code(), views(cluster, "ledger")),
        lambda seen: seen[0] is None and full_isr(seen[1]),
        for_s=LAG_MAX_S / 2,
    )

    producer.assert_all_written()
    wait_for_partitions(
        cluster,
        "ledger",
        "left broker 3 out by the time of the acknowledgement",
        lambda state: state.isr == {1, 2},
        within_s=METADATA_DELAY_S,
    )

    cluster.resume(3)
    tools.expect_state("ledger", leader=1, isr={1, 2, 3})
    assert tools.dump_log(3, "ledger") == ["before", "held"]
    assert tools.read_partition("ledger") == ["before", "held"]
