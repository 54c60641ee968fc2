"""Kills brokers, and the instances of applications, in the middle of transactions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from typing import TypeVar

from harness import transactions
from harness.child import Child, Command
from harness.cluster import Cluster, Settings
from harness.output import PARTITIONS, Output
from harness.rdkafka import create_topic
from harness.state import wait_for_full_isr
from harness.waiting import PATIENCE_S, wait_for

T = TypeVar("T")

SETTINGS: Settings = {
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "group.initial.rebalance.delay.ms": 0,
    # A killed member keeps its partitions until its session ends.
    "group.min.session.timeout.ms": 4000,
    "group.consumer.min.session.timeout.ms": 4000,
    "group.consumer.session.timeout.ms": 4000,
    # librdkafka gives up on a heartbeat when the next is due, so a busy machine needs this long.
    "group.consumer.min.heartbeat.interval.ms": 1000,
    "group.consumer.heartbeat.interval.ms": 1000,
}

INSTANCES = (0, 1)
RECOVERY_S = 2 * PATIENCE_S


class Application(ABC):
    """Two instances of a program that writes to `output` in transactions."""

    def __init__(self, cluster: Cluster, directory: Path, output: str) -> None:
        create_topic(cluster, output, PARTITIONS)
        self.cluster = cluster
        self.bootstrap = cluster.bootstrap
        self.directory = directory
        self.output = Output(cluster, output)
        self.instances: dict[int, Child] = {}

    @abstractmethod
    def command(self, instance: int) -> Command: ...

    @abstractmethod
    def owns(self, instance: int) -> Callable[[str], bool]:
        """Whether a transactional id is the instance's now."""

    def launch(self, instance: int) -> None:
        log = self.directory / f"{self.output.topic}-{instance}.log"
        self.instances[instance] = Child(self.command(instance), stdout=log, stderr=log)

    def close(self) -> None:
        for child in self.instances.values():
            child.kill()
        self.output.close()

    def committed(self) -> int:
        """How many records of the output are visible. Fails if an instance has given up."""
        for child in self.instances.values():
            assert child.exit_code() is None, f"{child.stderr}:\n{child.stderr.read_text()[-3000:]}"
        return self.output.count()

    def await_committed(self, records: int) -> None:
        wait_for(
            f"{records} records in {self.output.topic}",
            self.committed,
            lambda seen: seen >= records,
            within_s=RECOVERY_S,
        )

    def await_new_commit(self) -> None:
        """Waits until a record is visible that lies beyond the output's present end."""
        ends = transactions.ends(self.cluster, self.output.topic)

        def has_passed() -> bool:
            self.committed()
            newest = zip(self.output.last_offsets, ends, strict=True)
            return any(offset >= end.high_watermark for offset, end in newest)

        wait_for(f"a new commit in {self.output.topic}", has_passed, within_s=RECOVERY_S)

    def kill_in_transaction(self) -> None:
        instance = self.pause_in_transaction()
        self.instances[instance].kill()
        self.launch(instance)

    def pause_in_transaction(self) -> int:
        """Returns an instance that is paused with records written, and no commit asked for."""
        turns = cycle(INSTANCES)

        def try_one() -> int | None:
            self.committed()
            instance = next(turns)
            is_its_own = self.owns(instance)
            self.instances[instance].pause()
            if any(map(is_its_own, transactions.open_ids(self.cluster, self.output.topic))):
                return instance
            self.instances[instance].resume()
            return None

        what = f"an open transaction in {self.output.topic}"
        paused = wait_for(what, try_one, lambda found: found is not None, within_s=RECOVERY_S)
        assert paused is not None
        return paused


def storm(cluster: Cluster, applications: Sequence[Application]) -> None:
    """Kills each broker in turn, so every leader and coordinator dies, and an instance of each
    application before it. Every application must commit again after every kill.
    """
    with ThreadPoolExecutor(len(applications)) as pool:

        def for_each(action: Callable[[Application], T]) -> list[T]:
            return list(pool.map(action, applications))

        for_each(Application.await_new_commit)
        for broker in cluster.brokers:
            for_each(Application.kill_in_transaction)
            for_each(Application.await_new_commit)

            paused = for_each(Application.pause_in_transaction)
            cluster.kill(broker)
            for application, instance in zip(applications, paused, strict=True):
                application.instances[instance].resume()
            for_each(Application.await_new_commit)

            cluster.start(broker)
            for topic in ("__transaction_state", "__consumer_offsets"):
                wait_for_full_isr(cluster, topic)
            for_each(lambda application: wait_for_full_isr(cluster, application.output.topic))
