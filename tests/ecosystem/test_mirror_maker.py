"""MirrorMaker 2 between two clusters, while each broker of both dies."""

from pathlib import Path

import pytest

from ecosystem.deaths import SETTINGS, by_partition, committed, copy_through_deaths, running
from harness import drivers
from harness.cluster import Cluster
from harness.lab import Lab
from harness.output import PARTITIONS
from harness.rdkafka import commit_offset

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

MIRROR = """
clusters=east,west
east->west.enabled=true
east->west.topics=input
west->east.emit.heartbeats.enabled=false
replication.factor=3
offset.storage.partitions=3
status.storage.partitions=3
offset.lag.max=0
sync.group.offsets.enabled=true
sync.group.offsets.interval.seconds=1
emit.checkpoints.interval.seconds=1
refresh.groups.interval.seconds=1
sync.topic.acls.interval.seconds=1
"""


def test_records_and_a_groups_offsets_are_mirrored(
    lab: Lab, cluster: Cluster, tmp_path: Path
) -> None:
    east, west = cluster, lab.start_cluster(controllers=1, settings=SETTINGS)
    commit_offset(east, "billing", "input", 0)
    properties = tmp_path / "mirror.properties"
    properties.write_text(
        f"{MIRROR}east.bootstrap.servers={east.bootstrap}\nwest.bootstrap.servers={west.bootstrap}\n"
    )
    command = drivers.ecosystem_java("mirror", "org.apache.kafka.connect.mirror.MirrorMaker")
    with running([*command, properties, "--clusters", "west"], tmp_path) as mirror:
        mirror.await_topic(west, "east.input")
        written, output = copy_through_deaths(mirror, east, west, "east.input")
        # Its producer is not idempotent, so a retry may repeat records.
        assert [list(dict.fromkeys(it)) for it in output.partitions] == by_partition(written)

        # A translated offset may be early, so that records are read twice, but never late.
        read = len(by_partition(written)[0]) - 1
        commit_offset(east, "billing", "input", read)
        mirror.await_that(
            "the group's offset in the west",
            lambda: committed(west, "billing", "east.input")[0] > read // 2,
        )
        translated = committed(west, "billing", "east.input")[0]
        assert str(written[PARTITIONS * read]) in output.partitions[0][translated:]

    # It says this once, and not as a warning at every attempt, if it is told SECURITY_DISABLED.
    log = mirror.stderr.read_text()
    assert log.count("No ACL authorizer is configured on the source Kafka cluster") == 1
    assert "caught exception in scheduled task: syncing topic ACLs" not in log
