"""Each client reads a log that compaction, retention or DeleteRecords has taken records from."""

import time
from itertools import pairwise

import pytest

from clients.catalogue import KAFKA_GO, Client, each_record_client
from clients.stage import SETTINGS, Record, Stage, numbered
from harness import segments
from harness.cluster import Cluster, Settings
from harness.lab import Lab
from harness.rdkafka import Writer, commit_offset, create_partition, delete_records
from harness.state import wait_for_full_isr, wait_for_live_leaders
from harness.waiting import wait_for

REPLICAS = [1, 2, 3]
HOUR_MS = 3_600_000
VALUES = [f"record {number}" for number in range(10)]

# The keys of each batch. All that are "old" but the last are compacted away.
OLD = ["old"] * 3
BATCHES = [
    *[OLD] * 2,
    ["old", "a", "old", "b", "old"],
    *[OLD] * 6,
    ["c", "old"],
    ["old", "old", "d"],
    *[OLD] * 3,
    ["e"],
]
INSIDE_THE_LONGEST_GAP = 15


@pytest.fixture(scope="module")
def cluster(module_lab: Lab) -> Cluster:
    prompt = {"log.cleaner.backoff.ms": 100, "log.retention.check.interval.ms": 100}
    return module_lab.start_cluster(controllers=1, settings={**SETTINGS, **prompt})


def now_ms() -> int:
    return int(time.time() * 1000)


@pytest.fixture(scope="module")
def compacted(cluster: Cluster) -> list[Record]:
    """What is left of the topic "compacted"."""
    configs = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.ms": "1000"}
    create_partition(cluster, "compacted", REPLICAS, configs)
    keys: list[str] = []
    start_ms = now_ms() - HOUR_MS
    for number, batch in enumerate(BATCHES):
        # A producer's last batch stays even when it is empty, and the times roll the segments.
        settings = {"enable.idempotence": "true", "linger.ms": "1000"}
        codec = segments.CODECS[number % 2]
        writer = Writer(cluster, "compacted", {**settings, "compression.codec": codec})
        for key in batch:
            writer.send([key * 100], key=key, timestamp_ms=start_ms + number * 2000)
        writer.assert_all_written()
        keys += batch

    latest = {key: offset for offset, key in enumerate(keys)}
    replica = cluster.replica(REPLICAS[0], "compacted")
    wait_for("compaction", lambda: segments.record_count(replica), lambda n: n == len(latest))

    left = list(segments.batches(replica))
    assert left[0].record_count == 0
    assert any(one.record_count == other.record_count == 0 for one, other in pairwise(left))
    assert any(0 < each.record_count <= each.last_offset - each.base_offset for each in left)
    return sorted(Record(0, offset, key * 100) for key, offset in latest.items())


@pytest.mark.parametrize(
    ("start", "fetch_bytes"),
    [(0, 1), (INSIDE_THE_LONGEST_GAP, 1 << 20)],
    ids=["tiny fetches", "large fetches from a gap"],
)
@each_record_client
def test_a_compacted_log_is_read_to_its_end(
    module_lab: Lab,
    stage: Stage,
    compacted: list[Record],
    client: Client,
    start: int,
    fetch_bytes: int,
) -> None:
    if (module_lab.system, client.name, fetch_bytes) == ("kafka", "kafkajs", 1):
        pytest.skip("KafkaJS never gets past an answer that has only empty batches")
    group = f"{client}-{start}-{fetch_bytes}"
    if start:
        commit_offset(stage.cluster, group, "compacted", start)

    with stage.reader(client, "compacted", group=group, fetch_bytes=fetch_bytes) as reader:
        records = reader.read_through(compacted[-1].offset)

    assert records == [record for record in compacted if record.offset >= start]


@pytest.fixture(scope="module")
def segmented(cluster: Cluster) -> list[Record]:
    """What is left of the topic "segmented", whose first segment has lost its last record."""
    configs: Settings = {
        "cleanup.policy": "compact",
        "min.cleanable.dirty.ratio": 0,
        "segment.bytes": 1 << 20,
    }
    create_partition(cluster, "segmented", REPLICAS, configs)
    writer = Writer(cluster, "segmented")
    for value in ("a", "old", "b", "old", "c", "d"):
        # No two of the long keys fit in one segment.
        writer.send([value], key=value if value == "old" else value * 600_000)
        writer.assert_all_written()

    replica = cluster.replica(REPLICAS[0], "segmented")
    wait_for("compaction", lambda: segments.record_count(replica), lambda n: n == 5)
    assert len(segments.files(replica)) == 4
    return [Record(0, 0, "a"), *numbered(["b", "old", "c", "d"], 2)]


