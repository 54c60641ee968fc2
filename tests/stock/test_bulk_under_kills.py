"""A large file goes through the cluster while its nodes are killed."""

from collections import Counter
from pathlib import Path

import pytest

from harness import segments
from harness.lab import Lab
from harness.state import wait_for_full_isr, wait_for_live_leaders
from harness.text import write_unique_lines
from harness.tools import PATIENT_PRODUCER
from harness.waiting import wait_for

FILE_BYTES = 100 * 2**20
PARTITIONS = 6
SLOW_STEP_S = 180

# A piece of the file is sent before, during and after each of the four outages.
PIECE_BYTES = FILE_BYTES // 13


def assert_each_once(read: list[str], lines: set[str]) -> None:
    counts = Counter(read)
    faults = {
        "missing": len(lines - counts.keys()),
        "foreign": len(counts.keys() - lines),
        "repeated": len(read) - len(counts),
    }
    assert faults == {"missing": 0, "foreign": 0, "repeated": 0}


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_every_line_arrives_once_through_kills_and_a_full_restart(lab: Lab, tmp_path: Path) -> None:
    text = tmp_path / "input.txt"
    write_unique_lines(text, FILE_BYTES)
    lines = set(text.read_text().splitlines())

    cluster = lab.start_cluster(controllers=3)
    tools = lab.stock_tools(cluster)
    tools.create_topic("text", partitions=PARTITIONS)
    group = [tools.consumer("text", "--group", "readers") for _ in range(2)]
    producer = tools.producer("text", properties=PATIENT_PRODUCER)

    with text.open("rb") as source:

        def send_piece() -> None:
            producer.child.write(source.read(PIECE_BYTES))

        def kill_and_restart(node: int) -> None:
            send_piece()
            cluster.kill(node)
            send_piece()
            wait_for_live_leaders(cluster, "text")
            cluster.start(node)
            send_piece()
            wait_for_full_isr(cluster, "text")

        for broker in cluster.brokers:
            kill_and_restart(broker)
        kill_and_restart(tools.active_controller())
        producer.child.write(source.read())
    producer.assert_all_written(SLOW_STEP_S)

    # A group delivers at least once: a rebalance may repeat what was not yet committed.
    def group_lines() -> set[str]:
        return {*group[0].lines(), *group[1].lines()}

    def unread() -> int:
        printed = sum(len(consumer.lines()) for consumer in group)
        return len(lines) - printed if printed < len(lines) else len(lines - group_lines())

    wait_for("0 lines unread by the group", unread, lambda left: left == 0, within_s=SLOW_STEP_S)
    for consumer in group:
        consumer.stop()
    assert len(group_lines() - lines) == 0
    assert min(len(consumer.lines()) for consumer in group) > 0

    end_offsets = tools.end_offsets("text")
    assert len(end_offsets) == PARTITIONS
    assert min(end_offsets) > 0
    assert_each_once(tools.read("text", timeout_s=SLOW_STEP_S), lines)

    cluster.stop_all()
    cluster.start_all()
    wait_for_full_isr(cluster, "text")
    assert tools.end_offsets("text") == end_offsets
    assert_each_once(tools.read("text", timeout_s=SLOW_STEP_S), lines)
    assert cluster.unclean_elections() == []
    for partition in range(PARTITIONS):
        logs = {segments.digest(cluster.replica(b, "text", partition)) for b in cluster.brokers}
        assert len(logs) == 1, f"the replicas of partition {partition} differ"
