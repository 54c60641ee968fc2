"""A power cut of every broker, in which the leader loses the tail of its log.

Apache Kafka elects the last known leader whatever it lost, so it keeps the records only if that
happens to be another broker.
"""

import os

import pytest

from harness import segments
from harness.cluster import Cluster
from harness.lab import Lab
from harness.state import wait_for_full_isr, wait_for_partitions
from harness.tools import StockTools

RECORDS = ["first", "second", "third"]


@pytest.mark.parametrize("leader_dies_last", [False, True], ids=["at_once", "leader_last"])
def test_acknowledged_records_survive_the_old_leader_losing_its_tail(
    lab: Lab, cluster: Cluster, tools: StockTools, leader_dies_last: bool
) -> None:
    tools.create_topic("ledger", replicas=[1, 2, 3], configs={"min.insync.replicas": 2})
    for record in RECORDS:
        tools.write("ledger", record)

    if leader_dies_last:
        # The controller sees the followers go, so the damaged replica is the last known leader.
        cluster.kill(2, 3)
        wait_for_partitions(cluster, "ledger", "an ISR of one", lambda state: state.isr == {1})
    cluster.kill(*cluster.live_brokers)
    replica = cluster.replica(1, "ledger")
    os.truncate(segments.files(replica)[-1], len(next(segments.batches(replica)).data) + 10)
    assert segments.record_count(replica) == 1

    cluster.start(1, 2, 3)
    wait_for_full_isr(cluster, "ledger")
    survivors = tools.read_partition("ledger")
    if lab.system == "kafka" and survivors == RECORDS[:1]:
        pytest.xfail("Apache Kafka lost two acknowledged records")
    assert survivors == RECORDS
    assert len({segments.digest(cluster.replica(b, "ledger")) for b in cluster.brokers}) == 1
