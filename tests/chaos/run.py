"""Runs confluent-kafka against three brokers and three controllers under kills, stops, pauses,
network partitions, rolling restarts and disk damage. Then it drains the topic with fresh clients,
compares the replicas byte for byte, and checks the history for anomalies. It also fails if a node
exits by itself or panics, if the cluster does not recover, or if it makes too little progress.
"""

import argparse
import logging
import os
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from chaos import history
from chaos.checker import CLASSES, check
from chaos.history import Commit, CommitLookup, Event, Poll, Recorder, Send
from chaos.nemesis import Nemesis
from chaos.workload import CLIENT_HOSTS, PARTITIONS, TOPIC, Workload
from harness import REPOSITORY, segments
from harness.cluster import Settings
from harness.network import Network, isolate_or_skip
from harness.processes import ProcessCluster
from harness.rdkafka import create_topic
from harness.state import wait_for_full_isr
from harness.systems import Highwater
from harness.waiting import wait_for

NODES = (1, 2, 3, 101, 102, 103)
OFFSETS_TOPIC = "__consumer_offsets"
OFFSETS_PARTITIONS = 3
SETTINGS: Settings = {
    "log.segment.bytes": 16_384,
    "log.scrub.interval.ms": 5000,
    "log.scrub.bytes.per.second": 64 << 20,
    "offsets.topic.num.partitions": OFFSETS_PARTITIONS,
    "metadata.snapshot.interval.entries": 50,
    "group.initial.rebalance.delay.ms": 0,
    # Shorter than the longest faults, so that the ISR falls below its minimum too.
    "replica.lag.time.max.ms": 3000,
}

ROUNDS_BETWEEN_RECOVERIES = 3
PRODUCTIVE_SECONDS_MIN = 0.25
"""The least share of the run's seconds in which some write is acknowledged."""


def await_recovery(cluster: ProcessCluster, workload: Workload) -> float:
    """Waits until all partitions are written to and fully replicated, and returns how long."""
    started = time.monotonic()
    cluster.await_start(*cluster.nodes)
    wait_for(
        "no partition or producer to go without writes",
        lambda: workload.unwritten_since(started),
        lambda unwritten: not unwritten,
    )
    wait_for_full_isr(cluster, TOPIC)
    return time.monotonic() - started


def torment(cluster: ProcessCluster, workload: Workload, nemesis: Nemesis, seconds: int) -> None:
    await_recovery(cluster, workload)
    started = time.monotonic()
    while time.monotonic() - started < seconds:
        for _ in range(ROUNDS_BETWEEN_RECOVERIES):
            if time.monotonic() - started < seconds:
                nemesis.strike()
                cluster.assert_no_crash()
                workload.assert_no_client_failed()
        recovery_s = await_recovery(cluster, workload)
        elapsed_s, faults = time.monotonic() - started, nemesis.counts.total()
        print(f"{elapsed_s:5.0f} s: {faults} faults, recovered in {recovery_s:.1f} s", flush=True)


def await_identical_replicas(cluster: ProcessCluster, topic: str, partitions: range) -> None:
    wait_for_full_isr(cluster, topic)

    def differing() -> list[int]:
        return [
            index
            for index in partitions
            if len({segments.digest(cluster.replica(b, topic, index)) for b in cluster.brokers}) > 1
        ]

    wait_for(f"no partition of {topic} to differ between replicas", differing, lambda d: not d)


