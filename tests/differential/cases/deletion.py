"""DeleteRecords and the log that it leaves, DescribeLogDirs, and writes to a compacted topic."""

from functools import partial

from differential.client import (
    MISSING,
    PATIENCE_MS,
    Client,
    Topic,
    at,
    end_of_epoch,
    fetch,
    list_offsets,
    produce,
)
from differential.script import ELSEWHERE, FOLLOWED, OFFSETS_TOPIC, case
from harness.batches import YESTERDAY_MS, batch, record
from harness.codec import Message, schema
from harness.waiting import wait_for

_WATERMARK = -1
_LATEST, _EARLIEST, _LARGEST_TIME, _EARLIEST_LOCAL = -1, -2, -3, -4


def _delete(topic: Topic, *offsets: int, index: int = 0) -> Message:
    partitions = [{"partition_index": index, "offset": offset} for offset in offsets]
    return {"topics": [{"name": topic.name, "partitions": partitions}], "timeout_ms": PATIENCE_MS}


def _nine_records(client: Client, replicas: list[int]) -> Topic:
    """Three batches. The record at offset N has the time 10 N, but the first has the largest."""
    topic = client.create([replicas])
    for base in (0, 3, 6):
        times = [10 * (base + delta) or 500 for delta in range(3)]
        records = [record(delta, after_ms=after_ms) for delta, after_ms in enumerate(times)]
        client.write(topic, batch(records, max_time_ms=YESTERDAY_MS + max(times)))
    return topic


@case("DeleteRecords")
def deleting_records(client: Client) -> None:
    topic = _nine_records(client, [1, 2])

    def with_policy(policy: str) -> Topic:
        name = client.name(f"-{policy.replace(',', '-')}")
        created = client.create(configs={"cleanup.policy": policy}, name=name)
        client.write(created, batch([record(key=b"key")]))
        return created

    requests = {
        "nothing": _delete(topic, 0),
        "a batch": _delete(topic, 3),
        "inside a batch": _delete(topic, 4),
        "below the start": _delete(topic, 1),
        "past the end": _delete(topic, 10),
        "negative": _delete(topic, -2),
        "partition twice": _delete(topic, 5, 5),
        "everything": _delete(topic, _WATERMARK),
        "at the end": _delete(topic, 9),
        "no topic": _delete(MISSING, 0),
        "no partition": _delete(topic, 0, index=9),
        "no partitions": _delete(topic),
        "no topics": {"topics": []},
        "not a replica": _delete(client.topic(ELSEWHERE), 0),
        "on a follower": _delete(client.topic(FOLLOWED), 0),
        "offsets topic": _delete(client.topic(OFFSETS_TOPIC), 0),
        "compacted": _delete(with_policy("compact"), 1),
        "compacted and retained": _delete(with_policy("compact,delete"), 1),
        "no policy": _delete(with_policy(""), 1),
    }
    for label, request in requests.items():
        client.ask(label, "DeleteRecords", request)


@case("Fetch")
def reading_after_deletion(client: Client) -> None:
    topic = _nine_records(client, [1])
    client.call("DeleteRecords", _delete(topic, 4))
    offsets = {"deleted batch": 0, "deleted record": 3, "first record left": 4, "later batch": 6}
    for label, offset in offsets.items():
        client.ask(label, "Fetch", fetch(topic, at(offset)))

    client.call("DeleteRecords", _delete(topic, _WATERMARK))
    client.ask("before an emptied log", "Fetch", fetch(topic, at(8)))
    client.ask("emptied log", "Fetch", fetch(topic, at(9)))


