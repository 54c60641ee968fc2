"""What uses the cluster beside the checked workload. Each takes a turn after every restart."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from confluent_kafka import KafkaException, Message, Producer, TopicPartition

from harness import probe, segments
from harness.cluster import Cluster
from harness.command import Highwater
from harness.effects import write
from harness.linking import ClusterLink, new_topic, records
from harness.live_settings import LiveSettings, Resource
from harness.processes import ProcessCluster
from harness.rdkafka import (
    Member,
    Writer,
    client_settings,
    committed_offset,
    create_partition,
    create_topic,
    delete_topic,
)
from harness.waiting import PATIENCE_S, wait_for


def _texts(messages: list[Message]) -> Iterator[tuple[str, str]]:
    return (((each.key() or b"").decode(), (each.value() or b"").decode()) for each in messages)


class Table:
    """A compacted topic, which a group of the consumer protocol follows."""

    TOPIC = "table"
    GROUP = "follows-the-table"
    _KEYS_A_TURN = 12

    def __init__(self, cluster: Cluster) -> None:
        configs = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0"}
        create_partition(cluster, self.TOPIC, cluster.brokers, configs)
        self._cluster = cluster
        self._latest: dict[str, str] = {}
        self._turns = 0
        self._end = 0
        self._writer = Writer(cluster, self.TOPIC, {"enable.idempotence": "true"})
        self._member = Member(cluster, self.TOPIC, self.GROUP, {"group.protocol": "consumer"})

    def close(self) -> None:
        self._member.consumer.close()

    def take_turn(self) -> None:
        """Overwrites all but one of the last turn's keys, so that each turn leaves a record."""
        if self._end:
            assert committed_offset(self._cluster, self.GROUP, self.TOPIC) == self._end
        for number in range(self._turns, self._turns + self._KEYS_A_TURN):
            key, value = f"key {number}", f"turn {self._turns}".ljust(1000)
            self._writer.send([value], key=key)
            self._latest[key] = value
        self._writer.assert_all_written()
        self._turns += 1
        self._end += self._KEYS_A_TURN
        self._await_latest(self._member)
        wait_for("the commit to be accepted", self._commit)

    def assert_compacted_and_whole(self) -> None:
        replicas = [self._cluster.replica(node, self.TOPIC) for node in self._cluster.brokers]
        wait_for(
            f"every replica to drop most of {self._end} records",
            lambda: max(map(segments.record_count, replicas)),
            lambda count: count < self._end / 2,
        )
        with Member(self._cluster, self.TOPIC, "reads-the-table-afresh") as member:
            self._await_latest(member)

    def _await_latest(self, member: Member) -> None:
        wait_for(
            f"offset {self._end - 1} to be read",
            lambda: member.poll() and member.messages[-1].offset(),
            lambda offset: offset == self._end - 1,
        )
        assert dict(_texts(member.messages)) == self._latest

    def _commit(self) -> bool:
        """A member is refused while it finds its coordinator again."""
        self._member.poll()
        with suppress(KafkaException):
            offsets = [TopicPartition(self.TOPIC, 0, self._end)]
            [answer] = self._member.consumer.commit(offsets=offsets, asynchronous=False)
            return answer.error is None
        return False