def run(directory: Path, seconds: int, seed: int) -> list[str]:
    """Returns what went wrong, other than the anomalies in the history."""
    network = Network([*NODES, *CLIENT_HOSTS])
    problems = []
    with ExitStack() as stack:
        cluster = ProcessCluster(Highwater(), directory, settings=SETTINGS, network=network)
        stack.callback(cluster.close)
        cluster.start_all()
        create_topic(cluster, TOPIC, len(PARTITIONS))

        recorder = stack.enter_context(closing(Recorder(directory / "history.jsonl")))
        nemesis = Nemesis(cluster, network, recorder, seed)
        try:
            with closing(Workload(network, cluster.bootstrap, recorder, seed)) as workload:
                workload.start()
                torment(cluster, workload, nemesis, seconds)
                workload.finish_writing()
                await_identical_replicas(cluster, TOPIC, PARTITIONS)
                replicas = [cluster.replica(1, TOPIC, index) for index in PARTITIONS]
                workload.drain([segments.record_count(replica) for replica in replicas])
            await_identical_replicas(cluster, OFFSETS_TOPIC, range(OFFSETS_PARTITIONS))
            print("replicas: identical")
            cluster.stop_all()
        except Exception as error:  # The history so far is still worth checking.
            logging.exception("the run ended early")
            problems.append(f"the run ended early, so some records were not drained: {error}")

        print(f"faults: {nemesis.counts.total()} ({_list(nemesis.counts)})")
        # Killing every replica empties the ELR. The page cache survives, so nothing may be lost.
        print(f"elections with an empty ISR and ELR: {len(cluster.unclean_elections())}")
        for node, process in cluster.nodes.items():
            panics = [line for line in process.log().splitlines() if "panicked" in line]
            problems += [f"node {node}: {line}" for line in panics]
    return problems


def judge(events: list[Event]) -> list[str]:
    """Prints the counts, and returns what is wrong with the history."""
    sends = [event for event in events if isinstance(event, Send)]
    commits = Counter[str](event.outcome for event in events if isinstance(event, Commit))
    polled = Counter[str]()
    for event in events:
        if isinstance(event, Poll):
            polled[event.role] += len(event.records)
    print(f"sends: {_list(Counter[str](send.outcome for send in sends))}")
    print(f"records polled: {_list(polled)}")
    print(f"commits: {_list(commits)}")
    print(f"commit lookups: {sum(isinstance(event, CommitLookup) for event in events)}")

    problems = []
    productive = {int(send.ended) for send in sends if send.outcome == "ok"}
    share = len(productive) / (max(productive) - min(productive) + 1) if productive else 0
    print(f"seconds with an acknowledged write: {share:.0%}")
    if share < PRODUCTIVE_SECONDS_MIN or not commits["ok"]:
        problems.append("too little progress")

    anomalies = check(events)
    print(f"anomalies: {', '.join(f'{len(anomalies.get(name, []))} {name}' for name in CLASSES)}")
    for name, evidence in anomalies.items():
        problems.append("\n    ".join([f"{name}: {CLASSES[name]}", *evidence[:5]]))
    return problems


def _list(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument("--seconds", type=int, default=300, help="how long to inject faults")
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    parser.add_argument("--check", type=Path, metavar="HISTORY", help="only check this file")
    options = parser.parse_args()

    if options.check:
        problems = judge(history.read(options.check))
    else:
        isolate_or_skip()
        # Unwind as on Ctrl-C, so that no node outlives the run.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        (runs := REPOSITORY / "target/chaos").mkdir(parents=True, exist_ok=True)
        directory = Path(tempfile.mkdtemp(prefix=f"seed-{options.seed}-", dir=runs))
        print(f"seed {options.seed}; the history and the logs are in {directory}", flush=True)
        logging.basicConfig(
            filename=directory / "clients.log", format="%(asctime)s %(name)s %(message)s"
        )

        started = time.monotonic()
        problems = run(directory, options.seconds, options.seed)
        print(f"CPU: {sum(os.times()[:4]) / (time.monotonic() - started):.2f} cores")
        problems += judge(history.read(directory / "history.jsonl"))
        if not problems:
            for data in directory.glob("node*/data"):
                shutil.rmtree(data)

    print("\n".join(f"FAILED: {problem}" for problem in problems) or "PASSED", flush=True)
    os._exit(bool(problems))  # An ordinary exit would wait for a stuck client's thread.


if __name__ == "__main__":
    main()
