"""Writes 2 MB/s to topics with small retention and compaction, while producers, groups and topics
come and go. Samples the disk use, resident memory and open files of three brokers and three
controllers, and fails unless all level off.

The first third of the run is for warming up. A figure has levelled off if its mean in the last
third exceeds that in the middle third by at most 10% and an allowance: 64 kB of disk, 1 MB of
memory, 4 files or 10 groups. Steady growth from nothing would be 67%. Groups take a minute to
expire, so a run of less than four minutes proves little and may fail.
"""

import argparse
import json
import signal
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from confluent_kafka.admin import AdminClient

from bench.churn import TOPICS, Churn
from harness import REPOSITORY
from harness.cluster import Settings
from harness.processes import ProcessCluster
from harness.rdkafka import client_settings
from harness.systems import Highwater
from harness.waiting import PATIENCE_S

OFFSETS_TOPIC = "__consumer_offsets"
SETTINGS: Settings = {
    "log.retention.check.interval.ms": 1000,
    "log.roll.ms": 5000,
    "log.cleaner.backoff.ms": 1000,
    "log.cleaner.delete.retention.ms": 5000,
    "producer.id.expiration.ms": 10_000,
    "offsets.topic.num.partitions": 3,
    "offsets.retention.minutes": 1,
    "offsets.retention.check.interval.ms": 2000,
    "group.initial.rebalance.delay.ms": 0,
    "metadata.snapshot.interval.entries": 50,
    "auto.create.topics.enable": "false",
}

SAMPLE_INTERVAL_S = 1
REPORT_INTERVAL_S = 60
GROWTH_MAX = 0.10


class Measure(NamedTuple):
    title: str
    allowance: float
    decimals: int


DISK = Measure("Disk, MB", 0.064, 2)
MEMORY = Measure("Memory, MB", 1, 1)
FILES = Measure("Open files", 4, 0)
GROUPS = Measure("Count", 10, 0)
MEASURES = (DISK, MEMORY, FILES, GROUPS)

Figure = tuple[str, Measure]
Thirds = tuple[list[float], list[float], list[float]]


def disk_megabytes(directory: Path) -> float:
    """Lists the files again if the node takes one away meanwhile."""
    while True:
        with suppress(FileNotFoundError):
            return sum(path.stat().st_size for path in directory.rglob("*")) / 1e6


def sample(cluster: ProcessCluster, admin: AdminClient) -> dict[Figure, float]:
    figures = {}
    for node, process in sorted(cluster.processes.items()):
        name = f"{'broker' if node in cluster.brokers else 'controller'} {node}"
        proc = Path(f"/proc/{process.child.pid}")
        resident_kib = (proc / "status").read_text().split("VmRSS:")[1].split()[0]
        figures[name, DISK] = disk_megabytes(process.data)
        figures[name, MEMORY] = int(resident_kib) * 1024 / 1e6
        figures[name, FILES] = len(list((proc / "fd").iterdir()))

    # A small topic that grows would be lost in a broker's total.
    for topic in (*TOPICS, OFFSETS_TOPIC):
        replicas = (each for p in cluster.processes.values() for each in p.data.glob(f"{topic}-*"))
        figures[topic, DISK] = sum(map(disk_megabytes, replicas))
    figures["groups", GROUPS] = len(admin.list_consumer_groups().result(PATIENCE_S).valid)
    return figures


def soak(cluster: ProcessCluster, seconds: int, samples: Path) -> dict[Figure, Thirds]:
    churn, admin = Churn(cluster), AdminClient({**client_settings(cluster)})
    series = defaultdict[Figure, Thirds](lambda: ([], [], []))
    started = reported = time.monotonic()
    with ThreadPoolExecutor(len(churn.clients())) as pool, samples.open("w") as file:
        clients = [pool.submit(client) for client in churn.clients()]
        try:
            while (elapsed_s := time.monotonic() - started) < seconds:
                cluster.assert_no_crash()
                if any(client.done() for client in clients):
                    break
                figures = sample(cluster, admin)
                for figure, value in figures.items():
                    series[figure][int(3 * elapsed_s / seconds)].append(value)
                named = {f"{name}: {of.title}": value for (name, of), value in figures.items()}
                print(json.dumps({"seconds": round(elapsed_s), **named}), file=file, flush=True)

                time.sleep(SAMPLE_INTERVAL_S)
                if time.monotonic() - reported >= REPORT_INTERVAL_S:
                    reported += REPORT_INTERVAL_S
                    done = ", ".join(f"{count} {what}" for what, count in churn.done.items())
                    print(f"{reported - started:4.0f} s: {done}", flush=True)
        finally:
            churn.stop.set()
    for client in clients:
        client.result()
    assert churn.done["records read"], "the steady consumer read nothing"
    return dict(series)


def has_levelled_off(measure: Measure, thirds: Thirds) -> bool:
    _, middle, last = thirds
    return mean(last) <= mean(middle) * (1 + GROWTH_MAX) + measure.allowance


def print_table(series: dict[Figure, Thirds]) -> None:
    def cell(name: str, measure: Measure) -> str:
        thirds = series.get((name, measure), ())
        return " / ".join(f"{mean(third):.{measure.decimals}f}" for third in thirds)

    rows = [["Mean in each third", *(measure.title for measure in MEASURES)]]
    for name in dict.fromkeys(name for name, _ in series):
        rows.append([name, *(cell(name, measure) for measure in MEASURES)])
    for row in rows:
        print("".join(f"{text:24}" for text in row).rstrip())


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench soak", description=__doc__)
    parser.add_argument("--seconds", type=int, default=1200)
    options = parser.parse_args()
    if options.seconds < 30:
        parser.error("--seconds must be 30 or more, so that each third has samples")

    # Unwind as on Ctrl-C, so that no node outlives the run.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    (runs := REPOSITORY / "target/bench").mkdir(parents=True, exist_ok=True)
    logs = Path(tempfile.mkdtemp(prefix=time.strftime("soak-%Y%m%d-%H%M-"), dir=runs))
    print(f"the samples, logs and data are in {logs}", flush=True)
    with closing(ProcessCluster(Highwater(), logs, settings=SETTINGS)) as cluster:
        cluster.start_all()
        series = soak(cluster, options.seconds, logs / "samples.jsonl")
        cluster.stop_all()

    print_table(series)
    growing = [
        f"FAILED: still growing: {name}: {measure.title}"
        for (name, measure), thirds in series.items()
        if not has_levelled_off(measure, thirds)
    ]
    if growing:
        sys.exit("\n".join(growing))
    print("PASSED")


if __name__ == "__main__":
    main()
