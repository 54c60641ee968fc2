"""Produce and InitProducerId."""

from differential.client import MISSING, Client, Topic, at, fetch, produce
from differential.script import ELSEWHERE, OFFSETS_TOPIC, Stage, case
from harness.batches import (
    CODECS,
    CONTROL,
    LOG_APPEND_TIME,
    TRANSACTIONAL,
    YESTERDAY_MS,
    Producer,
    batch,
    legacy_message,
    record,
)
from harness.codec import Message
from harness.waiting import wait_for

_TWO = [record(0, key=b"order"), record(1, value=None, headers=[(b"a", b"1"), (b"a", None)])]
_NEXT_YEAR_MS = YESTERDAY_MS + 365 * 86_400_000
_SEQUENCE_MAX = 2**31 - 1


@case("Produce", since=12)
def storing_in_a_topics_form(client: Client) -> None:
    def send(label: str, topic: Topic, records: bytes) -> None:
        client.ask(label, "Produce", produce(topic, records))

    settings = {"compression.type": "uncompressed", "max.message.bytes": "1000"}
    plain = client.create(configs=settings)
    for codec in CODECS:
        send(f"{codec} to uncompressed", plain, batch(_TWO, codec=codec))
    send("too large once stored", plain, batch([record(value=bytes(1000))], codec="gzip"))
    client.ask("stored uncompressed", "Fetch", fetch(plain, at(0)))

    settings = {"max.decompressed.message.bytes": "100"}
    capped = client.create(configs=settings, name=client.name("-capped"))
    for codec, size in [("gzip", 93), ("gzip", 94), ("none", 200)]:
        send(f"{codec} record of {size}", capped, batch([record(value=bytes(size))], codec=codec))


@case("Produce")
def producing(client: Client) -> None:
    topic = client.create()
    replicated = client.create([[1, 2]], name=client.name("-replicated"))
    for acks in (-1, 1, 0, 2):
        client.ask(f"acks {acks}", "Produce", produce(topic, batch(), acks=acks))
        client.ask(f"acks {acks}, no topic", "Produce", produce(MISSING, batch(), acks=acks))
    for acks in (-1, 0):
        client.ask(
            f"acks {acks}, no replica",
            "Produce",
            produce(client.topic(ELSEWHERE), batch(), acks=acks),
        )
    client.ask("replicated", "Produce", produce(replicated, batch()))
    client.ask("on a follower", "Produce", produce(replicated, batch()), broker=2)
    client.ask("no partition", "Produce", produce(topic, batch(), 3))
    client.ask("negative partition", "Produce", produce(topic, batch(), -1))
    client.ask("no topics", "Produce", {"acks": 1})
    client.ask("no partitions", "Produce", {"acks": 1, "topic_data": [topic.holding()]})

    client.ask("internal topic", "Produce", produce(client.topic(OFFSETS_TOPIC), batch()))
    mixed = [{"index": index, "records": batch()} for index in range(2)]
    client.ask(
        "good beside bad",
        "Produce",
        produce(topic, None, topic_data=[topic.holding(partition_data=mixed)]),
    )

    for codec in CODECS:
        client.ask(f"codec {codec}", "Produce", produce(topic, batch(_TWO, codec=codec)))
    late = [record(0, after_ms=7), record(1)]
    client.ask("unset maximum time", "Produce", produce(topic, batch(late, max_time_ms=-1)))
    client.ask("no time", "Produce", produce(topic, batch(time_ms=-1)))
    client.ask("what was stored", "Fetch", fetch(topic, at(0)))


