"""A topic's codec, and the rest of Kafka's topic settings."""

import os
import re
from contextlib import closing

import pytest
from confluent_kafka import KafkaException, Producer, TopicPartition

from harness import REPOSITORY, segments
from harness.batches import CODECS, YESTERDAY_MS, batch, record, whole_batches
from harness.batches import Producer as Sender
from harness.child import run
from harness.cluster import Cluster, Settings
from harness.codec import Message, schema
from harness.effects import ask, await_overrides, consumer, read, read_from_start
from harness.lab import Lab
from harness.link import Link
from harness.rdkafka import Writer, client_settings, create_partition
from harness.waiting import PATIENCE_S, wait_for

MESSAGE_TOO_LARGE, INVALID_TIMESTAMP, INVALID_CONFIG, INVALID_RECORD = 10, 32, 40, 87
UNSUPPORTED_COMPRESSION_TYPE = 76
TOPIC = 2


def produce(topic: str, records: bytes) -> Message:
    data = [{"name": topic, "partition_data": [{"records": records}]}]
    return {"acks": -1, "timeout_ms": 20_000, "topic_data": data}


def outcome(answer: Message) -> Message:
    result: Message = answer["responses"][0]["partition_responses"][0]
    return result


def send(cluster: Cluster, topic: str, records: bytes) -> Message:
    return outcome(ask(cluster, 1, "Produce", 9, produce(topic, records)))


def new_producer_id(cluster: Cluster) -> int:
    answer = wait_for(
        "a producer id",
        lambda: ask(cluster, 1, "InitProducerId", 4, {"transactional_id": None}),
        lambda seen: seen["error_code"] == 0,
    )
    return int(answer["producer_id"])


def alter(cluster: Cluster, topic: str, settings: dict[str, str]) -> Message:
    configs = [{"name": name, "value": value} for name, value in settings.items()]
    resource = {"resource_type": TOPIC, "resource_name": topic, "configs": configs}
    answer = ask(cluster, 1, "IncrementalAlterConfigs", 1, {"resources": [resource]})
    result: Message = answer["responses"][0]
    return result


@pytest.mark.parametrize("codec", segments.CODECS)
def test_every_replica_stores_every_batch_in_the_topics_codec(cluster: Cluster, codec: str) -> None:
    topic, producer_id = f"stored-{codec}", new_producer_id(cluster)
    create_partition(
        cluster, topic, [1, 2], {"compression.type": codec.replace("none", "uncompressed")}
    )
    sent = [
        batch(
            [record(0, value=b"first"), record(1, after_ms=7, value=name.encode())],
            codec=name,
            max_time_ms=YESTERDAY_MS + 7,
            producer=Sender(producer_id, 0, 2 * number),
        )
        for number, name in enumerate(CODECS)
    ]
    assert [send(cluster, topic, each)["base_offset"] for each in sent] == [0, 2, 4, 6, 8, 10]
    assert send(cluster, topic, sent[-2])["base_offset"] == 8, "a retry was not recognised"

    stored = list(segments.batches(cluster.replica(2, topic)))
    for before, after in zip(sent, stored, strict=True):
        [was], [now] = whole_batches(before), whole_batches(after.data)
        assert after.codec == codec
        kept = ("producer_id", "epoch", "sequence", "time_ms", "max_time_ms", "count", "is_intact")
        assert [now[name] for name in kept] == [was[name] for name in kept]
        if was["attributes"] == now["attributes"]:
            assert now["body"] == was["body"], "a batch in the topic's codec was rewritten"
    assert segments.digest(cluster.replica(1, topic)) == segments.digest(cluster.replica(2, topic))
    assert read_from_start(cluster, topic, 12)[1::2] == list(CODECS)


def test_recompressed_batches_and_others_keep_a_connections_order(cluster: Cluster) -> None:
    create_partition(cluster, "ordered", [1, 2], {"compression.type": "gzip"})
    producer_id, request = new_producer_id(cluster), schema("ProduceRequest")
    slow, quick = [record(value=os.urandom(20_000))], [record()]
    with closing(Link(cluster.nodes[1].address, "pipelined")) as link:
        batches = [
            batch(records, codec=codec, producer=Sender(producer_id, 0, sequence))
            for sequence, (records, codec) in enumerate([(slow, "none"), (quick, "gzip")] * 10)
        ]
        bodies = [request.encode(9, produce("ordered", each)) for each in batches]
        sent = [link.send("Produce", 9, body) for body in bodies]
        answers = [outcome(link.receive("Produce", 9, each)) for each in sent]
    assert [answer["base_offset"] for answer in answers] == list(range(20))


