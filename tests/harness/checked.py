"""The chaos run's workload and checker, around whatever a test does to a cluster."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from harness import history
from harness.history import Recorder
from harness.processes import ProcessCluster
from harness.state import wait_for_full_isr
from harness.verdict import await_identical_replicas, drain, judge
from harness.workload import Workload

OFFSETS_TOPIC = "__consumer_offsets"


@contextmanager
def checked_workload(
    cluster: ProcessCluster, path: Path, *, has_outage: bool = False
) -> Iterator[Workload]:
    """Runs during the block. Afterwards the replicas must agree and the history must be sound."""
    with (
        closing(Recorder(path)) as recorder,
        closing(Workload(None, cluster.bootstrap, recorder, 0, cluster.client)) as workload,
    ):
        workload.start()
        wait_for_full_isr(cluster, OFFSETS_TOPIC)
        yield workload
        drain(cluster, workload)
    await_identical_replicas(cluster, OFFSETS_TOPIC)
    cluster.stop_all()
    assert judge(history.read(path), has_outage=has_outage) == []
