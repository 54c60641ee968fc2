"""The watermark freezes."""

from harness.cluster import Cluster
from harness.tools import StockTools
from harness.waiting import assert_stays


def test_records_written_below_the_minimum_stay_hidden_until_the_isr_recovers(
    cluster: Cluster, tools: StockTools
) -> None:
    tools.create_topic("ledger2", replicas=[1, 2], configs={"min.insync.replicas": 2})
    cluster.stop(2)
    tools.expect_state("ledger2", leader=1, isr={1}, elr={2})
    consumer = tools.consumer("ledger2", "--partition", "0")

    refusal = tools.refusal("ledger2", "refused")
    assert "NOT_ENOUGH_REPLICAS" in refusal
    assert "NotEnoughReplicasException" in refusal
    assert tools.dump_log(1, "ledger2") == []

    tools.write("ledger2", "first", acks="1")
    tools.write("ledger2", "second", acks="1")
    assert tools.dump_log(1, "ledger2") == ["first", "second"]
    assert tools.offsets("ledger2") == ["ledger2:0:0"]
    assert_stays("nothing read", consumer.lines, lambda lines: not lines, for_s=1)

    cluster.start(2)
    tools.expect_state("ledger2", leader=1, isr={1, 2})
    assert consumer.wait_for_lines(2) == ["first", "second"]
    assert tools.offsets("ledger2") == ["ledger2:0:2"]
