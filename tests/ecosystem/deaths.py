"""Takes a program that copies records through the death of each broker."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from confluent_kafka import Consumer, TopicPartition

from harness import probe
from harness.child import Child, Command
from harness.cluster import Cluster, Settings
from harness.feeding import feeding
from harness.output import PARTITIONS, SHORT_WAITS, Output
from harness.rdkafka import Writer, client_settings, look_up_commits
from harness.state import wait_for_full_isr
from harness.waiting import PATIENCE_S, wait_for

SETTINGS: Settings = {
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "group.initial.rebalance.delay.ms": 0,
    # A topic that a program fails to create must not appear in another way.
    "auto.create.topics.enable": "false",
}

RECOVERY_S = 3 * PATIENCE_S

# A program that commits each record by itself would otherwise fall ever further behind.
_BACKLOG_MAX = 30


class Program(Child):
    def require_running(self) -> None:
        assert self.exit_code() is None, f"it exited with {self.exit_code()}"

    def await_that(self, what: str, holds: Callable[[], object]) -> None:
        def observe() -> object:
            self.require_running()
            return holds()

        wait_for(what, observe, within_s=RECOVERY_S)

    def await_topic(self, cluster: Cluster, topic: str) -> None:
        address = cluster.live_addresses[0]
        self.await_that(f"the topic {topic}", lambda: probe.partitions(address, topic))
        wait_for_full_isr(cluster, topic)


@contextmanager
def running(
    command: Command, directory: Path, variables: Mapping[str, str] | None = None
) -> Iterator[Program]:
    log = directory / "program.log"
    program = Program(command, stdout=log, stderr=log, variables=variables)
    try:
        yield program
    finally:
        program.kill()
        print(log.read_text()[-5000:])


def kill_each_broker(cluster: Cluster, topic: str, await_progress: Callable[[], None]) -> None:
    """Every leader and coordinator dies once, and the work must go on while it is away."""
    await_progress()
    for broker in cluster.brokers:
        cluster.kill(broker)
        await_progress()
        cluster.start(broker)
        for name in (topic, "__consumer_offsets", "__transaction_state"):
            if probe.partitions(cluster.live_addresses[0], name):
                wait_for_full_isr(cluster, name)


def copy_through_deaths(
    program: Program, source: Cluster, target: Cluster, topic: str = "output"
) -> tuple[list[int], Output]:
    """Writes numbers to "input" throughout. Returns them, and their copies in `topic`."""
    writer = Writer(source, "input", {**SHORT_WAITS, "enable.idempotence": True})

    written: list[int] = []

    def write(_: int) -> None:
        if (number := len(written)) < len(output.values()) + _BACKLOG_MAX:
            writer.send([str(number)], partition=number % PARTITIONS)
            written.append(number)

    def await_copies(count: int) -> None:
        def are_copied() -> bool:
            output.count()
            return set(range(count)) <= set(map(int, output.values()))

        program.await_that(f"copies of the first {count} numbers", are_copied)

    with closing(Output(target, topic)) as output:
        with feeding(write):
            for cluster, name in {source: "input", target: topic}.items():
                kill_each_broker(cluster, name, lambda: await_copies(len(written) + 4 * PARTITIONS))
        writer.assert_all_written()
        await_copies(len(written))
        output.read_to_the_end()
    return written, output


def committed(cluster: Cluster, group: str, topic: str) -> list[int]:
    partitions = [TopicPartition(topic, index) for index in range(PARTITIONS)]
    with closing(Consumer(client_settings(cluster, {**SHORT_WAITS, "group.id": group}))) as asking:
        return [each.offset for each in look_up_commits(asking, partitions)]


def by_partition(numbers: list[int]) -> list[list[str]]:
    return [[str(number) for number in numbers[index::PARTITIONS]] for index in range(PARTITIONS)]
