"""kafka_exporter, which asks the brokers about their topics and groups at every scrape."""

import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ecosystem.deaths import running
from harness import web
from harness.cluster import Cluster
from harness.output import PARTITIONS, SHORT_WAITS
from harness.ports import LOOPBACK, free_ports
from harness.rdkafka import Writer, commit_offset
from harness.state import wait_for_full_isr
from harness.waiting import wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.skipif(
        not shutil.which("kafka_exporter"), reason="kafka_exporter is not installed"
    ),
]


def scrape(address: str, names: list[str]) -> dict[str, float]:
    """The sum of each metric's samples that are of the topic "input", or of no topic."""
    sums: dict[str, float] = {}
    with suppress(ConnectionError):
        _, text = web.request(f"http://{address}", "/metrics")
        for family in text_string_to_metric_families(text):
            samples = [it for it in family.samples if it.labels.get("topic", "input") == "input"]
            if family.name in names:
                sums[family.name] = sum(sample.value for sample in samples)
    return sums


def test_it_reports_offsets_lag_and_each_death(cluster: Cluster, tmp_path: Path) -> None:
    writer = Writer(cluster, "input", {**SHORT_WAITS, "enable.idempotence": True})
    for partition in range(PARTITIONS):
        commit_offset(cluster, "billing", "input", 0, partition)
    address = f"{LOOPBACK}:{free_ports(1)[0]}"

    def write_and_expect(*, under_replicated: int) -> None:
        writer.send(["one", "two", "three"])
        writer.assert_all_written()
        end = len(writer.acknowledged)
        commit_offset(cluster, "billing", "input", end - 2)
        expected = {
            "kafka_brokers": len(cluster.live_brokers),
            "kafka_topic_partitions": PARTITIONS,
            "kafka_topic_partition_current_offset": end,
            "kafka_topic_partition_under_replicated_partition": under_replicated,
            "kafka_consumergroup_current_offset": end - 2,
            "kafka_consumergroup_lag": 2,
        }
        wait_for(f"{expected}", lambda: scrape(address, list(expected)), lambda it: it == expected)

    servers = [f"--kafka.server={broker}" for broker in cluster.live_addresses]
    options = [f"--web.listen-address={address}", "--refresh.metadata=1s"]
    with running(["kafka_exporter", *servers, *options], tmp_path):
        write_and_expect(under_replicated=0)
        for broker in cluster.brokers:
            cluster.kill(broker)
            write_and_expect(under_replicated=PARTITIONS)
            cluster.start(broker)
            wait_for_full_isr(cluster, "__consumer_offsets")
            write_and_expect(under_replicated=0)
