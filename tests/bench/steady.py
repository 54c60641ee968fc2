"""Saturates three brokers and three controllers with acks=all writes, beside CPU hogs, under a CPU
quota and with network jitter. Fails if a controller fences a broker or changes a partition's leader
or ISR. It needs root, iptables and nftables.

A calm comes first, so that the fault detectors have their shortest limits when all of that begins.
Each writer fills a topic, deletes it and starts another, which bounds the use of the disk.
"""

import argparse
import itertools
import os
import re
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from confluent_kafka import KafkaError, Message, Producer

from bench.noise import Noise
from harness import REPOSITORY, changes
from harness.network import Network, isolate_or_skip
from harness.processes import ProcessCluster
from harness.rdkafka import create_topic, delete_topic
from harness.systems import Highwater
from harness.waiting import PATIENCE_S

RECORD_BYTES = (1024, 16 * 1024, 128 * 1024)
"""One writer for each."""

PARTITIONS = 6
TOPIC_BYTES = 800 * 10**6
DISK_BYTES_MAX = 14 * 10**9
REPORT_INTERVAL_S = 15
CALM_S = 15

BROKERS, CONTROLLERS = (1, 2, 3), (101, 102, 103)

DETECTORS = {
    "a silent broker": r"broker \d+ was silent",
    "a stalled follower": r"follower \d+ stood still",
    "a hung disk": r"a disk was silent",
}
"""What each logs when a delay takes more than half of its limit."""


class Load:
    def __init__(self, cluster: ProcessCluster) -> None:
        self.stop = threading.Event()
        self.written_bytes = dict.fromkeys(RECORD_BYTES, 0)
        self._cluster = cluster

    def write_topics(self, record_bytes: int) -> None:
        for number in itertools.count():
            if self.stop.is_set():
                return
            topic = f"steady-{record_bytes}-{number}"
            create_topic(self._cluster, topic, PARTITIONS)
            self._fill(topic, bytes(record_bytes))
            delete_topic(self._cluster, topic)

    def _fill(self, topic: str, value: bytes) -> None:
        def refuse(error: KafkaError | None, _: Message) -> None:
            raise AssertionError(f"a write to {topic} failed: {error}")

        producer = Producer(
            {
                "bootstrap.servers": self._cluster.bootstrap,
                "enable.idempotence": True,
                "queue.buffering.max.kbytes": 32 * 1024,
                "delivery.report.only.error": True,
                "on_delivery": refuse,
            }
        )
        left = TOPIC_BYTES // len(value)
        while left and not self.stop.is_set():
            try:
                producer.produce(topic, value, partition=left % PARTITIONS)
            except BufferError:
                producer.poll(0.005)
            else:
                left -= 1
                self.written_bytes[len(value)] += len(value)
        assert producer.flush(PATIENCE_S) == 0, f"writes to {topic} were not acknowledged"


def disk_bytes(directory: Path) -> int:
    total = 0
    with suppress(FileNotFoundError):  # A topic is being deleted; the next look will be whole.
        for segment in directory.rglob("*.log"):
            total += segment.stat().st_size
    return total


def processor_ticks() -> tuple[int, int]:
    """The machine's busy time, and all of its time."""
    with Path("/proc/stat").open() as stat:
        ticks = [int(field) for field in stat.readline().split()[1:9]]
    idle, waiting_for_disk = ticks[3:5]
    return sum(ticks) - idle - waiting_for_disk, sum(ticks)


def write_calmly(cluster: ProcessCluster) -> None:
    create_topic(cluster, "calm", PARTITIONS)
    producer = Producer({"bootstrap.servers": cluster.bootstrap, "enable.idempotence": True})
    for number in range(10 * CALM_S):
        producer.produce("calm", b"calm", partition=number % PARTITIONS)
        time.sleep(0.1)
    assert producer.flush(PATIENCE_S) == 0, "writes were not acknowledged"