@case("ListOffsets")
def looking_up_after_deletion(client: Client) -> None:
    topic = _nine_records(client, [1])
    moments = {
        "earliest": _EARLIEST,
        "latest": _LATEST,
        "time 0": 0,
        "time of a deleted record": YESTERDAY_MS + 30,
        "time of a kept record": YESTERDAY_MS + 50,
        "time that only a deleted record reaches": YESTERDAY_MS + 100,
    }
    if client.level >= 7:
        moments["largest time"] = _LARGEST_TIME
    if client.level >= 8:
        moments["earliest local"] = _EARLIEST_LOCAL

    for state, start in {"trimmed": 4, "emptied": _WATERMARK}.items():
        client.call("DeleteRecords", _delete(topic, start))
        for label, moment in moments.items():
            client.ask(f"{label}, {state}", "ListOffsets", list_offsets(topic, moment))
        client.ask(state, "OffsetForLeaderEpoch", end_of_epoch(topic, 0))


@case("Produce", since=3)
def writing_to_a_cleaned_log(client: Client) -> None:
    topic = client.create(configs={"cleanup.policy": "compact,delete"})
    keyed = record(key=b"key")
    batches = {
        "keyed": batch([keyed]),
        "empty key": batch([record(key=b"")]),
        "tombstone": batch([record(key=b"key", value=None)]),
        "keyless": batch(),
        "keyless after keyed": batch([keyed, record(1)]),
        "keyless, compressed": batch(codec="gzip"),
    }
    for label, records in batches.items():
        client.ask(label, "Produce", produce(topic, records))
    client.call("DeleteRecords", _delete(topic, _WATERMARK))
    client.ask("after deletion", "Produce", produce(topic, batch([keyed])))


@case("AlterReplicaLogDirs")
def choosing_log_dirs(client: Client) -> None:
    topic = client.create()
    home = str(client.cluster.replica(1, topic.name).parent)
    for label, path, of, index in [
        ("where it is", home, topic, 0),
        ("unknown directory", "/nowhere", topic, 0),
        ("relative directory", "data", topic, 0),
        ("not a replica", home, client.topic(ELSEWHERE), 0),
        ("no partition", home, topic, 9),
        ("no topic", home, MISSING, 0),
    ]:
        dirs = [{"path": path, "topics": [{"name": of.name, "partitions": [index]}]}]
        client.ask(label, "AlterReplicaLogDirs", {"dirs": dirs})


@case("DescribeLogDirs")
def describing_log_dirs(client: Client) -> None:
    topic = client.create([[1, 2], [1, 2], [2, 1]])
    client.write(topic, batch())

    def describe(label: str, topics: list[Message] | None, broker: int = 1) -> None:
        link, version = client.link(broker), client.version("DescribeLogDirs")
        request = schema("DescribeLogDirsRequest").encode(version, {"topics": topics})
        sent = link.send("DescribeLogDirs", version, request)
        answer = link.receive("DescribeLogDirs", version, sent)
        home = client.cluster.replica(broker, topic.name).parent
        for result in answer["results"]:
            result["log_dir"] = "its own" if result["log_dir"] == str(home) else result["log_dir"]
            if result.get("total_bytes", 0) >= result.get("usable_bytes", 0) > 0:
                result.update(total_bytes="some", usable_bytes="some")
            if topics is None:  # Other cases' topics come and go.
                result["topics"] = [each for each in result["topics"] if each["name"] == topic.name]
        client.note(label, "DescribeLogDirs", answer)

    def naming(of: Topic, *indexes: int) -> Message:
        return {"topic": of.name, "partitions": indexes}

    def has_every_log(broker: int) -> bool:
        answer = client.call("DescribeLogDirs", {"topics": [naming(topic, 0, 1, 2)]}, broker)
        return [len(each["partitions"]) for each in answer["results"][0]["topics"]] == [3]

    # Kafka makes the logs that it follows after those that it leads.
    for broker in client.cluster.brokers:
        wait_for(f"the logs of broker {broker}", partial(has_every_log, broker))

    describe("all", None)
    describe("named", [naming(topic, 0, 1)])
    describe("on a follower", [naming(topic, 0)], broker=2)
    describe("not a replica", [naming(client.topic(ELSEWHERE), 0)])
    describe("partition twice", [naming(topic, 0, 0), naming(topic, 0)])
    describe("no partition", [naming(topic, 9, -1)])
    describe("no partitions", [naming(topic)])
    describe("no topic", [naming(MISSING, 0)])
    describe("no topics", [])
