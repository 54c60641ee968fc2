"""Copies the same topic from Apache Kafka to Highwater with a link and with MirrorMaker 2, and
times the promotion of 100 partitions that have caught up. Each cluster has three brokers, and each
partition three replicas.

A copy is timed from its first record in the target to its last, so neither tool's start counts.
"""

import argparse
import random
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import median

from confluent_kafka import Producer

from bench import markdown
from harness import drivers, probe
from harness.child import Child
from harness.cluster import Cluster
from harness.command import Highwater
from harness.effects import SETTINGS, ask
from harness.lab import Lab
from harness.linking import ClusterLink, await_coordinator, new_topic
from harness.processes import ProcessCluster
from harness.rdkafka import client_settings, commit_offset
from harness.systems import Kafka
from harness.waiting import PATIENCE_S, wait_for

TOPIC, PARTITIONS, RECORD_BYTES = "bulk", 12, 1024
PROMOTED_PARTITIONS = 100
COPY_S_MAX = 1800

# Tuned for bulk, as its defaults would send batches of 16 KiB.
MIRROR = f"""
clusters=old,new
old->new.enabled=true
old->new.topics={TOPIC}
replication.policy.class=org.apache.kafka.connect.mirror.IdentityReplicationPolicy
tasks.max=4
emit.heartbeats.enabled=false
emit.checkpoints.enabled=false
sync.topic.acls.enabled=false
old.consumer.max.poll.records=5000
new.producer.batch.size=524288
new.producer.linger.ms=20
new.plugin.discovery=service_load
"""


def fill(kafka: Cluster, count: int) -> None:
    new_topic(kafka, TOPIC, PARTITIONS)
    producer = Producer(client_settings(kafka, {"batch.size": 128 << 10, "linger.ms": 50}))
    noise = random.Random(0).randbytes(1 << 20)
    for number in range(count):
        start = number % (len(noise) - RECORD_BYTES)
        producer.produce(TOPIC, noise[start : start + RECORD_BYTES], partition=number % PARTITIONS)
        if number % 50_000 == 0:
            producer.flush(PATIENCE_S)
    assert producer.flush(PATIENCE_S) == 0
    assert stored(kafka) == count


def stored(cluster: Cluster) -> int:
    """The records that are committed."""
    states, total = probe.partitions(cluster.live_addresses[0], TOPIC), 0
    for leader in {state.leader for state in states if state.leader is not None}:
        led = (index for index, state in enumerate(states) if state.leader == leader)
        latest = [{"partition_index": index, "timestamp": -1} for index in led]
        request = {"replica_id": -1, "topics": [{"name": TOPIC, "partitions": latest}]}
        (answer,) = ask(cluster, leader, "ListOffsets", 2, request)["topics"]
        total += sum(max(0, partition["offset"]) for partition in answer["partitions"])
    return total


def rate_of(tool: Child, target: Cluster, count: int) -> float:
    """In MB/s, over the records that arrive after the first sight of any."""

    def copied() -> int:
        assert not tool.exit_code(), tool.stderr.read_text()[-4000:]
        return stored(target)

    first = wait_for("the copy to begin", copied, within_s=COPY_S_MAX)
    began = time.monotonic()
    wait_for("the copy to end", lambda: copied() >= count, within_s=COPY_S_MAX)
    return (count - first) * RECORD_BYTES / 1e6 / (time.monotonic() - began)


def with_link(kafka: Cluster, target: Cluster, directory: Path) -> Child:
    command = ClusterLink(Highwater(directory), target, "old").command
    return command.start("link", "create", "old", "--from", kafka.bootstrap, "--topics", TOPIC)


def with_mirror_maker(kafka: Cluster, target: Cluster, directory: Path) -> Child:
    properties = directory / "mirror.properties"
    servers = f"old.bootstrap.servers={kafka.bootstrap}\nnew.bootstrap.servers={target.bootstrap}\n"
    properties.write_text(MIRROR + servers)
    libs = drivers.ecosystem_java("mirror", "org.apache.kafka.connect.mirror.MirrorMaker")
    # The tests' JVM is tuned for a quick start, and this one for speed.
    command = ["java", "-server", "-Xmx1G", *libs[libs.index("-cp") :]]
    log = directory / "mirror.log"
    return Child([*command, properties, "--clusters", "new"], stdout=log, stderr=log)


def copy(tool: Callable[[Cluster, Cluster, Path], Child], kafka: Cluster, count: int) -> float:
    with tempfile.TemporaryDirectory() as name, Lab("highwater", Path(name)) as lab:
        target = lab.start_cluster(controllers=1, settings=SETTINGS)
        child = tool(kafka, target, Path(name))
        try:
            return rate_of(child, target, count)
        finally:
            child.kill()


def promotion_s(kafka: Cluster) -> float:
    with tempfile.TemporaryDirectory() as name, Lab("highwater", Path(name)) as lab:
        link = ClusterLink(Highwater(Path(name)), lab.start_cluster(), "old")
        link.create(kafka, "--topics", "wide").await_copied("wide", 1)
        began = time.monotonic()
        outcome = link.promote()
        assert (outcome["promoted"], outcome["groups"]) == (["wide"], 1)
        return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench link", description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    count = options.megabytes * 10**6 // RECORD_BYTES

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory() as name,
        closing(ProcessCluster(Kafka(), Path(name), settings=SETTINGS)) as kafka,
    ):
        kafka.start_all()
        fill(kafka, count)
        new_topic(kafka, "wide", PROMOTED_PARTITIONS)
        producer = Producer(client_settings(kafka))
        for partition in range(PROMOTED_PARTITIONS):
            producer.produce("wide", b"one", partition=partition)
        assert producer.flush(PATIENCE_S) == 0
        await_coordinator(kafka, "billing")
        commit_offset(kafka, "billing", "wide", 1)

        runs = [
            (
                copy(with_link, kafka, count),
                copy(with_mirror_maker, kafka, count),
                promotion_s(kafka),
            )
            for _ in range(options.runs)
        ]

    titles = (
        "A link, MB/s",
        "MirrorMaker 2, MB/s",
        f"Promoting {PROMOTED_PARTITIONS} partitions, s",
    )
    columns = list(zip(*runs, strict=True))
    rows = [
        [title, *(f"{pick(column):.2f}" for pick in (median, min, max))]
        for title, column in zip(titles, columns, strict=True)
    ]
    print(markdown.table([["", "Median", "Lowest", "Highest"], *rows]))
    print(f"\nThe link is {median(columns[0]) / median(columns[1]):.1f} times as fast.")


if __name__ == "__main__":
    main()
