"""A cluster of the old release rolls forward, back and forward again, and is raised, under load."""

import json
import shutil
import time
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import KafkaException

from harness.checked import OFFSETS_TOPIC, checked_workload
from harness.cluster import Settings
from harness.lab import Lab
from harness.processes import ProcessCluster, ProcessNode
from harness.rdkafka import create_topic
from harness.state import wait_for_full_isr
from harness.waiting import PATIENCE_S, wait_for
from harness.workload import PARTITIONS, TOPIC, Workload
from upgrade.releases import (
    Release,
    active_last,
    commands,
    new_release,
    old_release,
    request_level,
    start_as,
)
from upgrade.tenants import (
    Balancer,
    Churn,
    Follower,
    OwnSettings,
    Payments,
    Security,
    Table,
    transactional_producer,
)

INVALID_UPDATE_VERSION = 95

SETTINGS: Settings = {
    "group.initial.rebalance.delay.ms": 0,
    "group.consumer.heartbeat.interval.ms": 500,
    "log.cleaner.backoff.ms": 200,
    "log.segment.bytes": 16_384,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    # So short that a controller that has missed a turn needs a snapshot from its leader.
    "metadata.snapshot.interval.entries": 2,
}


@pytest.fixture(params=["separate", pytest.param("combined", marks=pytest.mark.slow)])
def cluster(request: pytest.FixtureRequest, lab: Lab) -> ProcessCluster:
    combined = request.param == "combined"
    cluster = ProcessCluster(
        old_release(), lab.new_directory(), settings=SETTINGS, combined=combined
    )
    lab.adopt(cluster)
    cluster.start_all()
    create_topic(cluster, TOPIC, len(PARTITIONS))
    return cluster


class Operator:
    """Restarts one node at a time, and requires after each that the cluster serves everyone."""

    def __init__(self, cluster: ProcessCluster, workload: Workload, table: Table) -> None:
        self.old, self.new = old_release(), new_release()
        self.churn = Churn(cluster)
        self.payments: Payments | None = None
        self._cluster = cluster
        self._workload = workload
        self._table = table

    def controllers_first(self) -> list[int]:
        return list(dict.fromkeys([*active_last(self._cluster), *self._cluster.brokers]))

    def brokers_first(self) -> list[int]:
        return list(self._cluster.brokers) + [
            node for node in self._cluster.controllers if node not in self._cluster.brokers
        ]

    def roll(self, release: Release, nodes: list[int], killed: list[int]) -> None:
        for node in nodes:
            print(f"node {node} is {'killed' if node in killed else 'stopped'}: {release.binary}")
            (self._cluster.kill if node in killed else self._cluster.stop)(node)
            if node not in self._cluster.brokers:
                self._await_writes()
                self.churn.take_turn()
            if self._old_nodes() == [node]:
                self.assert_raise_is_refused()
            start_as(self._cluster, node, release)
            self.await_health()
            if node in self._cluster.brokers:
                self.churn.take_turn()
            self._table.take_turn()
            if self.payments:
                self.payments.take_turn()
            if self._old_nodes():
                self.assert_raise_is_refused()

    def await_health(self) -> None:
        commands(self._cluster, self.old).succeeds("health", "--wait")
        for topic in (TOPIC, OFFSETS_TOPIC):
            wait_for_full_isr(self._cluster, topic)
        self._await_writes()

    def assert_raise_is_refused(self) -> None:
        """By the command, and by the cluster itself."""
        result = commands(self._cluster, self.new).run("upgrade", "--yes", "--json")
        assert result.returncode == 1
        upgraded = [node for node in self._cluster.live_brokers if node not in self._old_nodes()]
        if upgraded:
            assert json.loads(result.stdout)["level"] == 0
            code, message = request_level(self._cluster.nodes[upgraded[0]].address, 1)
            assert code == INVALID_UPDATE_VERSION, message
            assert any(str(node) in message for node in self._old_nodes()), message

    def raise_level(self) -> None:
        run = commands(self._cluster, self.new).succeeds
        assert json.loads(run("upgrade", "--yes", "--json"))["raised"]
        status = json.loads(run("upgrade", "--status", "--json"))
        assert status["level"] == status["newest_level"] > 0

    def assert_old_commands_work(self) -> None:
        run = commands(self._cluster, self.old).succeeds
        assert run("health", "--wait").startswith(b"Healthy")
        explained = json.loads(run("explain", TOPIC, "--json"))["partitions"]
        assert len(explained) == len(PARTITIONS)
        assert b"Brokers: 1, 2, 3 active." in run("explain")
        assert all(json.loads(line) for line in run("events", "--json").splitlines())
        assert Table.TOPIC.encode() in run("events")
        groups = {each["group"] for each in json.loads(run("groups", "--json"))["groups"]}
        assert groups >= {"chaos", Table.GROUP}
        assert TOPIC.encode() in run("groups", "chaos")

    def assert_old_release_cannot_run(self, node: int) -> None:
        """Neither on the node's own disk, nor on a blank one."""
        self._cluster.stop(node)
        process = self._cluster.processes[node]
        process.system = self.old
        stored = contents(process.data)
        assert "which this release cannot read" in error_of_start(process)
        assert contents(process.data) == stored

        kept = process.data.rename(process.data.with_name("kept"))
        if node not in self._cluster.brokers:
            # It cannot decode what would tell it to stop, so the others say so for it.
            process.launch()
            wait_for(
                "a warning about the old controller",
                lambda: "".join(each.log() for each in self._cluster.nodes.values()),
                lambda logs: f"controller {node} cannot follow the metadata" in logs,
            )
            process.kill()
        else:
            assert "feature level" in error_of_start(process)
        shutil.rmtree(process.data)
        kept.rename(process.data)

        start_as(self._cluster, node, self.new)
        self.await_health()

    def _old_nodes(self) -> list[int]:
        return [node for node, each in self._cluster.processes.items() if each.system == self.old]

    def _await_writes(self) -> None:
        self._cluster.assert_no_crash()
        self._workload.assert_no_client_failed()
        self._workload.await_writes_since(time.monotonic())


