"""A request past a limit is refused at once, with its cause."""

import struct
from collections import Counter

import pytest

from harness import messages
from harness.messages import MIB, NULL_ARRAY, NULL_STRING, Error, Key, array, frame, int32
from harness.peer import QUICK_S, Peer, create_topic
from harness.processes import ProcessCluster, ProcessNode
from harness.waiting import wait_for
from harness.wire import NO_TAGS, compact_length, compact_string, string

LONG_NAME = "x" * 32_000
MANY = 100_000


def only_a_start(key: Key, size: int) -> bytes:
    return struct.pack(">ih", size, key)


def commit(group: str, topic: str, partitions: range) -> bytes:
    offsets = array(struct.pack(">iq", index, 0) + NULL_STRING for index in partitions)
    member = int32(-1) + string("") + struct.pack(">q", -1)
    return frame(Key.OFFSET_COMMIT, 2, string(group) + member + array([string(topic) + offsets]))


def list_offsets(topic: str, partitions: range) -> bytes:
    asked = array(struct.pack(">iq", index, -1) for index in partitions)
    return frame(Key.LIST_OFFSETS, 1, int32(-1) + array([string(topic) + asked]))


def join(protocols: int) -> bytes:
    member = string("group") + int32(10_000) + string("") + string("consumer")
    return frame(Key.JOIN_GROUP, 0, member + array([string("range") + int32(0)] * protocols))


def flexible(key: Key, version: int, fields: bytes) -> bytes:
    return frame(key, version, NO_TAGS + fields + NO_TAGS)


def repeated(element: bytes, count: int) -> bytes:
    return compact_length(count) + element * count


CLOSING = {
    "oversize produce": (only_a_start(Key.PRODUCE, 100 * MIB + 1), "the limit is 104857600"),
    "oversize metadata": (only_a_start(Key.METADATA, 8 * MIB + 1), "the limit is 8388608"),
    "largest size": (only_a_start(Key.PRODUCE, 2**31 - 1), "has 2147483647 bytes"),
    "negative size": (only_a_start(Key.PRODUCE, -1), "cannot have -1 bytes"),
    "false count": (frame(Key.METADATA, 1, int32(2**31 - 1)), "bad request"),
    "false compact count": (flexible(Key.METADATA, 12, compact_length(2**31)), "bad request"),
    "too many fields": (frame(Key.METADATA, 1, array([string("")] * 600_000)), "1048576 fields"),
    "too many batches": (messages.produce("t", [(0, b"")] * 200_000), "200000 partitions"),
    "long name in a fetch": (messages.fetch(LONG_NAME, range(MANY)), "once per partition"),
    "long name in a lookup": (list_offsets(LONG_NAME, range(MANY)), "once per partition"),
    "long group in a commit": (commit(LONG_NAME, "ordinary", range(MANY)), "once per partition"),
    "one group described often": (
        frame(Key.DESCRIBE_GROUPS, 0, array([string("g")] * MANY)),
        "repeats groups",
    ),
    "one group's offsets often": (
        flexible(Key.OFFSET_FETCH, 8, repeated(compact_string("g") + b"\0\0", MANY) + b"\0"),
        "repeats groups",
    ),
    "one offset often": (
        frame(Key.OFFSET_FETCH, 1, string("g") + array([string("t") + array([int32(0)] * MANY)])),
        "repeats partitions",
    ),
    "many protocols": (join(MANY), "100000 protocols"),
    "many filters": (
        flexible(Key.LIST_GROUPS, 4, repeated(compact_string("Stable"), MANY)),
        "100000 filters",
    ),
}


@pytest.mark.parametrize("case", CLOSING)
def test_a_request_past_a_limit_closes_its_connection_and_the_log_says_why(
    broker: ProcessNode, case: str
) -> None:
    request, cause = CLOSING[case]
    before = len(broker.log())
    with Peer(broker.address) as peer:
        assert peer.ask(request) is None
    wait_for(cause, lambda: broker.log()[before:], lambda log: cause in log, within_s=QUICK_S)


REPEATING = {
    "metadata": frame(Key.METADATA, 1, array([string("ordinary")] * MANY)),
    "configs": frame(
        Key.DESCRIBE_CONFIGS, 1, array([b"\4" + string("1") + NULL_ARRAY] * MANY) + b"\1"
    ),
    "fetch": messages.fetch("ordinary", [0] * MANY),
    "delete": frame(Key.DELETE_TOPICS, 1, array([string("none")] * MANY) + int32(1000)),
}


@pytest.mark.parametrize("case", REPEATING)
def test_asking_for_one_thing_many_times_gets_one_answer(broker: ProcessNode, case: str) -> None:
    with Peer(broker.address) as peer:
        response = peer.ask(REPEATING[case])
    assert response is not None
    assert len(response) < 2 * MIB


@pytest.mark.parametrize("codec", ["gzip", "snappy", "xerial", "lz4", "zstd"])
def test_a_decompression_bomb_is_refused_as_too_large(broker: ProcessNode, codec: str) -> None:
    request = messages.produce("ordinary", [(0, messages.bomb(codec))])
    with Peer(broker.address) as peer:
        assert peer.produce(request) == [(Error.MESSAGE_TOO_LARGE, -1)]


def test_the_bombs_of_one_request_share_one_limit(broker: ProcessNode) -> None:
    request = messages.produce("ordinary", [(0, messages.bomb("zstd"))] * 500)
    with Peer(broker.address) as peer:
        assert Counter(peer.produce(request)) == {(Error.MESSAGE_TOO_LARGE, -1): 500}


def test_a_request_near_the_size_limit_is_served(broker: ProcessNode) -> None:
    create_topic(broker.address, "large")
    request = messages.produce(
        "large", [(0, messages.batch(messages.record(bytes(MIB - 99))))] * 99
    )
    with Peer(broker.address) as peer:
        assert peer.produce(request) == [(Error.NONE, offset) for offset in range(99)]


@pytest.mark.parametrize(
    ("topics", "partitions", "cause"),
    [
        (1, 2**31 - 1, "cluster.max.partitions (200000)"),
        (1000, 100_000, "at most 200000 partitions"),
        (10_001, 1, "at most 10000 topics"),
    ],
)
def test_too_many_partitions_are_refused(
    broker: ProcessNode, topics: int, partitions: int, cause: str
) -> None:
    names = [f"topic{number}" for number in range(topics)]
    with Peer(broker.address) as peer:
        [(error, message)] = set(peer.create_topics(messages.create_topics(names, partitions)))
    assert error == Error.POLICY_VIOLATION
    assert cause in message


def test_a_topic_name_cannot_leave_the_data_directory(
    broker: ProcessNode, capped: ProcessCluster
) -> None:
    outside = broker.data.parent
    names = ["..", ".", "../escaped", f"{outside}/escaped", "a/../../escaped", "..\\escaped", "a\0"]
    with Peer(broker.address) as peer:
        refusals = peer.create_topics(messages.create_topics(names, 1))
        assert [error for error, _ in refusals] == [Error.INVALID_TOPIC] * len(names)
        assert peer.ask(frame(Key.METADATA, 1, array(map(string, [*names, "automatic"]))))
    wait_for("the legal topic to be created", capped.replica(1, "automatic").exists)

    create_topic(broker.address, "...")
    assert capped.replica(1, "...").is_dir()
    assert list(outside.parent.rglob("*escaped*")) == []
    assert {path.name for path in outside.iterdir()} == {"data", "server.log", "server.properties"}
