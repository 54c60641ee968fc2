"""What a cluster has to bear without a failover: CPU hogs, a CPU quota, and network jitter."""

import os
import socket
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from harness.child import Child, Command
from harness.network import Network
from harness.processes import ProcessCluster

QUOTA_PERIOD_US = 100_000
"""That of Docker and Kubernetes."""

_CGROUPS_V1 = Path("/sys/fs/cgroup/cpu")
_IS_V1 = (_CGROUPS_V1 / "cpu.cfs_quota_us").exists()
_CGROUPS = _CGROUPS_V1 if _IS_V1 else Path("/sys/fs/cgroup")


class Noise:
    """Each node and each hog has a cgroup of its own, so they compete as containers do."""

    def __init__(self, cluster: ProcessCluster, network: Network, logs: Path) -> None:
        self._cluster, self._network, self._log = cluster, network, logs / "noise.log"
        self._undo = ExitStack()
        self._children: list[Child] = []
        self._limited: list[Path] = []
        self._round_trips_s: list[float] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def add_hogs(self, count: int) -> None:
        for _ in range(count):
            self._confine(self._start(["sh", "-c", "while :; do :; done"]).pid)

    def add_quota(self, cores: float) -> None:
        quota_us = round(cores * QUOTA_PERIOD_US)
        for node in self._cluster.processes.values():
            group = self._confine(node.child.pid)
            if _IS_V1:
                (group / "cpu.cfs_period_us").write_text(str(QUOTA_PERIOD_US))
                (group / "cpu.cfs_quota_us").write_text(str(quota_us))
            else:
                (group / "cpu.max").write_text(f"{quota_us} {QUOTA_PERIOD_US}")
            self._limited.append(group)

    def add_jitter(self, milliseconds: int) -> None:
        program = ["nice", "-n", "-15", sys.executable, "-m", "bench.jitter", str(milliseconds)]
        for node in self._cluster.processes:
            self._start([*self._network.launcher(node), *program])

    def sample(self) -> None:
        """Checks that the noise goes on, and times a handshake with a broker's kernel."""
        has_ended = any(child.exit_code() is not None for child in self._children)
        assert not has_ended, f"some of the noise has ended:\n{self._log.read_text()}"
        host, port = self._cluster.nodes[self._cluster.brokers[0]].address.split(":")
        began = time.monotonic()
        with socket.create_connection((host, int(port)), timeout=10):
            self._round_trips_s.append(time.monotonic() - began)

    def report(self) -> str:
        trips = sorted(self._round_trips_s)
        low, median, high = (trips[len(trips) * tenth // 10] * 1000 for tenth in (1, 5, 9))
        lines = [
            f"a packet to a broker took {low:.0f}, {median:.0f}, {high:.0f} ms (p10, p50, p90)"
        ]
        if self._limited:
            most = max(map(_throttled_share, self._limited))
            lines.append(f"the quota stopped the busiest node in {most:.0%} of its periods")
        return "\n".join(lines)

    def _start(self, command: Command) -> Child:
        child = Child(command, stdout=self._log, stderr=self._log)
        self._undo.callback(child.kill)
        self._children.append(child)
        return child

    def _confine(self, pid: int) -> Path:
        group = _CGROUPS / f"highwater-steady-{os.getpid()}-{pid}"
        group.mkdir()
        self._undo.callback(_dissolve, group)
        (group / "cgroup.procs").write_text(str(pid))
        return group


def _throttled_share(group: Path) -> float:
    counts = dict(line.split() for line in (group / "cpu.stat").read_text().splitlines())
    return int(counts["nr_throttled"]) / max(int(counts["nr_periods"]), 1)


def _dissolve(group: Path) -> None:
    for pid in (group / "cgroup.procs").read_text().split():
        (_CGROUPS / "cgroup.procs").write_text(pid)
    group.rmdir()
