"""Waits for all live brokers to agree on the state of a topic."""

from collections.abc import Callable

from harness import probe
from harness.cluster import Cluster
from harness.probe import PartitionState
from harness.waiting import PATIENCE_S, wait_for


def views(cluster: Cluster, topic: str) -> dict[int, list[PartitionState]]:
    """The topic's partitions, as each live broker sees them."""
    return {
        broker: probe.partitions(cluster.nodes[broker].address, topic)
        for broker in cluster.live_brokers
    }


def everywhere(
    accept: Callable[[PartitionState], bool],
) -> Callable[[dict[int, list[PartitionState]]], bool]:
    """Turns a condition on one partition into a condition on all that `views` returns."""
    return lambda seen: bool(seen) and all(v and all(map(accept, v)) for v in seen.values())


def wait_for_partitions(
    cluster: Cluster,
    topic: str,
    what: str,
    accept: Callable[[PartitionState], bool],
    *,
    within_s: float = PATIENCE_S,
    since: float | None = None,
) -> list[PartitionState]:
    seen = wait_for(
        f"{topic} to have {what}",
        lambda: views(cluster, topic),
        everywhere(accept),
        within_s=within_s,
        since=since,
    )
    return seen[cluster.live_brokers[0]]


def wait_for_full_isr(cluster: Cluster, topic: str) -> list[PartitionState]:
    return wait_for_partitions(
        cluster,
        topic,
        "a leader and every replica in the ISR",
        lambda state: state.leader is not None and state.isr == set(state.replicas),
    )


def wait_for_live_leaders(cluster: Cluster, topic: str) -> list[PartitionState]:
    return wait_for_partitions(
        cluster, topic, "live leaders", lambda state: state.leader in cluster.live_brokers
    )
