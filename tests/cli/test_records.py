"""What `consume` shows of a record and where it starts and stops, and what `produce` takes back."""

import json
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

import pytest

from harness.batches import batch, record, whole_batches
from harness.cluster import Cluster
from harness.command import Argument, Highwater
from harness.lab import Lab
from harness.link import Link

NOON_MS = 1_772_366_400_000
NOON = "2026-03-01T12:00:00Z"
_NUMBERS = count()

Timed = list[tuple[int, dict[str, Any]]]


@pytest.fixture(scope="module")
def cluster(module_lab: Lab) -> Cluster:
    return module_lab.start_cluster(brokers=1, controllers=1, settings={"log.retention.ms": -1})


@pytest.fixture
def client(cluster: Cluster, tmp_path: Path) -> Iterator[Highwater]:
    with closing(Highwater(tmp_path, ("--bootstrap-server", cluster.bootstrap))) as command:
        yield command


@pytest.fixture
def link(cluster: Cluster) -> Iterator[Link]:
    with closing(Link(cluster.nodes[1].address, "test")) as link:
        yield link


def new_topic(client: Highwater, partitions: int = 1) -> str:
    name = f"topic{next(_NUMBERS)}"
    client.succeeds("topics", "create", name, "--partitions", partitions)
    return name


def lines(*records: Any) -> bytes:
    return "".join(json.dumps(each) + "\n" for each in records).encode()


def read(client: Highwater, topic: str) -> list[Any]:
    printed = client.succeeds("consume", topic, "--to-end", "--json")
    return [json.loads(line) for line in printed.splitlines()]


def append(link: Link, topic: str, partition: int, records: bytes) -> None:
    data = [{"name": topic, "partition_data": [{"index": partition, "records": records}]}]
    answer = link.ask("Produce", 9, acks=-1, timeout_ms=10_000, topic_data=data)
    assert answer["responses"][0]["partition_responses"][0]["error_code"] == 0


def stored(link: Link, topic: str, partition: int) -> bytes:
    wanted = [{"partition": partition, "partition_max_bytes": 1 << 24}]
    answer = link.ask("Fetch", 12, topics=[{"topic": topic, "partitions": wanted}])
    return bytes(answer["responses"][0]["partitions"][0]["records"])


def encoded(records: Timed) -> list[bytes]:
    """As they are in a batch that has the first one's time."""
    return [
        record(offset, after_ms=time_ms - records[0][0], **fields)
        for offset, (time_ms, fields) in enumerate(records)
    ]


def test_any_record_comes_back_byte_for_byte(client: Highwater, link: Link) -> None:
    source, copy = new_topic(client, 3), new_topic(client, 3)
    every = bytes(range(256))
    awkward = [None, b"", b"null", every, b'{"base64": "AA=="}', "\ufeff\u202e\r\n\x9b😀".encode()]
    pairs = [(key, value) for key in awkward for value in awkward]
    headers = [(name, value) for name, value in pairs if name is not None]
    mixed = [
        (NOON_MS - number * 10**10, {"key": key, "value": value, "headers": headers[:number]})
        for number, (key, value) in enumerate(pairs)
    ]
    written: list[Timed] = [
        mixed,
        [(NOON_MS, {"value": bytes(300_000)})],
        [(-1, {"value": None}), (0, {})],
    ]
    for partition, records in enumerate(written):
        append(link, source, partition, batch(encoded(records), time_ms=records[0][0]))

    exported = client.succeeds("consume", source, "--to-end", "--json")
    client.succeeds("produce", copy, "--json", stdin=exported)

    for partition, records in enumerate(written):
        batches = whole_batches(stored(link, copy, partition))
        assert sum(each["count"] for each in batches) == len(records)
        for each in batches:
            share = records[each["base_offset"] :][: each["count"]]
            assert (each["time_ms"], each["body"]) == (share[0][0], b"".join(encoded(share)))


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_a_record_that_fits_only_compressed_is_written(client: Highwater, codec: str) -> None:
    topic, value = new_topic(client), b"paid " * 2000 + b"\n"
    client.succeeds("topics", "alter", topic, "--config", "max.message.bytes=2000")
    assert b"max.message.bytes (2000)" in client.run("produce", topic, stdin=value).stderr
    client.succeeds("produce", topic, "--compression", codec, stdin=b"a\n" + value + b"b\n")
    assert client.succeeds("consume", topic, "--to-end") == b"a\n" + value + b"b\n"


