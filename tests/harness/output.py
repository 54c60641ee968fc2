"""Reads what an application wrote."""

from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from harness import transactions
from harness.cluster import Cluster
from harness.rdkafka import client_settings
from harness.waiting import wait_for

PARTITIONS = 3

SHORT_WAITS = {
    "reconnect.backoff.max.ms": 500,
    "retry.backoff.max.ms": 300,
    "topic.metadata.refresh.interval.ms": 2000,
    "metadata.max.age.ms": 900_000,
    "log_level": 0,
}


class Output:
    """A consumer of a whole topic, which keeps each partition's values."""

    def __init__(self, cluster: Cluster, topic: str, isolation: str = "read_committed") -> None:
        self.topic = topic
        self.partitions: list[list[str]] = [[] for _ in range(PARTITIONS)]
        self.last_offsets = [-1] * PARTITIONS
        self._cluster = cluster
        self._reached = [0] * PARTITIONS
        settings: dict[str, str | int] = {
            **SHORT_WAITS,
            "group.id": f"reader-of-{topic}",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": isolation,
            "fetch.error.backoff.ms": 200,
        }
        self._consumer = Consumer(client_settings(cluster, settings))
        self._consumer.assign(
            [TopicPartition(topic, index, OFFSET_BEGINNING) for index in range(PARTITIONS)]
        )

    def close(self) -> None:
        self._consumer.close()

    def count(self) -> int:
        """Takes what has arrived, and returns how many records have been read in all."""
        while (message := self._consumer.poll(0)) is not None:
            index, error = message.partition() or 0, message.error()
            if error is None:
                self.partitions[index].append((message.value() or b"").decode())
                self.last_offsets[index] = message.offset() or 0
            elif error.code() == KafkaError._PARTITION_EOF:
                self._reached[index] = message.offset() or 0
        return sum(map(len, self.partitions))

    def values(self) -> list[str]:
        return [value for partition in self.partitions for value in partition]

    def read_to_the_end(self) -> None:
        """Waits until no transaction is open, and for all that is in the topic then."""
        ends = transactions.await_none_open(self._cluster, self.topic)

        def behind() -> list[int]:
            self.count()
            return [i for i, end in enumerate(ends) if self._reached[i] < end.high_watermark]

        wait_for(f"the end of {self.topic}", behind, lambda left: not left)


def read(cluster: Cluster, topic: str, isolation: str = "read_committed") -> Output:
    with closing(Output(cluster, topic, isolation)) as output:
        output.read_to_the_end()
    return output


def final(cluster: Cluster, followed: Output) -> Output:
    """Requires that a new reader sees the same as one that read through the kills, and that the
    kills left aborted records for both to pass over.
    """
    followed.read_to_the_end()
    assert read(cluster, followed.topic).partitions == followed.partitions
    assert len(read(cluster, followed.topic, "read_uncommitted").values()) > followed.count()
    return followed
