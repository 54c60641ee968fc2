"""Moves a real Kafka under load, while brokers die on both sides."""

import threading
from collections import Counter
from itertools import count

import pytest
from confluent_kafka import KafkaException, Producer

from harness import segments
from harness.cluster import Cluster, Settings
from harness.command import Highwater
from harness.effects import numbered, write
from harness.lab import Lab
from harness.linking import (
    ClusterLink,
    await_coordinator,
    await_in_sync,
    layout,
    new_topic,
    records,
)
from harness.processes import ProcessCluster
from harness.rdkafka import (
    Member,
    client_settings,
    commit_offset,
    committed_offset,
    delete_records,
    delete_topic,
)
from harness.stuck import begin, transactional
from harness.systems import Kafka
from harness.waiting import PATIENCE_S, wait_for
from link.clusters import SETTINGS, SMALL_JVM, OlderKafka, start

pytestmark = [pytest.mark.only_on("highwater"), pytest.mark.slow, pytest.mark.timeout(1200)]

# 3.0 is the last that cannot fetch by topic id, as 2.8 cannot.
SOURCES = {
    "4.4": (Kafka(variables=SMALL_JVM), 3),
    "3.9": (OlderKafka(variables=SMALL_JVM, version="3.9.1"), 1),
    "3.0": (OlderKafka(variables=SMALL_JVM, version="3.0.2"), 1),
}
TOPICS = ("plain", "compacted", "ledger", "trimmed")
COMPACTED: Settings = {
    "cleanup.policy": "compact",
    "segment.ms": 500,
    "min.cleanable.dirty.ratio": "0.01",
}


