"""What the drivers' commands do not reach, through kcat and confluent-kafka."""

import time

import pytest
from confluent_kafka import OFFSET_END, Consumer, KafkaException, Producer, TopicPartition

from harness.child import run
from harness.cluster import Cluster
from harness.rdkafka import Member, Writer, client_settings, create_topic
from harness.state import wait_for_full_isr
from harness.waiting import PATIENCE_S

# Repetitive, since librdkafka sends a batch uncompressed if compression would not shrink it.
VALUE = "highwater " * 50


def kcat(cluster: Cluster, *arguments: str, stdin: str = "") -> str:
    return run(["kcat", "-b", cluster.bootstrap, *arguments], stdin=stdin).stdout


def test_keys_null_values_and_repeated_headers_are_kept(cluster: Cluster, topic: str) -> None:
    create_topic(cluster, topic)

    kcat(cluster, "-P", "-t", topic, "-K:", "-Z", "-H", "hop=1", "-H", "hop=2", stdin="a:1\nb:\n")

    with Member(cluster, topic, group=topic) as member:
        member.read(2)
    headers = [("hop", b"1"), ("hop", b"2")]
    assert [(record.key(), record.value(), record.headers()) for record in member.messages] == [
        (b"a", b"1", headers),
        (b"b", None, headers),
    ]


def test_a_first_write_creates_the_topic_with_the_configured_defaults(
    cluster: Cluster, topic: str
) -> None:
    kcat(cluster, "-P", "-t", topic, stdin="hello\n")

    assert [len(state.replicas) for state in wait_for_full_isr(cluster, topic)] == [3, 3, 3]
    assert kcat(cluster, "-C", "-t", topic, "-e") == "hello\n"


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_a_lookup_by_time_finds_the_first_record_at_or_after_it(
    cluster: Cluster, topic: str, codec: str
) -> None:
    create_topic(cluster, topic)
    start_ms = int(time.time() * 1000)
    writer = Writer(cluster, topic, {"compression.codec": codec, "linger.ms": 1000})
    for batch in ([10, 20, 30], [25, 50, 40]):
        for delay_ms in batch:
            writer.send([VALUE], timestamp_ms=start_ms + delay_ms)
        writer.assert_all_written()

    consumer = Consumer(client_settings(cluster, {"group.id": topic}))

    def lookup(delay_ms: int) -> int:
        query = TopicPartition(topic, 0, start_ms + delay_ms)
        (found,) = consumer.offsets_for_times([query], PATIENCE_S)
        assert found.error is None
        return found.offset

    expected = {0: 0, 10: 0, 11: 1, 25: 2, 30: 2, 31: 4, 40: 4, 50: 4, 51: OFFSET_END}
    assert {delay_ms: lookup(delay_ms) for delay_ms in expected} == expected
    consumer.close()
    assert kcat(cluster, "-Q", "-t", f"{topic}:0:{start_ms + 31}") == f"{topic} [0] offset 4\n"


@pytest.mark.only_on("highwater")
def test_a_transactional_producer_is_refused_at_once(cluster: Cluster, topic: str) -> None:
    producer = Producer(client_settings(cluster, {"transactional.id": topic}))

    # Running out of time is a retriable error, so this is also the deadline.
    with pytest.raises(KafkaException) as refusal:
        producer.init_transactions(5)

    error = refusal.value.args[0]
    assert not error.retriable(), error
    assert "transaction" in error.str().lower()
