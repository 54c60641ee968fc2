"""The clusters at either end of a link."""

from dataclasses import dataclass
from pathlib import Path

from harness import REPOSITORY
from harness.child import Command, run
from harness.cluster import Settings
from harness.lab import Lab
from harness.processes import ProcessCluster
from harness.systems import Highwater, Kafka, System

SETTINGS: Settings = {
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 2,
    "group.initial.rebalance.delay.ms": 0,
    "auto.create.topics.enable": "false",
    "log.cleaner.backoff.ms": 200,
}
SMALL_JVM = {
    "KAFKA_HEAP_OPTS": "-Xmx384M",
    "KAFKA_JVM_PERFORMANCE_OPTS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}


@dataclass
class OlderKafka(Kafka):
    version: str = ""

    def format(self, properties: Path) -> None:
        run([REPOSITORY / "scripts/older-kafka", self.version], timeout_s=600)
        arguments = ("--cluster-id", "b2xkZXIta2Fma2Etc291cg", "--config", properties)
        run([self._runner(), "short", "kafka.tools.StorageTool", "format", *arguments])

    def command(self, properties: Path) -> Command:
        return [self._runner(), "server", "kafka.Kafka", properties]

    def _runner(self) -> Path:
        return REPOSITORY / f"target/kafka-{self.version}/bin/kafka-run-class.sh"


def start(
    lab: Lab,
    settings: Settings | None = None,
    *,
    system: System | None = None,
    brokers: int = 1,
    http: bool = False,
) -> ProcessCluster:
    """Highwater's nodes have both roles. Kafka gets a controller of its own."""
    cluster = ProcessCluster(
        system or Highwater(),
        lab.new_directory(),
        brokers=brokers,
        combined=system is None,
        settings={**SETTINGS, **(settings or {})},
        http=http,
    )
    lab.adopt(cluster)
    cluster.start_all()
    return cluster
