"""One broker down, then two."""

import time

from harness.cluster import Cluster
from harness.state import wait_for_partitions
from harness.tools import StockTools

SETTLES_WITHIN_S = 5


def test_writes_survive_one_stopped_broker_and_are_refused_with_two(
    cluster: Cluster, tools: StockTools
) -> None:
    def stop(broker: int, *, leader: int, isr: set[int], elr: set[int]) -> None:
        before_signal = time.monotonic()
        with cluster.stopping(broker):
            tools.expect_state(
                "ledger",
                leader=leader,
                isr=isr,
                elr=elr,
                within_s=SETTLES_WITHIN_S,
                since=before_signal,
            )

    tools.create_topic("ledger", replicas=[1, 2, 3], configs={"min.insync.replicas": 2})
    tools.expect_state("ledger", leader=1, isr={1, 2, 3})
    tools.write("ledger", "all up")

    stop(1, leader=2, isr={2, 3}, elr=set())
    tools.write("ledger", "one down")

    stop(3, leader=2, isr={2}, elr={3})
    assert "NotEnoughReplicasException" in tools.refusal("ledger", "two down")
    assert tools.read_partition("ledger") == ["all up", "one down"]

    cluster.start(1, 3)
    # Broker 1 soon gets its leadership back, so either it or broker 2 leads.
    wait_for_partitions(
        cluster,
        "ledger",
        "a full ISR",
        lambda state: (state.isr, state.elr) == ({1, 2, 3}, set()) and state.leader in (1, 2),
        within_s=SETTLES_WITHIN_S,
    )
    tools.write("ledger", "all back")
    assert tools.read_partition("ledger") == ["all up", "one down", "all back"]