@case("Produce", since=3)
def bad_batches(client: Client) -> None:
    good = batch(_TWO)
    bad = {
        "empty records": b"",
        "half a header": good[:30],
        "cut batch": good[:-1],
        "wrong checksum": good[:-1] + b"!",
        "length below a header": good[:8] + (5).to_bytes(4) + good[12:],
        "two batches": good + good,
        "bytes after the batch": good + b"!",
        "format 1": legacy_message(),
        "format 3": batch(magic=3),
        "base offset not 0": batch(base_offset=5),
        "no records": batch([]),
        "count too high": batch(_TWO, count=3),
        "count too low": batch(_TWO, count=1),
        "wrong last offset": batch(_TWO, last_delta=5),
        "offset gap": batch([record(0), record(2)]),
        "compressed offset gap": batch([record(0), record(2)], codec="gzip"),
        "cut record": batch([record()[:-2]]),
        "null header name": batch([record(headers=[(None, b"1")])]),
        "unknown codec": batch(attributes=5),
        **{
            f"not {name}": batch(attributes=CODECS[name].number)
            for name in ("gzip", "raw snappy", "lz4", "zstd")
        },
        "control batch": batch(attributes=CONTROL),
        "claims append time": batch(attributes=LOG_APPEND_TIME),
        "time in the future": batch(time_ms=_NEXT_YEAR_MS),
        "time in the past": batch(time_ms=1),
        "too large": batch([record(value=bytes(1000))]),
        "negative sequence": batch(producer=Producer(7, 0, -1)),
        "transactional batch": batch(attributes=TRANSACTIONAL, producer=Producer(7, 0, 0)),
    }
    limits = {"max.message.bytes": "1000", "message.timestamp.before.max.ms": str(10**9)}
    topic = client.create(configs=limits)
    for label, records in bad.items():
        client.ask(label, "Produce", produce(topic, records))
    client.ask("acks 0, wrong checksum", "Produce", produce(topic, bad["wrong checksum"], acks=0))


@case("Produce", since=3)
def append_time(client: Client) -> None:
    topic = client.create(configs={"message.timestamp.type": "LogAppendTime"})
    client.ask("stamped", "Produce", produce(topic, batch(_TWO)))
    client.ask("stamped from the future", "Produce", produce(topic, batch(time_ms=_NEXT_YEAR_MS)))
    client.ask("what was stamped", "Fetch", fetch(topic, at(0)))


@case("Produce", since=3, stage=Stage.ALONE)
def idempotence(client: Client) -> None:
    """Alone, because deleting any topic lets older producers start at any sequence."""
    topic = client.create([[1], [1]])

    def write(label: str, producer: int, epoch: int, sequence: int, index: int = 0) -> None:
        records = batch(_TWO, producer=Producer(producer, epoch, sequence))
        client.ask(label, "Produce", produce(topic, records, index))

    known = _new_producer(client)
    write("first", known, 0, 0)
    write("retry", known, 0, 0)
    write("gap", known, 0, 3)
    write("overlap", known, 0, 1)
    for sequence in range(2, 12, 2):
        write(f"sequence {sequence}", known, 0, sequence)
    write("retry of the fifth last", known, 0, 2)
    write("retry of the sixth last", known, 0, 0)
    write("new epoch, not from 0", known, 1, 12)
    write("new epoch", known, 1, 0)
    write("old epoch", known, 0, 12)
    write("retry in the old epoch", known, 0, 10)
    client.ask("each once", "Fetch", fetch(topic, at(0)))
    write("unknown producer in an empty log", _new_producer(client), 0, 4, index=1)
    write("unknown producer, later epoch", _new_producer(client), 3, 0)
    write("unknown producer, not from 0", _new_producer(client), 0, _SEQUENCE_MAX - 9)


def _new_producer(client: Client) -> int:
    answer = wait_for(
        "a producer id",
        lambda: client.call("InitProducerId", {"transactional_id": None}),
        lambda seen: seen["error_code"] == 0,
    )
    return int(answer["producer_id"])


@case("InitProducerId")
def producer_ids(client: Client) -> None:
    known = _new_producer(client)
    requests: dict[str, Message] = {
        "new": {},
        "again": {"producer_id": known, "producer_epoch": 0},
        "id without epoch": {"producer_id": known},
        "epoch without id": {"producer_epoch": 0},
        "empty transactional id": {"transactional_id": ""},
    }
    for label, request in requests.items():
        client.ask(label, "InitProducerId", {"transactional_id": None, **request})