class Churn:
    """Creates a topic, and deletes the one of the turn before."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._topics: list[str] = []

    def take_turn(self) -> None:
        for previous in self._topics[-1:]:
            assert self._traces(previous) == 2 * len(self._cluster.brokers)
            delete_topic(self._cluster, previous)
        self._topics.append(f"churn{len(self._topics)}")
        create_topic(self._cluster, self._topics[-1])
        writer = Writer(self._cluster, self._topics[-1])
        writer.send(["a record"])
        writer.assert_all_written()

    def assert_deleted_topics_are_gone(self) -> None:
        wait_for(
            "no deleted topic to be listed or stored",
            lambda: [topic for topic in self._topics[:-1] if self._traces(topic)],
            lambda left: not left,
        )

    def _traces(self, topic: str) -> int:
        """One for each broker that lists the topic, and one for each that stores it."""
        return sum(
            bool(probe.partitions(self._cluster.nodes[broker].address, topic))
            + bool(segments.files(self._cluster.replica(broker, topic)))
            for broker in self._cluster.brokers
        )


def transactional_producer(cluster: Cluster) -> Producer:
    settings = {"transactional.id": "payments", "transaction.timeout.ms": "600000"}
    return Producer(client_settings(cluster, settings))


class Payments:
    """Commits and aborts in turn, and leaves a transaction open across each restart."""

    TOPIC = "payments"
    _PARTITIONS = range(3)

    def __init__(self, cluster: Cluster) -> None:
        create_topic(cluster, self.TOPIC, len(self._PARTITIONS))
        self._cluster = cluster
        self._producer = transactional_producer(cluster)
        self._producer.init_transactions(PATIENCE_S)
        self._turns = 0
        self._committed: list[str] = []
        self._open = self._begin()

    def take_turn(self) -> None:
        self._end(commits=self._turns % 2 == 0)
        self._turns += 1
        self._open = self._begin()

    def assert_only_commits_are_read(self) -> None:
        """The last transaction commits, so a reader that has it has passed all the others."""
        self._end(commits=True)
        settings = {"isolation.level": "read_committed"}
        with Member(self._cluster, self.TOPIC, "reads-payments", settings) as member:
            wait_for(
                "the last transaction to be read",
                lambda: member.read(1),
                lambda values: set(values).issuperset(self._open),
            )
            assert sorted(member.read(1)) == sorted(self._committed)

    def _begin(self) -> list[str]:
        self._producer.begin_transaction()
        return self._write("first")

    def _end(self, *, commits: bool) -> None:
        self._open += self._write("second")
        if commits:
            self._producer.commit_transaction(PATIENCE_S)
            self._committed += self._open
        else:
            self._producer.abort_transaction(PATIENCE_S)

    def _write(self, half: str) -> list[str]:
        values = [f"{half} half of {self._turns} in {index}" for index in self._PARTITIONS]
        for index, value in enumerate(values):
            self._producer.produce(self.TOPIC, value.encode(), partition=index)
        assert self._producer.flush(PATIENCE_S) == 0
        return values


class Security:
    """Stores a user and a quota, and has each node enforce ACLs from its next start."""

    _SET_USER = ("users", "set", "ann")
    _SET_QUOTA = ("quotas", "set", "--user", "ann", "producer_byte_rate=1000")
    # The nodes and the other tenants have no login.
    _AUTHORIZER = (
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\n"
        "super.users=User:ANONYMOUS\n"
    )

    def __init__(self, cluster: ProcessCluster) -> None:
        self._cluster = cluster

    def assert_refused(self) -> None:
        for change in (self._SET_USER, self._SET_QUOTA):
            assert "highwater upgrade" in self._on(1).fails(*change, stdin=b"ann-secret")

    def begin(self) -> None:
        for change in (self._SET_USER, self._SET_QUOTA):
            self._on(1).succeeds(*change, stdin=b"ann-secret")
        for node in self._cluster.processes.values():
            node.properties.write_text(node.properties.read_text() + self._AUTHORIZER)

    def assert_in_force(self) -> None:
        self._on(1).succeeds("acls", "add", "User:ann", "--producer", "--topic", "granted")
        for broker in map(self._on, self._cluster.brokers):
            self._assert_in_force_on(broker)

    def _assert_in_force_on(self, broker: Highwater) -> None:
        def may_write(topic: str) -> bool:
            return broker.run("can-i", "write", "topic", topic, "--as", "User:ann").returncode == 0

        wait_for("the ACL to arrive", lambda: may_write("granted"))
        assert not may_write("another")
        users = json.loads(broker.succeeds("users", "list", "--json"))["users"]
        assert {each["user"] for each in users} == {"ann"}
        assert json.loads(broker.succeeds("quotas", "list", "--json"))["entities"] == [
            {"entity": {"user": "ann"}, "quotas": {"producer_byte_rate": 1000}}
        ]

    def _on(self, broker: int) -> Highwater:
        return Highwater(Path(), ("--bootstrap-server", self._cluster.nodes[broker].address))


class Follower:
    """Follows a topic of another cluster."""

    _TOPIC = "linked"

    def __init__(self, cluster: Cluster, source: Cluster) -> None:
        new_topic(source, self._TOPIC)
        self._cluster, self._source = cluster, source
        self._link = ClusterLink(Highwater(Path()), cluster, "other")

    def assert_refused(self) -> None:
        assert "highwater upgrade" in self._link.refusal("create", "--from", self._source.bootstrap)

    def begin(self) -> None:
        write(self._source, self._TOPIC, ["before"])
        self._link.create(self._source).await_copied(self._TOPIC, 1)

    def assert_still_follows(self) -> None:
        write(self._source, self._TOPIC, ["after"])
        self._link.await_copied(self._TOPIC, 2)
        assert records(self._cluster, self._TOPIC) == records(self._source, self._TOPIC)


class OwnSettings:
    """Gives a group and a listener settings of their own."""

    def __init__(self, cluster: Cluster) -> None:
        address = cluster.nodes[1].address
        listener = "listener.name.plaintext.max.connections"
        self._changes = [
            (LiveSettings(address, Resource.GROUP, "own"), "consumer.session.timeout.ms", "50000"),
            (LiveSettings(address, Resource.BROKER, 1), listener, "5000"),
        ]

    def assert_refused(self) -> None:
        for settings, name, value in self._changes:
            assert "highwater upgrade" in settings.refusal({name: value})

    def begin(self) -> None:
        for settings, name, value in self._changes:
            settings.change({name: value})

    def assert_kept(self) -> None:
        for settings, name, value in self._changes:
            assert settings.value(name) == value


class Balancer:
    """Has the controller balance the cluster while the nodes restart."""

    _TOPIC = "lopsided"
    _APPLY = ("balance", "--apply", "--yes")

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._highwater = Highwater(Path(), ("--bootstrap-server", cluster.bootstrap))

    def assert_refused(self) -> None:
        for number in range(len(self._cluster.brokers)):
            create_partition(self._cluster, f"{self._TOPIC}{number}", self._cluster.brokers)
        assert "highwater upgrade" in self._highwater.fails(*self._APPLY)

    def begin(self) -> None:
        self._highwater.succeeds(*self._APPLY)

    def assert_finished(self) -> None:
        self._highwater.succeeds("balance", "--wait")
        assert b"the balance is finished" in self._highwater.succeeds("events")
