"""The soak's load. All that it leaves behind is something that the cluster must later drop."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, Message, Producer

from harness.cluster import Cluster, Settings
from harness.rdkafka import client_settings, create_partition, delete_topic
from harness.waiting import PATIENCE_S

_SEGMENT_BYTES = 1 << 20
_COMPACTED: Settings = {"cleanup.policy": "compact", "segment.ms": 3000}
TOPICS: dict[str, Settings] = {
    "by-size": {"retention.bytes": 8 * _SEGMENT_BYTES, "segment.bytes": _SEGMENT_BYTES},
    "by-time": {"retention.ms": 10_000, "segment.ms": 2000},
    "by-key": _COMPACTED,
    # Compaction keeps a producer's last batch, so this grows unless producers expire.
    "visits": _COMPACTED,
}

_VALUE = bytes(1000)
_TICK_S = 0.1
_RECORDS_PER_TICK = 50
_LIVE_KEYS = 500


class Churn:
    def __init__(self, cluster: Cluster) -> None:
        self.stop = threading.Event()
        self.done = Counter[str]()
        self._cluster = cluster
        for number, (topic, configs) in enumerate(TOPICS.items()):
            first = number % len(cluster.brokers)
            replicas = cluster.brokers[first:] + cluster.brokers[:first]
            create_partition(cluster, topic, replicas, configs)

    def clients(self) -> list[Callable[[], None]]:
        """Each runs until `stop` is set, and raises if the cluster fails it."""
        return [self._write, self._follow, self._visit, self._join_groups, self._create_topics]

    def _write(self) -> None:
        """Each new key of the compacted topic is written twice, and later gets a tombstone."""
        producer, keys = self._producer(), itertools.count()
        for _ in self._every(_TICK_S):
            for key in itertools.islice(keys, _RECORDS_PER_TICK):
                producer.produce("by-size", _VALUE)
                producer.produce("by-time", _VALUE)
                producer.produce("by-key", _VALUE, f"{key:064}")
                producer.produce("by-key", _VALUE, f"{key - _LIVE_KEYS // 2:064}")
                producer.produce("by-key", None, f"{key - _LIVE_KEYS:064}")
            assert producer.flush(PATIENCE_S) == 0, "writes were not acknowledged"
            self.done["records written"] += 5 * _RECORDS_PER_TICK

    def _follow(self) -> None:
        with closing(self._consumer("steady", "classic")) as consumer:
            consumer.subscribe(list(TOPICS))
            for _ in self._every(_TICK_S):
                messages = consumer.consume(10_000, 0)
                self.done["records read"] += sum(not message.error() for message in messages)

    def _visit(self) -> None:
        for _ in self._every(_TICK_S):
            producer = self._producer()
            producer.produce("visits", b"here", "visitor")
            assert producer.flush(PATIENCE_S) == 0, "a new producer's write was not acknowledged"
            self.done["producers"] += 1

    def _join_groups(self) -> None:
        for number in self._every(0.5):
            protocol = "consumer" if number % 2 else "classic"
            with closing(self._consumer(f"brief-{number}", protocol)) as consumer:
                consumer.subscribe(["visits"])
                message = consumer.poll(PATIENCE_S)
                assert message is not None, "a new group read nothing"
                assert message.error() is None, message.error()
                consumer.commit(message=message, asynchronous=False)
            self.done["groups"] += 1

    def _create_topics(self) -> None:
        for number in self._every(1):
            create_partition(self._cluster, f"brief-{number}", self._cluster.brokers)
            delete_topic(self._cluster, f"brief-{number}")
            self.done["topics"] += 1

    def _every(self, interval_s: float) -> Iterator[int]:
        """A turn that is late is not made up for, so the load never exceeds its rate."""
        for number in itertools.count():
            due = time.monotonic() + interval_s
            yield number
            if self.stop.wait(max(due - time.monotonic(), 0)):
                return

    def _producer(self) -> Producer:
        def refuse(error: KafkaError | None, message: Message) -> None:
            raise AssertionError(f"a write to {message.topic()} failed: {error}")

        settings = client_settings(self._cluster, {"enable.idempotence": True})
        return Producer({**settings, "delivery.report.only.error": True, "on_delivery": refuse})

    def _consumer(self, group: str, protocol: str) -> Consumer:
        settings = {"group.id": group, "group.protocol": protocol, "auto.offset.reset": "earliest"}
        return Consumer(client_settings(self._cluster, settings))