def contents(directory: Path) -> dict[Path, bytes]:
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def error_of_start(process: ProcessNode) -> str:
    process.launch()
    assert process.child.wait() == 1
    return process.log().splitlines()[-1]


def assert_transactions_are_refused(cluster: ProcessCluster) -> None:
    with pytest.raises(KafkaException) as refusal:
        transactional_producer(cluster).init_transactions(PATIENCE_S)
    assert "highwater upgrade" in str(refusal.value)


@pytest.mark.timeout(900)
@pytest.mark.only_on("highwater")
def test_an_upgrade_and_its_rollback_lose_nothing(
    lab: Lab, cluster: ProcessCluster, tmp_path: Path
) -> None:
    with (
        checked_workload(cluster, tmp_path / "history.jsonl") as workload,
        closing(Table(cluster)) as table,
    ):
        operator, security = Operator(cluster, workload, table), Security(cluster)
        follower = Follower(cluster, lab.start_cluster(brokers=1, controllers=1))
        table.take_turn()

        operator.roll(operator.new, operator.controllers_first(), killed=[2])
        operator.assert_old_commands_work()
        assert_transactions_are_refused(cluster)
        security.assert_refused()
        follower.assert_refused()
        Balancer(cluster).assert_refused()
        OwnSettings(cluster).assert_refused()
        operator.roll(operator.old, operator.controllers_first(), killed=[1, 102])
        operator.roll(operator.new, operator.brokers_first(), killed=[3, 101, 103])

        operator.raise_level()
        operator.assert_old_commands_work()
        for node in {cluster.brokers[0], cluster.controllers[0]}:
            operator.assert_old_release_cannot_run(node)

        operator.payments = Payments(cluster)
        security.begin()
        follower.begin()
        Balancer(cluster).begin()
        OwnSettings(cluster).begin()
        operator.roll(operator.new, operator.controllers_first(), killed=[2])
        operator.payments.assert_only_commits_are_read()
        security.assert_in_force()
        follower.assert_still_follows()
        Balancer(cluster).assert_finished()
        OwnSettings(cluster).assert_kept()
        operator.assert_old_commands_work()
        table.assert_compacted_and_whole()
        operator.churn.assert_deleted_topics_are_gone()

    assert cluster.unclean_elections() == []
    logs = "".join(node.log() for node in cluster.nodes.values())
    assert "panicked" not in logs
    assert cluster.controllers == cluster.brokers or "installed a snapshot" in logs