def test_max_message_bytes_holds_before_and_after_recompression(cluster: Cluster) -> None:
    large = [record(value=bytes(5000))]
    for stored, sent, error in [
        ("uncompressed", "gzip", MESSAGE_TOO_LARGE),
        ("gzip", "none", MESSAGE_TOO_LARGE),
        ("zstd", "gzip", 0),
    ]:
        topic = f"limited-{stored}"
        settings = {"compression.type": stored, "max.message.bytes": "1000"}
        create_partition(cluster, topic, [1], settings)
        assert send(cluster, topic, batch(large, codec=sent))["error_code"] == error


@pytest.mark.only_on("highwater")
def test_a_consumer_from_before_zstd_is_told_that_it_cannot_read_such_a_topic(
    cluster: Cluster,
) -> None:
    create_partition(cluster, "modern", [1], {"compression.type": "zstd"})
    send(cluster, "modern", batch())
    topics = [{"topic": "modern", "partitions": [{"partition_max_bytes": 1000}]}]
    for version, expected in [(9, (UNSUPPORTED_COMPRESSION_TYPE, False)), (10, (0, True))]:
        answer = ask(cluster, 1, "Fetch", version, {"topics": topics})
        [found] = answer["responses"][0]["partitions"]
        assert (found["error_code"], bool(found["records"])) == expected


def test_a_level_applies_from_the_next_batch_on(cluster: Cluster) -> None:
    create_partition(cluster, "levels", [1])
    text = b" ".join(b"order %d was paid" % (number * number) for number in range(2000))
    for codec, low, high in [("gzip", 1, 9), ("lz4", 9, 17), ("zstd", -50, 15)]:
        for level in (low, high):
            settings = {"compression.type": codec, f"compression.{codec}.level": str(level)}
            assert alter(cluster, "levels", settings)["error_code"] == 0
            assert send(cluster, "levels", batch([record(value=text)]))["error_code"] == 0
        *_, quick, thorough = segments.batches(cluster.replica(1, "levels"))
        assert len(thorough.data) < len(quick.data), codec
    assert read_from_start(cluster, "levels", 6) == [text.decode()] * 6


@pytest.mark.only_on("highwater")
def test_a_brokers_codec_keeps_transactions_and_compaction_working(lab: Lab) -> None:
    settings: Settings = {
        "compression.type": "lz4",
        "compression.lz4.level": 12,
        "log.cleaner.backoff.ms": 50,
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
    }
    cluster = lab.start_cluster(brokers=2, controllers=1, settings=settings)
    create_partition(cluster, "prices", [1, 2])
    own: Settings = {"transactional.id": "till", "compression.codec": "gzip", "linger.ms": 1000}
    producer = Producer(client_settings(cluster, own))
    producer.init_transactions(PATIENCE_S)
    for value in ("old", "aborted", "new"):
        producer.begin_transaction()
        for key in (value, "same"):
            producer.produce("prices", value * 100, key)
        producer.flush(PATIENCE_S)
        (producer.abort_transaction if value == "aborted" else producer.commit_transaction)()

    def committed(count: int) -> list[str]:
        with closing(consumer(cluster, "reader")) as reader:
            reader.assign([TopicPartition("prices", 0, 0)])
            return [value[:3] for value in read(reader, count)]

    def counts(broker: int) -> list[int]:
        found = segments.batches(cluster.replica(broker, "prices"))
        data = [each for each in found if each.record_count and not each.is_control]
        assert {each.codec for each in data} == {"lz4"}
        return [each.record_count for each in data]

    assert (committed(4), sum(counts(2))) == (["old", "old", "new", "new"], 6)
    compacted = {"cleanup.policy": "compact", "internal.segment.bytes": "100"}
    compacted["min.cleanable.dirty.ratio"] = "0"
    assert alter(cluster, "prices", compacted)["error_code"] == 0
    await_overrides(cluster, "topic", "prices", compacted | {"min.cleanable.dirty.ratio": "0.0"})
    assert send(cluster, "prices", batch([record(key=b"last", value=b"end")]))["error_code"] == 0
    wait_for("compaction", lambda: [sum(counts(1)), sum(counts(2))], lambda left: left == [4, 4])
    cluster.kill(1)
    assert committed(4) == ["old", "new", "new", "end"]


