"""The ELR saves the data."""

import os

from harness import segments
from harness.cluster import Cluster
from harness.state import everywhere, views
from harness.tools import StockTools
from harness.waiting import assert_stays


def test_a_leader_that_lost_its_tail_waits_for_the_eligible_replica(
    cluster: Cluster, tools: StockTools
) -> None:
    tools.create_topic("ledger", replicas=[1, 2, 3], configs={"min.insync.replicas": 2})
    tools.write("ledger", "all up")
    cluster.stop(1)
    tools.expect_state("ledger", leader=2, isr={2, 3})
    tools.write("ledger", "one down")
    cluster.stop(3)
    tools.expect_state("ledger", leader=2, isr={2}, elr={3})

    cluster.kill(2)
    replica = cluster.replica(2, "ledger")
    segment = segments.files(replica)[-1]
    os.truncate(segment, segment.stat().st_size - 10)
    assert segments.record_count(replica) == 1

    cluster.start(2)
    tools.expect_state("ledger", leader=None, isr=set(), elr={3})
    offline = everywhere(lambda state: state.leader is None)
    assert_stays("no leader", lambda: views(cluster, "ledger"), offline, for_s=2)

    cluster.start(3)
    tools.expect_state("ledger", leader=3, isr={2, 3})
    assert tools.read_partition("ledger") == ["all up", "one down"]
    assert tools.dump_log(2, "ledger") == ["all up", "one down"]
    assert cluster.unclean_elections() == []
