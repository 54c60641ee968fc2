"""Spring for Apache Kafka, aiokafka and kafka-go each copy one topic to another in a group."""

import sys
from pathlib import Path

import pytest

from ecosystem.deaths import Program, by_partition, committed, copy_through_deaths, running
from harness import drivers
from harness.cluster import Cluster
from harness.output import PARTITIONS
from harness.rdkafka import create_topic

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def await_commit_of_all(program: Program, cluster: Cluster, written: list[int]) -> None:
    ends = list(map(len, by_partition(written)))
    program.await_that(f"commits at {ends}", lambda: committed(cluster, "relay", "input") == ends)


def test_spring_declares_its_topic_and_copies_exactly_once(
    cluster: Cluster, tmp_path: Path
) -> None:
    settings = {
        "bootstrap-servers": cluster.bootstrap,
        "admin.fail-fast": "true",
        "consumer.auto-offset-reset": "earliest",
        "consumer.isolation-level": "read_committed",
        "producer.transaction-id-prefix": "relay-",
    }
    options = [f"--spring.kafka.{name}={value}" for name, value in settings.items()]
    with running([*drivers.ecosystem_java("spring", "relay.Relay"), *options], tmp_path) as spring:
        spring.await_topic(cluster, "output")
        written, output = copy_through_deaths(spring, cluster, cluster)
        await_commit_of_all(spring, cluster, written)
    assert output.partitions == by_partition(written)


def test_aiokafka_copies_exactly_once(cluster: Cluster, tmp_path: Path) -> None:
    create_topic(cluster, "output", PARTITIONS)
    script = Path(__file__).parent / "programs/aiokafka/relay.py"
    variables = {"PYTHONPATH": str(drivers.ECOSYSTEM / "aiokafka")}
    with running([sys.executable, script, cluster.bootstrap], tmp_path, variables) as relay:
        written, output = copy_through_deaths(relay, cluster, cluster)
        await_commit_of_all(relay, cluster, written)
    assert output.partitions == by_partition(written)


def test_kafka_go_copies_at_least_once(cluster: Cluster, tmp_path: Path) -> None:
    create_topic(cluster, "output", PARTITIONS)
    with running([drivers.ECOSYSTEM / "kafka-go/relay", cluster.bootstrap], tmp_path) as relay:
        written, output = copy_through_deaths(relay, cluster, cluster)
        await_commit_of_all(relay, cluster, written)
    assert set(output.values()) == set(map(str, written))