def print_nearest_calls(cluster: ProcessCluster) -> None:
    logs = "".join(node.log() for node in cluster.nodes.values())
    for detector, line in DETECTORS.items():
        found = re.findall(rf"{line} for (\d+) ms, against a limit of (\d+) ms", logs)
        if found:
            delay, limit = max(found, key=lambda pair: int(pair[0]) / int(pair[1]))
            print(f"nearest to {detector}: {delay} ms, against a limit of {limit} ms")
        else:
            print(f"nearest to {detector}: under half of the limit")
    reports = re.findall(r"broker \d+ (?:does not answer|has stopped answering)", logs)
    print(f"{len(reports)} reports of an unreachable broker")


def saturate(cluster: ProcessCluster, noise: Noise, directory: Path, seconds: int) -> None:
    load = Load(cluster)
    started = reported = time.monotonic()
    busy_before, all_before = processor_ticks()
    peak_bytes = 0
    with ThreadPoolExecutor(len(RECORD_BYTES)) as pool:
        writers = [pool.submit(load.write_topics, size) for size in RECORD_BYTES]
        try:
            while not any(writer.done() for writer in writers):
                time.sleep(1)
                cluster.assert_no_crash()
                noise.sample()
                peak_bytes = max(peak_bytes, disk_bytes(directory))
                assert peak_bytes < DISK_BYTES_MAX, "deleted topics stay on the disk for too long"

                elapsed_s = (now := time.monotonic()) - started
                if now - reported >= REPORT_INTERVAL_S or elapsed_s >= seconds:
                    reported = now
                    busy, total = processor_ticks()
                    print(
                        f"{elapsed_s:4.0f} s: "
                        f"{sum(load.written_bytes.values()) / elapsed_s / 1e6:.0f} MB/s, "
                        f"processors {(busy - busy_before) / (total - all_before):.0%} busy, "
                        f"at most {peak_bytes / 1e9:.1f} GB on disk",
                        flush=True,
                    )
                if elapsed_s >= seconds:
                    break
        finally:
            load.stop.set()
    for writer in writers:
        writer.result()


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench steady", description=__doc__)
    parser.add_argument("--seconds", type=int, default=1800)
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--hogs", type=int, default=2 * cores, help="two for each core")
    parser.add_argument("--quota", type=float, default=0.05, help="cores for each node, or 0")
    parser.add_argument("--jitter-ms", type=int, default=50, help="on each packet to a node")
    options = parser.parse_args()
    isolate_or_skip()

    # Unwind as on Ctrl-C, so that no node outlives the run.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    (runs := REPOSITORY / "target/bench").mkdir(parents=True, exist_ok=True)
    logs = Path(tempfile.mkdtemp(prefix=time.strftime("steady-%Y%m%d-%H%M-"), dir=runs))
    print(f"the logs are in {logs}", flush=True)
    with tempfile.TemporaryDirectory(dir=logs) as data:
        disks = {broker: Path(data, str(broker)) for broker in BROKERS}
        network = Network([*BROKERS, *CONTROLLERS])
        with closing(ProcessCluster(Highwater(), logs, network=network, disks=disks)) as cluster:
            cluster.start_all()
            write_calmly(cluster)
            with Noise(cluster, network, logs) as noise:
                if options.jitter_ms:
                    noise.add_jitter(options.jitter_ms)
                if options.quota:
                    noise.add_quota(options.quota)
                noise.add_hogs(options.hogs)
                saturate(cluster, noise, Path(data), options.seconds)
                print(noise.report())
                print_nearest_calls(cluster)
                fencings, moves = changes.fencings(cluster), changes.partition_changes(cluster)
            changes.assert_changes_are_noticed(cluster)

    print(f"{len(fencings)} fencings, {len(moves)} changes of leader or ISR")
    if fencings or moves:
        sys.exit("\n".join(["FAILED", *sorted(fencings + moves)[:20]]))
    print("PASSED")


if __name__ == "__main__":
    main()
