"""Every procedure of docs/operations.md, on one cluster under the chaos run's checked workload."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import KafkaException

from harness import probe, segments
from harness.checked import OFFSETS_TOPIC, checked_workload
from harness.effects import SETTINGS, ask, await_overrides, json_file, overrides, write
from harness.lab import Lab
from harness.probe import PartitionState
from harness.processes import ProcessCluster
from harness.rdkafka import create_partition
from harness.state import views, wait_for_full_isr, wait_for_partitions
from harness.stuck import begin, transactional
from harness.systems import Highwater
from harness.tools import StockTools
from harness.verdict import await_identical_replicas
from harness.waiting import PATIENCE_S, wait_for
from harness.workload import PARTITIONS, TOPIC
from operations.page import Page


@pytest.fixture
def cluster(tmp_path: Path) -> Iterator[ProcessCluster]:
    """Broker 4 has its file, and has never run."""
    settings = {**SETTINGS, "log.segment.bytes": 16_384, "metadata.snapshot.interval.entries": 20}
    with closing(ProcessCluster(Highwater(), tmp_path, brokers=4, settings=settings)) as cluster:
        cluster.start(1, 2, 3, *cluster.controllers)
        topic = {"name": TOPIC, "num_partitions": len(PARTITIONS), "replication_factor": 2}
        ask(cluster, 1, "CreateTopics", 7, {"topics": [topic]})
        wait_for_full_isr(cluster, TOPIC)
        yield cluster


class Procedures:
    """Each runs a section of the page, and requires its effect."""

    def __init__(self, tools: StockTools, cluster: ProcessCluster, directory: Path) -> None:
        self.page = Page(cluster, directory)
        self._cluster = cluster
        self._tools = tools
        self._directory = directory

    def change_the_factor(self) -> None:
        self.page.run("Change the replication factor")
        wait_for_partitions(self._cluster, TOPIC, "three in sync", lambda it: it.isr == {1, 2, 3})

    def grow(self) -> None:
        assert self.page.run("List the brokers").count(" active ") == 3
        self.page.run("Add a broker")

        def held() -> list[int]:
            states = self._partitions(TOPIC, OFFSETS_TOPIC)
            return sorted(Counter(broker for it in states for broker in it.replicas).values())

        # The commands hear of the end from the controller, perhaps before a broker does.
        wait_for("even shares", held, lambda shares: shares == [5, 5, 5, 6])
        assert self.page.run("Balance the cluster").count("The cluster is balanced.") == 2

    def move_by_hand(self) -> None:
        self.page.run("Move replicas")
        assert self._partitions(TOPIC)[0].replicas == [4, 2, 3]
        wait_for("no throttle", lambda: overrides(self._cluster, 4, "broker", "4") == {})

    def cancel_a_move(self) -> None:
        before = {"name": TOPIC, "partitions": [{"partition_index": 1, "replicas": [2, 3, 1]}]}
        ask(self._cluster, 1, "AlterPartitionReassignments", 0, {"topics": [before]})
        wait_for("the move to end", lambda: self._partitions(TOPIC)[1].replicas == [2, 3, 1])
        move = {"topic": TOPIC, "partition": 1, "replicas": [2, 3, 4]}
        plan = json_file(self._directory / "plan.json", {"version": 1, "partitions": [move]})
        stuck = ("--reassignment-json-file", plan, "--throttle", "1")
        self._tools.run("reassign-partitions", "--execute", *stuck)

        assert "adding: 4. removing: 1." in self.page.run("Cancel a move")
        wait_for(
            "the old replicas",
            lambda: [view[1].replicas for view in views(self._cluster, TOPIC).values()],
            lambda seen: all(replicas == [2, 3, 1] for replicas in seen),
        )

    def remove_a_broker(self) -> None:
        assert any(1 in state.replicas for state in self._partitions(TOPIC))
        self.page.run("Remove a broker")
        everyone = {"include_fenced_brokers": True}
        wait_for(
            "broker 1 to be forgotten",
            lambda: ask(self._cluster, 2, "DescribeCluster", 2, everyone)["brokers"],
            lambda brokers: {broker["broker_id"] for broker in brokers} == {2, 3, 4},
        )
        assert all(state.isr == {2, 3, 4} for state in self._partitions(TOPIC, OFFSETS_TOPIC))

    def replace_disks(self) -> None:
        identity = self._cluster.processes[2].log_dirs[0] / "highwater.identity"
        old_disk, committed = identity.read_bytes(), self._tools.end_offsets(TOPIC)[0]
        self.page.run("Replace a broker's disk")
        assert identity.read_bytes() != old_disk
        assert segments.record_count(self._cluster.replica(2, TOPIC)) >= committed > 0

        self.page.run("Replace a controller's disk")
        # It votes from the start of the joint change, and the line is logged at the end of it.
        wait_for(
            "the leader to log that controller 101 is a voter",
            lambda: "".join(self._cluster.nodes[node].log() for node in self._cluster.controllers),
            lambda logs: "controller 101 has caught up, and rejoins the quorum as a voter" in logs,
        )

    def restart(self) -> None:
        nodes = [*self._cluster.live_brokers, *self._cluster.controllers]
        before = {self._cluster.processes[node].child.pid for node in nodes}
        self.page.run("Restart every node")
        assert before.isdisjoint(self._cluster.processes[node].child.pid for node in nodes)

        # Broker 4 came back last, and some partition prefers it.
        partitions = self._partitions(TOPIC, OFFSETS_TOPIC)
        assert any(state.leader != state.replicas[0] for state in partitions)
        self.page.run("Give leadership back")
        wait_for_partitions(
            self._cluster, TOPIC, "its preferred leaders", lambda s: s.leader == s.replicas[0]
        )

    def change_settings(self) -> None:
        assert "DYNAMIC_DEFAULT_BROKER_CONFIG:message.max.bytes" in self.page.run("Change settings")
        await_overrides(self._cluster, "topic", TOPIC, {"retention.ms": "86400000"})

    def force_a_leader(self) -> None:
        """Only `metrics` may lose a record. The workload's topics keep broker 4 throughout."""
        assert self._cluster.unclean_elections() == []
        create_partition(self._cluster, "metrics", [2, 3], {"min.insync.replicas": 1})
        self._cluster.stop(3)
        write(self._cluster, "metrics", ["only on 2"])
        self._cluster.stop(2)
        self._cluster.start(3)

        assert "OFFLINE" in self.page.run("Force a leader on an offline partition")
        wait_for_partitions(self._cluster, "metrics", "leader 3", lambda state: state.leader == 3)
        self._cluster.start(2)
        assert await_identical_replicas(self._cluster, "metrics") == [0]

    def end_a_transaction(self) -> None:
        create_partition(self._cluster, "payments", [2, 3, 4])
        producer = begin(transactional(self._cluster, "billing-1"), payments=["unpaid"])
        assert "Aborted the transaction" in self.page.run("End a stuck or hanging transaction")
        with pytest.raises(KafkaException, match="fenced"):
            producer.commit_transaction(PATIENCE_S)

    def _partitions(self, *topics: str) -> list[PartitionState]:
        address = self._cluster.live_addresses[0]
        found = [probe.partitions(address, topic) for topic in topics]
        assert all(found), f"one of {topics} does not exist"
        return [state for partitions in found for state in partitions]


@pytest.mark.timeout(900)
@pytest.mark.only_on("highwater")
@pytest.mark.parametrize("extent", ["some", pytest.param("all", marks=pytest.mark.slow)])
def test_procedures_lose_and_duplicate_nothing(
    lab: Lab, cluster: ProcessCluster, tmp_path: Path, extent: str
) -> None:
    do = Procedures(lab.stock_tools(cluster), cluster, tmp_path)
    steps = [do.change_the_factor, do.grow, do.remove_a_broker, do.replace_disks]
    if extent == "all":
        steps[2:2] = [do.move_by_hand, do.cancel_a_move]
        steps += [do.restart, do.change_settings, do.force_a_leader, do.end_a_transaction]

    with checked_workload(cluster, tmp_path / "history.jsonl") as workload:
        for step in steps:
            step()
            cluster.assert_no_crash()
            workload.assert_no_client_failed()
            workload.await_writes_since(time.monotonic())
    if extent == "all":
        assert do.page.not_run == set()
