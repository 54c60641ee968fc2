"""Links two clusters, and compares what they hold."""

import json
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from harness import probe
from harness.cluster import Cluster, Settings
from harness.codec import Message
from harness.command import Argument, Highwater
from harness.effects import ask
from harness.rdkafka import client_settings
from harness.waiting import PATIENCE_S, wait_for

Status = dict[str, Any]


class Record(NamedTuple):
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: object
    timestamp: tuple[int, int]


class ClusterLink:
    """The link `name` on `target`, as an operator sees it."""

    def __init__(self, highwater: Highwater, target: Cluster, name: str) -> None:
        self.name = name
        self._highwater = highwater
        self._target = target

    @property
    def command(self) -> Highwater:
        options = (*self._highwater.options, "--bootstrap-server", self._target.bootstrap)
        return replace(self._highwater, options=options)

    def run(self, action: str, *arguments: Argument) -> str:
        return self.command.succeeds("link", action, self.name, *arguments).decode()

    def refusal(self, action: str, *arguments: Argument) -> str:
        result = self.command.run("link", action, self.name, *arguments)
        assert result.returncode == 1, result
        return result.stderr.decode()

    def create(self, source: Cluster, *options: Argument) -> "ClusterLink":
        self.run("create", "--from", source.bootstrap, *options)
        return self

    def status(self) -> Status:
        status: Status = json.loads(self.run("status", "--json"))
        return status

    def promote(self, *arguments: Argument) -> Status:
        outcome: Status = json.loads(self.run("promote", "--yes", "--json", *arguments))
        return outcome

    def partitions(self, topic: str) -> list[Status]:
        found = (each for each in self.status()["topics"] if each["name"] == topic)
        return [partition for each in found for partition in each["partitions"]]

    def await_partitions(self, topic: str, accept: Callable[[Status], bool]) -> list[Status]:
        return wait_for(
            f"the partitions of {topic} to be as expected",
            lambda: self.partitions(topic),
            lambda seen: bool(seen) and all(map(accept, seen)),
        )

    def await_copied(self, topic: str, end: int) -> None:
        self.await_partitions(
            topic, lambda it: (it["state"], it["copied_offset"]) == ("caught_up", end)
        )

    def await_stop(self, topic: str) -> str:
        (stopped,) = self.await_partitions(topic, lambda it: it["state"] == "stopped")
        return str(stopped["reason"])


def admin(cluster: Cluster) -> AdminClient:
    return AdminClient({**client_settings(cluster), "log_level": 0})


def layout(cluster: Cluster, topic: str) -> list[Message]:
    """The topic's partitions. Unlike `probe`, this asks only what Kafka 3.0 serves."""
    request = {"topics": [{"name": topic}], "allow_auto_topic_creation": False}
    (found,) = ask(cluster, cluster.live_brokers[0], "Metadata", 9, request)["topics"]
    return sorted(found["partitions"], key=lambda partition: partition["partition_index"])


def await_in_sync(cluster: Cluster, topic: str) -> int:
    """Returns the leader of partition 0."""

    def is_whole(partition: Message) -> bool:
        is_led = partition["leader_id"] in cluster.live_brokers
        return is_led and len(partition["isr_nodes"]) == len(partition["replica_nodes"])

    seen = wait_for(
        f"every replica of {topic} to be in sync",
        lambda: layout(cluster, topic),
        lambda partitions: bool(partitions) and all(map(is_whole, partitions)),
    )
    return int(seen[0]["leader_id"])


def new_topic(
    cluster: Cluster, name: str, partitions: int = 1, configs: Settings | None = None
) -> None:
    """With as many replicas as the cluster's default."""
    client = admin(cluster)
    config = {setting: str(value) for setting, value in (configs or {}).items()}
    client.create_topics([NewTopic(name, partitions, config=config)])[name].result(PATIENCE_S)
    await_in_sync(cluster, name)


def await_coordinator(cluster: Cluster, group: str) -> None:
    """Apache Kafka names a coordinator a little before that broker knows that it is one."""

    def error() -> int | None:
        broker = probe.coordinator(cluster.live_addresses[0], group)
        request = {"group_id": group, "topics": None}
        return ask(cluster, broker, "OffsetFetch", 7, request)["error_code"] if broker else None

    wait_for(f"the coordinator of {group}", error, lambda code: code == 0)


def records(cluster: Cluster, topic: str, isolation: str = "read_committed") -> list[Record]:
    """All that a consumer can read now, by partition and offset."""
    settings = {
        "group.id": "unused",
        "enable.auto.commit": "false",
        "enable.partition.eof": "true",
        "check.crcs": "true",
        "isolation.level": isolation,
        "fetch.wait.max.ms": "10",
    }
    unread = set(range(len(layout(cluster, topic))))
    assert unread, f"there is no topic {topic}"
    found = []
    with closing(Consumer(client_settings(cluster, settings))) as consumer:
        consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in unread])
        while unread:
            message = consumer.poll(PATIENCE_S)
            assert message is not None, f"partitions {unread} of {topic} have no end"
            partition, offset, error = message.partition(), message.offset(), message.error()
            assert partition is not None
            if error:
                assert error.code() == KafkaError._PARTITION_EOF, error
                unread.discard(partition)
            else:
                assert offset is not None
                content = (message.key(), message.value(), message.headers(), message.timestamp())
                found.append(Record(partition, offset, *content))
    return sorted(found, key=lambda record: record[:2])


def values(cluster: Cluster, topic: str) -> list[str]:
    return [(record.value or b"").decode() for record in records(cluster, topic)]
