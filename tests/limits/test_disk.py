"""More partitions than descriptors, and a disk that is really full."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import pytest

from harness import messages
from harness.child import run
from harness.messages import MIB, Error
from harness.peer import Peer, create_topic
from harness.processes import ProcessCluster
from harness.state import wait_for_full_isr, wait_for_partitions
from harness.systems import highwater_binary
from harness.waiting import wait_for
from limits.capped import CappedHighwater

PARTITIONS = 2000
RESUMED = "INFO the disk takes writes again"


def test_two_thousand_partitions_work_within_the_descriptor_limit(capped: ProcessCluster) -> None:
    create_topic(capped.bootstrap, "wide", PARTITIONS)
    batches = [messages.batch(messages.record(b"%d" % index)) for index in range(PARTITIONS)]
    with Peer(capped.bootstrap, timeout_s=30) as peer:
        outcomes = peer.produce(messages.produce("wide", list(enumerate(batches))))
    assert outcomes == [(Error.NONE, 0)] * PARTITIONS

    capped.stop(1)
    capped.start(1)
    wait_for_full_isr(capped, "wide")
    with Peer(capped.bootstrap, timeout_s=30) as peer:
        read = peer.fetch(messages.fetch("wide", range(PARTITIONS)))
    assert [batch[16:] for batch in read] == [batch[16:] for batch in batches]
    assert "Too many open files" not in capped.processes[1].log()


@pytest.fixture
def small_disk(tmp_path: Path) -> Iterator[Path]:
    if os.geteuid() != 0:
        pytest.skip("only root can mount a small disk")
    disk = tmp_path / "disk"
    disk.mkdir()
    mounted = run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], check=False)
    if mounted.returncode != 0:
        pytest.skip(f"cannot mount a small disk: {mounted.stderr.strip()}")
    yield disk
    run(["umount", disk])


def test_a_full_disk_moves_leadership_loses_nothing_and_recovers(
    small_disk: Path, tmp_path: Path
) -> None:
    ballast = small_disk / "ballast"
    ballast.write_bytes(bytes(13 * MIB))
    cluster = ProcessCluster(CappedHighwater(), tmp_path, disks={1: small_disk})
    with closing(cluster):
        cluster.start_all()
        create_topic(cluster.bootstrap.split(",")[0], "orders", partitions=3, replicas=3)
        index = [state.leader for state in wait_for_full_isr(cluster, "orders")].index(1)
        acknowledged: list[bytes] = []

        def write(broker: int, value: bytes) -> int:
            batch = messages.batch(messages.record(value.ljust(100_000)))
            with Peer(cluster.nodes[broker].address) as peer:
                [(error, offset)] = peer.produce(messages.produce("orders", [(index, batch)]))
            if error == Error.NONE:
                assert offset == len(acknowledged)
                acknowledged.append(batch)
            return error

        errors = (write(1, b"%d" % number) for number in itertools.count())
        assert next(error for error in errors if error) == Error.STORAGE
        assert len(acknowledged) > 10
        cluster.await_log(1, "No space left")

        moved = wait_for_partitions(cluster, "orders", "no broker 1", lambda s: s.isr == {2, 3})
        leader = moved[index].leader
        assert leader in (2, 3)
        assert write(1, b"refused") == Error.NOT_LEADER
        for _ in range(20):
            assert write(leader, b"while it is full") == Error.NONE

        ballast.unlink()
        wait_for_full_isr(cluster, "orders")
        assert write(leader, b"afterwards") == Error.NONE
        cluster.stop(2, 3)
        wait_for_partitions(cluster, "orders", "leader 1", lambda state: state.leader == 1)
        cluster.start(2)
        wait_for_partitions(cluster, "orders", "two in sync", lambda state: state.isr == {1, 2})
        with Peer(cluster.nodes[1].address) as peer:
            for offset, batch in enumerate(acknowledged):
                [read] = peer.fetch(messages.fetch("orders", [index], offset, each_max=1))
                assert read[16:] == batch[16:]


def test_a_shorter_retention_frees_a_disk_that_its_only_segment_has_filled(
    small_disk: Path, tmp_path: Path
) -> None:
    cluster = ProcessCluster(
        CappedHighwater(),
        tmp_path,
        brokers=1,
        settings={"replica.high.watermark.checkpoint.interval.ms": 200},
        disks={1: small_disk},
    )

    def write(size: int) -> tuple[int, int]:
        batch = messages.batch(messages.record(bytes(size)))
        with Peer(cluster.bootstrap) as peer:
            [outcome] = peer.produce(messages.produce("orders", [(0, batch)]))
        return outcome

    with closing(cluster):
        cluster.start_all()
        create_topic(cluster.bootstrap, "orders", partitions=1)
        wait_for("the reserve", (cluster.processes[1].data / "highwater.reserve").exists, bool)
        written = 0
        for size in (500_000, 20_000, 1000):
            while write(size)[0] == Error.NONE:
                written += 1
        assert shutil.disk_usage(small_disk).free == 0

        shorten = ["topics", "alter", "orders", "--config", "retention.ms=1"]
        run([highwater_binary(), *shorten, "--bootstrap-server", cluster.bootstrap])
        wait_for("space", lambda: shutil.disk_usage(small_disk).free, lambda free: free > 10 * MIB)
        wait_for("a new reserve", cluster.processes[1].log, lambda log: RESUMED in log)
        assert write(500_000) == (Error.NONE, written)


def test_deleting_a_topic_frees_a_disk_that_has_no_inodes_left(
    small_disk: Path, tmp_path: Path
) -> None:
    run(["mount", "-o", "remount,nr_inodes=200", small_disk])
    settings = {"replica.high.watermark.checkpoint.interval.ms": 200}
    cluster = ProcessCluster(
        CappedHighwater(), tmp_path, brokers=1, settings=settings, disks={1: small_disk}
    )
    with closing(cluster):
        cluster.start_all()
        create_topic(cluster.bootstrap, "old", partitions=10)
        data = cluster.processes[1].data
        wait_for("the reserve", (data / "highwater.reserve").exists, bool)
        manifest = data / "highwater.manifest"
        wait_for("the topic in the manifest", lambda: manifest.stat().st_size, lambda n: n > 160)
        # Where the trash cannot be made, a replica is removed in place and needs no manifest.
        (data / "deleted").mkdir(exist_ok=True)

        def take_inodes() -> int:
            with suppress(OSError):
                tempfile.mkdtemp(dir=small_disk)
            return os.statvfs(small_disk).f_ffree

        while take_inodes():
            pass
        # As if an earlier deletion had spent it.
        (data / "highwater.reserve").rename(small_disk / "spent")
        run(
            [highwater_binary(), "topics", "delete", "old", "--bootstrap-server", cluster.bootstrap]
        )
        wait_for("inodes", lambda: os.statvfs(small_disk).f_ffree, lambda free: free >= 20)