def test_a_refused_batch_names_its_bad_records(cluster: Cluster) -> None:
    create_partition(cluster, "keyed", [1], {"cleanup.policy": "compact"})
    good, keyless = record(0, key=b"a"), [record(1), record(2)]
    late = record(3, key=b"d", after_ms=10**10)
    for records, error, indexes in [
        ([good, *keyless], INVALID_RECORD, [1, 2]),
        ([good, *keyless, late], INVALID_TIMESTAMP, [1, 2, 3]),
    ]:
        for codec in ("none", "gzip"):
            result = send(cluster, "keyed", batch(records, codec=codec))
            named = [each["batch_index"] for each in result["record_errors"]]
            assert (result["error_code"], named) == (error, indexes)
    assert send(cluster, "keyed", batch([good]))["base_offset"] == 0


@pytest.mark.only_on("highwater")
def test_a_request_names_at_most_a_thousand_records(cluster: Cluster) -> None:
    create_partition(cluster, "keyless", [1], {"cleanup.policy": "compact"})
    result = send(cluster, "keyless", batch([record(offset) for offset in range(1500)]))
    assert len(result["record_errors"]) == 1000


@pytest.mark.only_on("highwater")
def test_a_refusal_names_every_bad_setting(cluster: Cluster) -> None:
    bad = {"remote.storage.enable": "true", "compression.gzip.level": "0", "retention": "1"}
    with pytest.raises(KafkaException) as creation:
        create_partition(cluster, "refused", [1], {"flush.ms": "5", **bad})
    create_partition(cluster, "refused", [1])
    change = alter(cluster, "refused", {"flush.ms": "5", **bad})
    assert change["error_code"] == INVALID_CONFIG
    for message in (str(creation.value), change["error_message"]):
        assert all(name in message for name in bad), message
        assert "no tiered storage" in message
        assert "flush.ms" not in message


@pytest.mark.only_on("highwater")
def test_jitter_has_partitions_roll_at_different_ages_and_replicas_at_the_same(
    cluster: Cluster,
) -> None:
    settings = {"segment.ms": "100", "segment.jitter.ms": "100"}
    configs = [{"name": name, "value": value} for name, value in settings.items()]
    assignments = [{"partition_index": index, "broker_ids": [1, 2]} for index in range(4)]
    layout = {"num_partitions": -1, "replication_factor": -1, "assignments": assignments}
    topics = [{"name": "jittered", "configs": configs, **layout}]
    ask(cluster, 1, "CreateTopics", 7, {"topics": topics, "timeout_ms": 20_000})
    writer = Writer(cluster, "jittered", {"batch.num.messages": 1, "enable.idempotence": "true"})
    for index in range(4):
        for age_ms in range(0, 110, 5):
            writer.producer.produce(
                "jittered", "x", partition=index, timestamp=YESTERDAY_MS + age_ms
            )
    assert writer.producer.flush(PATIENCE_S) == 0

    def rolls(broker: int) -> list[tuple[str, ...]]:
        replicas = (cluster.replica(broker, "jittered", index) for index in range(4))
        return [tuple(file.name for file in segments.files(each)) for each in replicas]

    assert len(set(rolls(1))) == 4
    assert rolls(2) == rolls(1)


def test_each_of_kafkas_topic_settings_is_taken_at_its_default(cluster: Cluster) -> None:
    config = "org.apache.kafka.storage.internals.log.LogConfig"
    page = run(["java", "-cp", f"{REPOSITORY}/target/kafka/libs/*", config]).stdout
    defaults = dict(re.findall(r'(?s) href="#[^"]*">([^<]*)</a>.*?Default:</th><td>([^< ]*)', page))
    assert len(defaults) > 30
    defaults = {name: value.strip('"') for name, value in defaults.items()}
    create_partition(cluster, "spelled-out", [1], defaults)
    await_overrides(cluster, "topic", "spelled-out", defaults)
