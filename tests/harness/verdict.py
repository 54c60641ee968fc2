"""Ends a run of the workload, and says whether anything was lost, duplicated or reordered."""

from collections import Counter

from harness import segments
from harness.checker import CLASSES, check
from harness.cluster import Cluster
from harness.history import Commit, CommitLookup, Event, Poll, Send
from harness.state import wait_for_full_isr
from harness.waiting import wait_for
from harness.workload import TOPIC, Workload

PRODUCTIVE_SECONDS_MIN = 0.25
"""The least share of the run's seconds in which some write is acknowledged."""


def await_identical_replicas(cluster: Cluster, topic: str) -> list[int]:
    """Returns how many records each partition holds."""
    replicas = [
        [cluster.replica(broker, topic, index) for broker in state.replicas]
        for index, state in enumerate(wait_for_full_isr(cluster, topic))
    ]
    wait_for(
        f"no partition of {topic} to differ between replicas",
        lambda: [each[0].name for each in replicas if len(set(map(segments.digest, each))) > 1],
        lambda differing: not differing,
    )
    return [segments.record_count(each[0]) for each in replicas]


def drain(cluster: Cluster, workload: Workload) -> None:
    """Stops the writers, and has every consumer read all that the replicas hold."""
    workload.finish_writing()
    workload.drain(await_identical_replicas(cluster, TOPIC))


def judge(events: list[Event], *, has_outage: bool = False) -> list[str]:
    """Prints the counts, and returns what is wrong with the history.

    With `has_outage` every broker was down on purpose, for however long the test took.
    """
    sends = [event for event in events if isinstance(event, Send)]
    commits = Counter[str](event.outcome for event in events if isinstance(event, Commit))
    polled = Counter[str]()
    for event in events:
        if isinstance(event, Poll):
            polled[event.role] += len(event.records)
    print(f"sends: {listed(Counter[str](send.outcome for send in sends))}")
    print(f"records polled: {listed(polled)}")
    print(f"commits: {listed(commits)}")
    print(f"commit lookups: {sum(isinstance(event, CommitLookup) for event in events)}")

    problems = []
    productive = {int(send.ended) for send in sends if send.outcome == "ok"}
    share = len(productive) / (max(productive) - min(productive) + 1) if productive else 0
    print(f"seconds with an acknowledged write: {share:.0%}")
    if (share < PRODUCTIVE_SECONDS_MIN and not has_outage) or not commits["ok"]:
        problems.append("too little progress")

    anomalies = check(events)
    print(f"anomalies: {', '.join(f'{len(anomalies.get(name, []))} {name}' for name in CLASSES)}")
    for name, evidence in anomalies.items():
        problems.append("\n    ".join([f"{name}: {CLASSES[name]}", *evidence[:5]]))
    return problems


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())