class Load(threading.Thread):
    """Writes to every topic, and commits two of each three transactions."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(daemon=True)
        self.turns = 0
        self._done = threading.Event()
        settings = {"enable.idempotence": "true", "compression.type": "lz4", "log_level": "0"}
        self._producer = Producer(client_settings(cluster, settings))
        self._transactor = transactional(cluster, "ledger")

    def run(self) -> None:
        numbers = count()
        while not self._done.wait(0.05):
            for number in (next(numbers) for _ in range(10)):
                # Some keys are never written again, so that batches keep some of their records.
                key = str(number if number % 17 == 0 else number % 5)
                for topic in ("plain", "compacted", "trimmed"):
                    self._producer.produce(topic, str(number), key, headers={"n": str(number)})
            self._transact(commits=self.turns % 3 > 0)
            self.turns += 1

    def _transact(self, *, commits: bool) -> None:
        self._transactor.begin_transaction()
        try:
            for partition in range(2):
                value = f"{'committed' if commits else 'aborted'} {self.turns}"
                self._transactor.produce("ledger", value, partition=partition)
            self._transactor.flush()
            if commits:
                return self._transactor.commit_transaction()
        except KafkaException as failure:
            if not failure.args[0].txn_requires_abort():
                raise
        return self._transactor.abort_transaction()

    def go_on_for(self, turns: int) -> None:
        goal = self.turns + turns
        wait_for("the load to go on", lambda: self.turns >= goal, within_s=3 * PATIENCE_S)

    def finish(self) -> None:
        self._done.set()
        self.join(PATIENCE_S)
        assert (self.is_alive(), self._producer.flush(PATIENCE_S)) == (False, 0)


def kill_a_leader_and_restart_it(cluster: Cluster, topic: str, load: Load) -> None:
    leader = await_in_sync(cluster, topic)
    cluster.kill(leader)
    if cluster.live_brokers:
        load.go_on_for(10)
    cluster.start(leader)
    for each in TOPICS:
        await_in_sync(cluster, each)
    load.go_on_for(10)


def read_in_java(lab: Lab, cluster: Cluster, number: int) -> list[str]:
    consumer = lab.stock_tools(cluster).consumer(
        "plain", "--group", "java", "--max-messages", str(number)
    )
    assert consumer.child.wait(3 * PATIENCE_S) == 0, consumer.child.stderr.read_text()
    return list(consumer.lines())


@pytest.mark.parametrize("version", SOURCES)
def test_a_kafka_moves_over_with_every_record_and_every_group(
    lab: Lab, highwater: Highwater, version: str
) -> None:
    system, brokers = SOURCES[version]
    kafka = start(lab, {"log.cleaner.dedupe.buffer.size": 4 << 20}, system=system, brokers=brokers)
    target = start(lab, brokers=3)
    new_topic(kafka, "plain", 3)
    new_topic(kafka, "ledger", 2)
    new_topic(kafka, "trimmed")
    new_topic(kafka, "compacted", configs=COMPACTED)
    write(kafka, "trimmed", numbered(500))
    delete_records(kafka, "trimmed", 123)
    load = Load(kafka)
    load.start()
    load.go_on_for(40)

    def has_gaps() -> bool:
        offsets = [record.offset for record in records(kafka, "compacted")]
        return len(offsets) < offsets[-1] / 2

    wait_for("Kafka to compact", has_gaps, within_s=3 * PATIENCE_S)
    link = ClusterLink(highwater, target, "old").create(kafka)
    read_before = read_in_java(lab, kafka, 150)
    with Member(kafka, "plain", "librdkafka") as member:
        rdkafka_before = member.read(100)
        member.commit()

    kill_a_leader_and_restart_it(target, "ledger", load)
    kill_a_leader_and_restart_it(kafka, "ledger", load)
    # A sole Kafka broker that is killed forgets a recent deletion.
    delete_records(kafka, "trimmed", 123)
    kill_a_leader_and_restart_it(target, "compacted", load)
    assert "still being written to" in link.refusal("promote", "--yes")
    load.finish()
    outcome = link.promote()
    assert (outcome["promoted"], outcome["groups"]) == (sorted(TOPICS), 2)

    for topic in ("plain", "ledger", "trimmed"):
        for isolation in ("read_committed", "read_uncommitted"):
            assert records(target, topic, isolation) == records(kafka, topic, isolation)
    assert records(target, "trimmed")[0].offset == 123
    assert {(it.value or b"").split()[0] for it in records(target, "ledger")} == {b"committed"}
    # Each side compacts in its own time.
    ours, theirs = records(target, "compacted"), records(kafka, "compacted")
    assert {it.key: it for it in ours} == {it.key: it for it in theirs}
    assert all(it.value == str(it.offset).encode() for it in ours)
    assert segments.record_count(target.replica(1, "compacted")) < ours[-1].offset

    everything = Counter((it.value or b"").decode() for it in records(kafka, "plain"))
    kafka.kill(*kafka.nodes)
    read_after = read_in_java(lab, target, everything.total() - len(read_before))
    assert Counter(read_before + read_after) == everything
    with Member(target, "plain", "librdkafka") as member:
        rdkafka_after = member.read(everything.total() - len(rdkafka_before))
    assert Counter(rdkafka_before + rdkafka_after) == everything


@pytest.mark.parametrize("version", SOURCES)
def test_a_kafka_at_rest_is_checked_copied_and_promoted(
    lab: Lab, highwater: Highwater, version: str
) -> None:
    kafka = ProcessCluster(
        SOURCES[version][0], lab.new_directory(), brokers=1, combined=True, settings=SETTINGS
    )
    lab.adopt(kafka)
    kafka.start_all()
    for topic in ("ledger", "remade", "trimmed"):
        new_topic(kafka, topic)
    write(kafka, "trimmed", numbered(50))
    delete_records(kafka, "trimmed", 23)
    writer = transactional(kafka, "ledger")
    begin(writer, ledger=["aborted"]).abort_transaction(PATIENCE_S)
    begin(writer, ledger=["committed"]).commit_transaction(PATIENCE_S)
    await_coordinator(kafka, "billing")
    commit_offset(kafka, "billing", "trimmed", 30)

    target = start(lab)
    link = ClusterLink(highwater, target, "old")
    check = link.command.succeeds("link", "check", "--from", kafka.bootstrap).decode()
    assert "would copy 3 topics" in check
    assert "  topic " not in check
    link.create(kafka).await_copied("ledger", 4)
    link.await_copied("remade", 0)
    # Each partition has to be checked against the source's leader again.
    link.run("pause")
    delete_topic(kafka, "remade")
    wait_for("the deletion", lambda: layout(kafka, "remade") == [])
    new_topic(kafka, "remade")
    write(kafka, "trimmed", ["later"])
    link.run("resume")

    assert "made it anew" in link.await_stop("remade")
    assert link.promote("ledger", "trimmed", "--timeout", 30)["warnings"] == []
    for topic in ("ledger", "trimmed"):
        assert records(target, topic) == records(kafka, topic) != []
    assert committed_offset(target, "billing", "trimmed") == 30
