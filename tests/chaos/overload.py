"""Overloads a cluster that has no fault. Any fencing, or change of leader or ISR, is a failure."""

import itertools
import logging
import random
import resource
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from chaos.loads import BULK_TOPIC, CONNECTIONS_MAX, IDLE_TOPIC, LOADS, MANY_TOPICS
from harness import REPOSITORY, changes, history, transactions
from harness.child import Child, run
from harness.cluster import Settings
from harness.history import Recorder, Send
from harness.processes import ProcessCluster
from harness.rdkafka import client_settings, create_partition, create_topic
from harness.state import wait_for_full_isr
from harness.systems import Highwater, highwater_binary
from harness.verdict import drain
from harness.waiting import PATIENCE_S
from harness.workload import PARTITIONS, TOPIC, Workload

SETTINGS: Settings = {
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "group.initial.rebalance.delay.ms": 0,
    "max.connections": CONNECTIONS_MAX,
}

ROUND_S_MAX = 20
TARGET = 1
"""The broker that the crowds go to. It leads some of the checked workload's partitions too."""


def _create_topics(cluster: ProcessCluster) -> None:
    create_topic(cluster, TOPIC, len(PARTITIONS))
    create_partition(cluster, BULK_TOPIC, cluster.brokers)
    create_partition(cluster, IDLE_TOPIC, [TARGET])
    admin = AdminClient(dict(client_settings(cluster)))
    for created in admin.create_topics([NewTopic(name, 1, 1) for name in MANY_TOPICS]).values():
        created.result(PATIENCE_S)
    wait_for_full_isr(cluster, MANY_TOPICS[-1])


def _overload_with(
    names: list[str], seconds: float, cluster: ProcessCluster, workload: Workload, directory: Path
) -> str:
    """Returns how many answers each load got."""
    address = cluster.nodes[TARGET].address
    ends_at = time.monotonic() + seconds
    with ExitStack() as stack:
        loads = {}
        for name in names:
            loads[name] = Child(
                [sys.executable, "-m", "chaos.loads", name, address],
                stdout=directory / f"{name}.out",
                stderr=directory / f"{name}.err",
                variables={"PYTHONPATH": str(REPOSITORY / "tests")},
            )
            stack.callback(loads[name].kill)

        # An operator is served meanwhile. The new topic makes every fetcher connect again.
        time.sleep(seconds / 2)
        for words in (["topics", "create", f"new-{time.monotonic_ns()}"], ["health", "--wait"]):
            run([highwater_binary(), *words, "--bootstrap-server", address])
        workload.await_writes_since(time.monotonic())

        time.sleep(max(ends_at - time.monotonic(), 0))
        for name, load in loads.items():
            load.end_input()
            assert load.wait(2 * PATIENCE_S) == 0, f"{name} failed; see {load.stderr}"
    return ", ".join(
        f"{name} {load.stdout.read_text().split()[-1]}" for name, load in loads.items()
    )


def _overload(
    cluster: ProcessCluster, workload: Workload, directory: Path, seconds: int, seed: int
) -> None:
    """Each load has a round alone, and then they come in pairs."""
    chance, started = random.Random(seed), time.monotonic()
    alone = ([name] for name in LOADS)
    pairs = (chance.sample(sorted(LOADS), 2) for _ in itertools.count())
    round_s = min(ROUND_S_MAX, seconds / len(LOADS))
    for number, names in enumerate(itertools.chain(alone, pairs), start=1):
        # Whoever comes second finds no connection left.
        if len(names) > 1 and "connections" in names:
            names = ["connections"]
        answers = _overload_with(names, round_s, cluster, workload, directory)
        cluster.assert_no_crash()
        workload.assert_no_client_failed()
        elapsed_s = time.monotonic() - started
        print(f"{elapsed_s:5.0f} s: answers to {answers}", flush=True)
        if elapsed_s >= seconds and number >= len(LOADS):
            return


def _longest_gap_s(directory: Path) -> float:
    """Between two acknowledged writes to one partition of the checked workload."""
    sends = [
        event for event in history.read(directory / "history.jsonl") if isinstance(event, Send)
    ]
    gaps = [0.0]
    for partition in PARTITIONS:
        ends = sorted(s.ended for s in sends if s.outcome == "ok" and s.partition == partition)
        gaps += [later - earlier for earlier, later in itertools.pairwise(ends)]
    return max(gaps)


def run_overloaded(directory: Path, seconds: int, seed: int) -> list[str]:
    """Returns what went wrong, other than the anomalies in the history."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    assert hard >= 4 * CONNECTIONS_MAX, "the limit on open files is too low for the crowds"
    problems = []
    with ExitStack() as stack:
        cluster = ProcessCluster(Highwater(), directory, settings=SETTINGS)
        stack.callback(cluster.close)
        cluster.start_all()
        _create_topics(cluster)

        recorder = stack.enter_context(closing(Recorder(directory / "history.jsonl")))
        try:
            with closing(Workload(None, cluster.bootstrap, recorder, seed)) as workload:
                workload.start()
                workload.await_writes_since(time.monotonic())
                _overload(cluster, workload, directory, seconds, seed)
                drain(cluster, workload)
            transactions.await_none_open(cluster, BULK_TOPIC)
        except Exception as error:  # The history so far is still worth checking.
            logging.exception("the run ended early")
            problems.append(f"the run ended early: {error}")

        fencings, moves = changes.fencings(cluster), changes.partition_changes(cluster)
        print(f"{len(fencings)} fencings, {len(moves)} changes of leader or ISR")
        problems += sorted(fencings + moves)[:20]
        if not problems:
            changes.assert_changes_are_noticed(cluster)
    print(f"longest gap between a partition's writes: {_longest_gap_s(directory):.1f} s")
    return problems
