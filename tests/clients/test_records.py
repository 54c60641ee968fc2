"""Each client creates a topic, writes to it, reads it in a group and commits."""

import pytest

from clients.catalogue import RECORD_CLIENTS, Client, each_record_client
from clients.stage import Stage, numbered
from harness import segments
from harness.rdkafka import Writer, committed_offset, create_topic
from harness.state import wait_for_full_isr


@pytest.mark.parametrize(
    "client", [each for each in RECORD_CLIENTS if each.creates_topics], ids=str
)
def test_a_topic_is_created(stage: Stage, client: Client) -> None:
    topic = f"created-{client}"

    stage.create_topic(client, topic, partitions=2)

    assert [len(state.replicas) for state in wait_for_full_isr(stage.cluster, topic)] == [3, 3]


@each_record_client
def test_every_codec_is_stored_as_sent_and_read_back(stage: Stage, client: Client) -> None:
    cluster, topic = stage.cluster, f"codecs-{client}"
    create_topic(cluster, topic)
    written: list[str] = []

    for codec in client.codecs:
        # Repetitive, since some clients send a batch as it is if compression would not shrink it.
        values = [f"{codec} {number} {'highwater ' * 50}." for number in range(100)]
        with stage.feeder(client, topic, codec) as feeder:
            feeder.send(values)
            feeder.assert_all_written()
        for broker in cluster.brokers:
            batches = segments.batches(cluster.replica(broker, topic))
            assert {each.codec for each in batches if each.base_offset >= len(written)} == {codec}
        written += values

    with stage.reader(client, topic) as reader:
        assert reader.read_through(len(written) - 1) == numbered(written)


@each_record_client
def test_a_group_resumes_from_its_commit(stage: Stage, client: Client) -> None:
    cluster, topic = stage.cluster, f"resumed-{client}"
    create_topic(cluster, topic)
    writer = Writer(cluster, topic)

    for start, values in ((0, ["one", "two"]), (2, ["three"])):
        writer.send(values)
        writer.assert_all_written()
        end = start + len(values)
        with stage.reader(client, topic) as reader:
            assert reader.read_through(end - 1) == numbered(values, start)
            reader.stop()
        assert committed_offset(cluster, topic, topic) == end
