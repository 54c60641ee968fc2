"""The fencings and the changes of leader or ISR that a cluster's controllers have logged."""

import re

from harness.cluster import Cluster
from harness.rdkafka import create_topic
from harness.waiting import wait_for

_FENCING = re.compile(r"broker \d+.* is fenced")
_PARTITION_CHANGE = re.compile(r"ISR \[")


def fencings(cluster: Cluster) -> list[str]:
    return _controller_lines(cluster, _FENCING)


def partition_changes(cluster: Cluster) -> list[str]:
    return _controller_lines(cluster, _PARTITION_CHANGE)


def assert_changes_are_noticed(cluster: Cluster) -> None:
    """Kills a broker. Silence in the logs means something only if that breaks it."""
    create_topic(cluster, "proof")
    before = len(fencings(cluster)), len(partition_changes(cluster))
    cluster.kill(cluster.brokers[0])
    wait_for("a kill to be logged as a fencing", lambda: fencings(cluster)[before[0] :])
    wait_for("an ISR change to be logged", lambda: partition_changes(cluster)[before[1] :])


def _controller_lines(cluster: Cluster, pattern: re.Pattern[str]) -> list[str]:
    logs = (cluster.nodes[controller].log() for controller in cluster.controllers)
    return [line for log in logs for line in log.splitlines() if pattern.search(line)]