def test_a_record_is_shown_in_each_form(client: Highwater, link: Link) -> None:
    topic = new_topic(client)
    headers = [(b"id", b"7"), (b"none", None)]
    one = record(key=b"\xff", value=b"a\n\x1b", headers=headers)
    append(link, topic, 0, batch([one], time_ms=NOON_MS, codec="gzip"))

    assert read(client, topic) == [
        {
            "topic": topic,
            "partition": 0,
            "offset": 0,
            "timestamp": NOON_MS,
            "key": {"base64": "/w=="},
            "value": "a\n\x1b",
            "headers": [{"key": "id", "value": "7"}, {"key": "none", "value": None}],
        }
    ]
    assert client.succeeds("consume", topic, "--to-end", "-v").decode() == (
        f"{topic}-0  offset 0  2026-03-01T12:00:00.000Z  "
        r'key "\xff"  value "a\n\u{1b}"  header "id"="7"  header "none"=null' + "\n"
    )
    shown = client.succeeds("consume", topic, "--to-end", "--format", r"%p@%o\t%T %k %v [%h] 1%%")
    assert shown == b"0@0\t%d \xff a\n\x1b [id=7,none=null] 1%%" % NOON_MS
    assert b"%x means nothing" in client.run("consume", topic, "--format", "%x").stderr


def test_it_starts_and_stops_at_an_offset_or_a_time(client: Highwater) -> None:
    topic = new_topic(client, 2)
    minutes = [
        {"value": str(it), "partition": 0, "timestamp": NOON_MS + it * 60_000} for it in range(6)
    ]
    client.succeeds("produce", topic, "--json", stdin=lines(*minutes))

    def values(*options: Argument) -> str:
        return client.succeeds("consume", topic, "--format", "%v", *options).decode()

    assert values("--to-end") == "012345"
    assert values("--to-end", "--offset", 4) == values("--to-end", "--offset", -2) == "45"
    assert values("--to-end", "--offset", -99, "--max-messages", 2) == "01"
    assert values("--to-end", "--offset", 99) == values("--to-end", "--since", "1s") == ""
    assert values("--since", NOON_MS + 1, "--until", "2026-03-01T13:03:00+01:00") == "12"
    assert values("--until", NOON) == ""
    for time in ("2026-03-01 12:00", NOON_MS // 1000):
        refused = client.run("consume", topic, "--since", time)
        assert (refused.returncode, b"milliseconds since 1970" in refused.stderr) == (2, True)


def test_json_is_read_as_people_save_it_and_a_bad_line_costs_only_itself(client: Highwater) -> None:
    topic = new_topic(client)
    typed = b'\xef\xbb\xbf{"value": "a"} \r\n\r\n{"vaule": "b"}\n{"value": "c", "partition": 5}\n'
    result = client.run("produce", topic, "--json", stdin=typed + b'\xe9\n {"value": "d"}')
    assert result.returncode == 1
    misspelt, misplaced, garbled, summary = result.stderr.decode().splitlines()
    assert "line 3 was not written: unknown field `vaule`" in misspelt
    assert "no partition 5; --repartition" in misplaced
    assert "not UTF-8" in garbled
    assert "skipped 3 lines, and wrote the other 2" in summary

    for option in (["--repartition"], ["--partition", "0"]):
        moved = lines({"value": "e", "partition": 5})
        client.succeeds("produce", topic, "--json", "--header", "via=a=b", *option, stdin=moved)
    records = read(client, topic)
    assert [each["value"] for each in records] == ["a", "d", "e", "e"]
    assert records[-1]["headers"] == [{"key": "via", "value": "a=b"}]
    assert records[0]["timestamp"] > NOON_MS
