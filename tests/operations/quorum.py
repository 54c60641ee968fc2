"""What the tests of the controllers and of disasters share."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness.cluster import Settings
from harness.command import Argument, Highwater
from harness.lab import Lab
from harness.processes import ProcessCluster
from harness.secured import add_settings
from harness.state import wait_for_full_isr
from harness.systems import Highwater as System
from harness.waiting import wait_for
from harness.workload import PARTITIONS, TOPIC

_SETTINGS = {
    "offsets.topic.num.partitions": 4,
    "group.initial.rebalance.delay.ms": 0,
    "metadata.snapshot.interval.entries": 20,
}


def lay_out(lab: Lab, settings: Settings | None = None, **shape: Any) -> ProcessCluster:
    settings = {**_SETTINGS, **(settings or {})}
    cluster = ProcessCluster(System(), lab.new_directory(), settings=settings, **shape)
    lab.adopt(cluster)
    return cluster


def command(cluster: ProcessCluster) -> Highwater:
    """For commands in the foreground, through the brokers that run now."""
    return Highwater(Path(), ("--bootstrap-server", cluster.bootstrap))


def ask_json(cluster: ProcessCluster, *arguments: Argument) -> Any:
    return json.loads(command(cluster).succeeds(*arguments, "--json"))


def create(cluster: ProcessCluster) -> None:
    command(cluster).succeeds("topics", "create", TOPIC, "--partitions", len(PARTITIONS))
    wait_for_full_isr(cluster, TOPIC)


def use_bootstrap_servers(cluster: ProcessCluster, controllers: Iterable[int]) -> None:
    servers = ",".join(cluster.nodes[node].address for node in controllers)
    for node in cluster.processes.values():
        add_settings(
            node, {"controller.quorum.voters": "", "controller.quorum.bootstrap.servers": servers}
        )


def await_voters(cluster: ProcessCluster, voters: Iterable[int]) -> Any:
    """Waits until exactly these vote and are up to date, and returns their list."""

    def listing() -> Any:
        result = command(cluster).run("controllers", "--json")
        return json.loads(result.stdout) if result.returncode == 0 else None

    wanted = list(voters)
    return wait_for(
        f"the voters {wanted}",
        listing,
        lambda seen: bool(seen) and [each["id"] for each in seen["controllers"]] == wanted,
    )


def lose_logs(cluster: ProcessCluster, *controllers: int) -> None:
    """Kills the nodes. Their brokers' files stay."""
    cluster.kill(*controllers)
    for node in controllers:
        shutil.rmtree(cluster.processes[node].log_dirs[0] / "__cluster_metadata")
