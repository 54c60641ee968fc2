"""Clients from confluent-kafka, which wraps a current librdkafka."""

import syslog
from collections.abc import Iterable
from contextlib import closing
from typing import Self

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.admin._group import ConsumerGroupDescription
from confluent_kafka.cimpl import NewTopic

from harness.cluster import Cluster, Settings
from harness.state import wait_for_full_isr
from harness.waiting import PATIENCE_S, wait_for

# Time for a client to find the new coordinator. One that is refused for longer shows a fault.
_MOVE_MAX_S = 10


def client_settings(cluster: Cluster, settings: Settings | None = None) -> dict[str, str | int]:
    return {"bootstrap.servers": cluster.bootstrap, **cluster.client, **(settings or {})}


def _admin(cluster: Cluster) -> AdminClient:
    return AdminClient({**client_settings(cluster), "log_level": syslog.LOG_WARNING})


def create_topic(cluster: Cluster, topic: str, partitions: int = 1) -> None:
    admin = _admin(cluster)
    admin.create_topics([NewTopic(topic, partitions, 3)])[topic].result(PATIENCE_S)
    wait_for_full_isr(cluster, topic)


def create_partition(
    cluster: Cluster, topic: str, replicas: list[int], configs: Settings | None = None
) -> None:
    """Creates a topic of one partition, which the first replica leads."""
    admin = _admin(cluster)
    config = {name: str(value) for name, value in (configs or {}).items()}
    new_topic = NewTopic(topic, 1, replica_assignment=[replicas], config=config)
    admin.create_topics([new_topic])[topic].result(PATIENCE_S)
    wait_for_full_isr(cluster, topic)


def delete_topic(cluster: Cluster, topic: str) -> None:
    admin = _admin(cluster)
    admin.delete_topics([topic])[topic].result(PATIENCE_S)


def delete_records(cluster: Cluster, topic: str, before: int) -> None:
    admin = _admin(cluster)
    (deletion,) = admin.delete_records([TopicPartition(topic, 0, before)]).values()
    assert deletion.result(PATIENCE_S).low_watermark == before


def describe_group(cluster: Cluster, group: str) -> ConsumerGroupDescription:
    admin = _admin(cluster)
    answer = admin.describe_consumer_groups([group])[group]
    described: ConsumerGroupDescription = answer.result(PATIENCE_S)
    return described


def commit_offset(
    cluster: Cluster, group: str, topic: str, offset: int, partition: int = 0
) -> None:
    """In a group that has no members."""
    with closing(Consumer(client_settings(cluster, {"group.id": group}))) as consumer:
        # Unlike a commit, this waits for the coordinator to load.
        look_up_commits(consumer, [TopicPartition(topic, 0)])
        offsets = [TopicPartition(topic, partition, offset)]
        (committed,) = consumer.commit(offsets=offsets, asynchronous=False)
    assert committed.error is None, committed.error


def look_up_commits(consumer: Consumer, partitions: list[TopicPartition]) -> list[TopicPartition]:
    """Follows a coordinator that has moved, which librdkafka leaves to its caller."""

    def ask() -> list[TopicPartition]:
        try:
            return consumer.committed(partitions, PATIENCE_S)
        except KafkaException as refusal:
            if refusal.args[0].code() != KafkaError.NOT_COORDINATOR:
                raise
            return []

    return ask() or wait_for("an answer other than NOT_COORDINATOR", ask, within_s=_MOVE_MAX_S)


def committed_offset(cluster: Cluster, group: str, topic: str) -> int:
    """For partition 0. Negative if the group has committed none."""
    with closing(Consumer(client_settings(cluster, {"group.id": group}))) as consumer:
        (committed,) = look_up_commits(consumer, [TopicPartition(topic, 0)])
    assert committed.error is None, committed.error
    return committed.offset


class Writer:
    """A producer that keeps the outcome of every write."""

    def __init__(self, cluster: Cluster, topic: str, settings: Settings | None = None) -> None:
        self.producer = Producer(client_settings(cluster, settings))
        self.acknowledged: list[Message] = []
        self.failures: list[KafkaError] = []
        self._topic = topic

    def send(
        self,
        values: Iterable[str],
        *,
        key: str | None = None,
        partition: int = 0,
        timestamp_ms: int = 0,
    ) -> None:
        """A timestamp of 0 means now."""
        for value in values:
            self.producer.produce(
                self._topic,
                value.encode(),
                key=key,
                partition=partition,
                timestamp=timestamp_ms,
                on_delivery=self._settle,
            )

    def assert_all_written(self) -> None:
        unsettled = self.producer.flush(PATIENCE_S)
        assert (unsettled, self.failures[:5]) == (0, [])

    def _settle(self, error: KafkaError | None, message: Message) -> None:
        if error:
            self.failures.append(error)
        else:
            self.acknowledged.append(message)


class Member:
    """A subscribed consumer that keeps what it reads and counts its revocations."""

    def __init__(
        self, cluster: Cluster, topic: str, group: str, settings: Settings | None = None
    ) -> None:
        defaults = {
            "group.id": group,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": "false",
            "heartbeat.interval.ms": "200",
            "fetch.wait.max.ms": "100",
        }
        if (settings or {}).get("group.protocol") == "consumer":
            del defaults["heartbeat.interval.ms"]  # The broker sets it.
        self.consumer = Consumer(client_settings(cluster, {**defaults, **(settings or {})}))
        self.messages: list[Message] = []
        self.revocations = 0
        self.consumer.subscribe([topic], on_revoke=self._count_revocation)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.consumer.close()

    def poll(self) -> int:
        """Takes what has arrived, and returns how many records have been read in all."""
        for message in self.consumer.consume(100_000, 0.02):
            assert message.error() is None, message.error()
            self.messages.append(message)
        return len(self.messages)

    def partitions(self) -> set[int]:
        self.poll()
        return {assigned.partition for assigned in self.consumer.assignment()}

    def read(self, count: int) -> list[str]:
        """Waits until `count` records have been read in all, and returns every value."""
        wait_for(f"{count} records", self.poll, lambda read: read >= count)
        return [(message.value() or b"").decode() for message in self.messages]

    def commit(self) -> None:
        committed = self.consumer.commit(asynchronous=False)
        assert committed, "there was nothing to commit"
        assert [partition.error for partition in committed if partition.error] == []

    def _count_revocation(self, _: Consumer, _partitions: list[TopicPartition]) -> None:
        self.revocations += 1