@each_record_client
def test_reading_goes_on_past_a_segment_whose_end_was_compacted_away(
    stage: Stage, segmented: list[Record], client: Client
) -> None:
    with stage.reader(client, "segmented", group=f"{client}-segmented") as reader:
        assert reader.read_through(segmented[-1].offset) == segmented


@pytest.fixture(scope="module")
def starts(cluster: Cluster) -> dict[str, int]:
    """Topics that held `VALUES` in two batches, and where their logs start now."""
    create_partition(cluster, "expired", REPLICAS, {"segment.ms": 1000, "retention.ms": HOUR_MS})
    writer = Writer(cluster, "expired", {"linger.ms": 1000})
    for values, age_ms in ((VALUES[:5], 2 * HOUR_MS), (VALUES[5:], 0)):
        writer.send(values, timestamp_ms=now_ms() - age_ms)
        writer.assert_all_written()
    replica = cluster.replica(REPLICAS[0], "expired")
    wait_for("retention", lambda: segments.record_count(replica), lambda n: n == 5)

    create_partition(cluster, "deleted", REPLICAS)
    writer = Writer(cluster, "deleted", {"linger.ms": 1000})
    for values in (VALUES[:5], VALUES[5:]):
        writer.send(values)
        writer.assert_all_written()
    delete_records(cluster, "deleted", before=7)
    return {"expired": 5, "deleted": 7}


@pytest.mark.parametrize(
    ("log", "commit"),
    [("expired", 2), ("deleted", None)],
    ids=["commit lost to retention", "new group after DeleteRecords"],
)
@each_record_client
def test_reading_begins_where_the_log_now_starts(
    stage: Stage, starts: dict[str, int], client: Client, log: str, commit: int | None
) -> None:
    group, start = f"{client}-{log}", starts[log]
    if commit is not None:
        commit_offset(stage.cluster, group, log, commit)

    with stage.reader(client, log, group=group) as reader:
        assert reader.read_through(len(VALUES) - 1) == numbered(VALUES[start:], start)


@pytest.fixture(scope="module")
def across_epochs(cluster: Cluster) -> list[Record]:
    """What is left of the topic "epochs", where a key was overwritten across a change of leader."""
    configs = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.ms": "1000"}
    create_partition(cluster, "epochs", REPLICAS, configs)

    def write(*keys: str) -> None:
        writer = Writer(cluster, "epochs", {"enable.idempotence": "false"})
        for key in keys:
            writer.send([key], key=key)
            writer.assert_all_written()

    write("cold", "hot")
    cluster.stop(REPLICAS[0])
    wait_for_live_leaders(cluster, "epochs")
    cluster.start(REPLICAS[0])
    wait_for_full_isr(cluster, "epochs")
    write("hot", "other", "hot", "end")

    def record_counts() -> list[list[int]]:
        logs = (segments.batches(cluster.replica(broker, "epochs")) for broker in REPLICAS)
        return [[batch.record_count for batch in log] for log in logs]

    wait_for("compaction", record_counts, lambda counts: counts == [[1, 0, 0, 1, 1, 1]] * 3)
    return [Record(0, 0, "cold"), *numbered(["other", "hot", "end"], 3)]


@each_record_client
def test_reading_goes_on_past_the_empty_batches_of_two_leader_epochs(
    stage: Stage, across_epochs: list[Record], client: Client
) -> None:
    with stage.reader(client, "epochs", group=f"{client}-epochs") as reader:
        assert reader.read_through(across_epochs[-1].offset) == across_epochs


@pytest.fixture(scope="module")
def ending_in_tombstones(cluster: Cluster) -> None:
    """Makes the topic "tombstones", whose last two records are deletions that have expired."""
    configs: Settings = {
        "cleanup.policy": "compact",
        "min.cleanable.dirty.ratio": 0,
        "segment.ms": 1000,
        "delete.retention.ms": 0,
    }
    create_partition(cluster, "tombstones", REPLICAS, configs)
    writer = Writer(cluster, "tombstones", {"linger.ms": 1000})
    for key in "abc":
        writer.send([key], key=key)
    writer.assert_all_written()
    for key in "xy":
        writer.producer.produce("tombstones", None, key=key, partition=0)
    writer.assert_all_written()

    replica = cluster.replica(REPLICAS[0], "tombstones")
    wait_for("compaction", lambda: segments.record_count(replica), lambda n: n < 5)


def test_kafka_go_reads_to_the_end_of_a_log_whose_last_tombstones_have_expired(
    stage: Stage, ending_in_tombstones: None
) -> None:
    with stage.reader(KAFKA_GO, "tombstones") as reader:
        read = wait_for("a fourth record", reader.records, lambda read: len(read) >= 4)
    assert read[:4] == [*numbered("abc"), Record(0, 4, "")]
