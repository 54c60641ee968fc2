"""One capped broker for each module, with an ordinary client at work during every test."""

import resource
from collections.abc import Iterator
from contextlib import closing

import pytest

from harness.peer import create_topic, ordinary_client
from harness.processes import ProcessCluster, ProcessNode
from limits.capped import DESCRIPTORS, RESIDENT_BYTES, CappedHighwater, peak_resident_bytes


@pytest.fixture(scope="module")
def capped(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ProcessCluster]:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * DESCRIPTORS), hard))
    directory = tmp_path_factory.mktemp("capped")
    settings = {"offsets.topic.num.partitions": 2}
    cluster = ProcessCluster(CappedHighwater(), directory, brokers=1, settings=settings)
    with closing(cluster):
        cluster.start_all()
        create_topic(cluster.bootstrap, "ordinary")
        yield cluster


@pytest.fixture
def broker(capped: ProcessCluster) -> Iterator[ProcessNode]:
    try:
        with ordinary_client(capped.bootstrap, "ordinary"):
            yield capped.processes[1]
    finally:
        capped.assert_no_crash()
    assert peak_resident_bytes(capped.processes[1].child.pid) < RESIDENT_BYTES
