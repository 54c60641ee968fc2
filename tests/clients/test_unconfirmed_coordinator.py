"""A coordinator that cannot tell whether it has a successor leaves no consumer stuck."""

from contextlib import closing

import pytest
from confluent_kafka import KafkaException, TopicPartition

from harness import probe
from harness.effects import consumer, numbered, read, read_and_commit, write
from harness.lab import Lab
from harness.rdkafka import create_topic
from harness.state import wait_for_full_isr

pytestmark = pytest.mark.only_on("highwater")


def test_librdkafka_asks_for_its_offsets_until_the_coordinator_is_confirmed(lab: Lab) -> None:
    cluster, records = lab.start_cluster(controllers=1), numbered(2)
    create_topic(cluster, "orders")
    write(cluster, "orders", records)
    with closing(consumer(cluster, "billing")) as member:
        read_and_commit(member, "orders", 1)
    wait_for_full_isr(cluster, "__consumer_offsets")
    coordinator = probe.coordinator(cluster.live_addresses[0], "billing")
    follower = next(broker for broker in cluster.brokers if broker != coordinator)

    cluster.kill(*cluster.controllers)
    cluster.kill(follower)
    with closing(consumer(cluster, "billing")) as member:
        member.assign([TopicPartition("orders", 0)])
        with pytest.raises(KafkaException):
            member.committed([TopicPartition("orders", 0)], timeout=4)

        cluster.start(*cluster.controllers, follower)
        assert read(member, 1) == records[1:]
