"""Apache Kafka's own command-line tools, pointed at a cluster's live brokers."""

import re
from collections.abc import Iterable, Set
from pathlib import Path

from harness import segments
from harness.child import Child, run
from harness.cluster import Cluster, Settings
from harness.console import ConsoleConsumer, ConsoleProducer
from harness.probe import PartitionState
from harness.state import wait_for_full_isr, wait_for_partitions
from harness.systems import kafka_tool
from harness.waiting import PATIENCE_S

PATIENT_PRODUCER: Settings = {"retries": 2**31 - 1, "request.timeout.ms": 30_000}
"""The Java client's defaults, which the console producer lowers to 3 retries and 1.5 s."""


class StockTools:
    def __init__(self, cluster: Cluster, directory: Path) -> None:
        self.cluster = cluster
        self._directory = directory
        self._children: list[Child] = []

    def run(self, tool: str, *arguments: str, timeout_s: float = PATIENCE_S) -> str:
        """Runs `kafka-<tool>.sh` to its end and returns what it printed."""
        return run(self._command(tool, arguments), timeout_s=timeout_s).stdout

    def failure(self, tool: str, *arguments: str) -> str:
        """Requires the tool to fail, and returns all that it printed."""
        result = run(self._command(tool, arguments), check=False)
        assert result.returncode != 0, f"kafka-{tool} succeeded: {result.stdout}"
        return result.stdout + result.stderr

    def spawn(self, tool: str, *arguments: str) -> Child:
        """Starts `kafka-<tool>.sh` in the background, until `close` at the latest."""
        stem = self._directory / f"{len(self._children)}-{tool}"
        child = Child(
            self._command(tool, arguments),
            stdout=stem.with_suffix(".out"),
            stderr=stem.with_suffix(".err"),
        )
        self._children.append(child)
        return child

    def close(self) -> None:
        for child in self._children:
            child.kill()

    def log_tails(self, lines: int = 15) -> dict[str, str]:
        return {
            child.stderr.stem: "\n".join(child.stderr.read_text().splitlines()[-lines:])
            for child in self._children
        }

    def create_topic(
        self,
        topic: str,
        *,
        replicas: Iterable[int] | None = None,
        partitions: int = 1,
        configs: Settings | None = None,
    ) -> None:
        """Creates one partition on `replicas`, or else `partitions` with three replicas each."""
        if replicas:
            shape = ["--replica-assignment", ":".join(map(str, replicas))]
        else:
            shape = ["--partitions", str(partitions), "--replication-factor", "3"]
        self.run("topics", "--create", "--topic", topic, *shape, *_each("--config", configs))
        wait_for_full_isr(self.cluster, topic)

    def describe(self, topic: str) -> list[PartitionState]:
        output = self.run("topics", "--describe", "--topic", topic)
        return [_parse_partition(line) for line in output.splitlines() if "\tPartition: " in line]

    def expect_state(
        self,
        topic: str,
        *,
        leader: int | None,
        isr: Set[int],
        elr: Set[int] = frozenset(),
        within_s: float = PATIENCE_S,
        since: float | None = None,
    ) -> None:
        """Requires this state on every live broker in time, and then from `kafka-topics`."""

        def matches(state: PartitionState) -> bool:
            return (state.leader, state.isr, state.elr) == (leader, isr, elr)

        what = f"Leader: {leader}, Isr: {sorted(isr)}, Elr: {sorted(elr)}"
        wait_for_partitions(self.cluster, topic, what, matches, within_s=within_s, since=since)
        (described,) = self.describe(topic)
        assert matches(described), f"expected {what}; kafka-topics shows {described}"

    def offsets(self, topic: str) -> list[str]:
        """The `topic:partition:offset` lines of `kafka-get-offsets`."""
        return self.run("get-offsets", "--topic", topic).split()

    def end_offsets(self, topic: str) -> list[int]:
        return [int(line.rsplit(":", 1)[1]) for line in self.offsets(topic)]

    def active_controller(self) -> int:
        status = self.run("metadata-quorum", "describe", "--status")
        leader = re.search(r"^LeaderId:\s+(\d+)$", status, re.MULTILINE)
        assert leader, status
        return int(leader[1])

    def dump_log(self, broker: int, topic: str) -> list[str]:
        """The values that `kafka-dump-log` finds in the broker's replica of partition 0."""
        files = ",".join(map(str, segments.files(self.cluster.replica(broker, topic))))
        output = run([kafka_tool("dump-log"), "--print-data-log", "--files", files]).stdout
        return re.findall(r" payload: (.*)$", output, re.MULTILINE)

    def producer(
        self, topic: str, *, acks: str = "all", properties: Settings | None = None
    ) -> ConsoleProducer:
        options = _each("--command-property", {"acks": acks, **(properties or {})})
        return ConsoleProducer(self.spawn("console-producer", "--topic", topic, *options))

    def write(self, topic: str, *lines: str, acks: str = "all") -> None:
        producer = self.producer(topic, acks=acks)
        producer.send(*lines)
        producer.assert_all_written()

    def refusal(self, topic: str, line: str) -> str:
        """Tries an `acks=all` write, and returns what the producer says of its failure."""
        producer = self.producer(topic)
        producer.send(line)
        return producer.finish()

    def consumer(self, topic: str, *arguments: str) -> ConsoleConsumer:
        child = self.spawn("console-consumer", "--topic", topic, "--from-beginning", *arguments)
        return ConsoleConsumer(child)

    def read(self, topic: str, *arguments: str, timeout_s: float = PATIENCE_S) -> list[str]:
        """Everything below the topic's high watermarks."""
        count = sum(self.end_offsets(topic))
        if count == 0:
            return []
        consumer = self.consumer(topic, "--max-messages", str(count), *arguments)
        assert consumer.child.wait(timeout_s) == 0, consumer.child.stderr.read_text()
        return consumer.lines()

    def read_partition(self, topic: str) -> list[str]:
        """Reads a topic of one partition without a group, so it needs no coordinator."""
        return self.read(topic, "--partition", "0")

    def _command(self, tool: str, arguments: Iterable[str]) -> list[str | Path]:
        server = ["--bootstrap-server", self.cluster.bootstrap]
        if tool == "cluster":  # Its options belong to its subcommands.
            return [kafka_tool(tool), *arguments, *server]
        return [kafka_tool(tool), *server, *arguments]


def _each(flag: str, settings: Settings | None) -> list[str]:
    return [word for name, value in (settings or {}).items() for word in (flag, f"{name}={value}")]


def _parse_partition(line: str) -> PartitionState:
    fields = dict(re.findall(r"\t(\w+): ([^\t]*)", line))

    def brokers(name: str) -> list[int]:
        return [int(broker) for broker in fields[name].split(",") if broker]

    leader = None if fields["Leader"] == "none" else int(fields["Leader"])
    return PartitionState(leader, brokers("Replicas"), set(brokers("Isr")), set(brokers("Elr")))
