"""Broker 2 is down: leaders have moved, and partitions are offline or below their minimum ISR."""

from differential.client import (
    ELECTIONS,
    Client,
    at,
    elect,
    end_of_epoch,
    fetch,
    list_offsets,
    new_topic,
    produce,
)
from differential.script import ELSEWHERE, Stage, case
from harness.batches import YESTERDAY_MS, Producer, batch
from harness.waiting import wait_for

_MOVED, _SHORT = range(2)
_RETRIED = batch(producer=Producer(10**9, 0, 0))


@case(stage=Stage.OUTAGE)
def stopping_a_broker(client: Client) -> None:
    strict = client.create([[2, 1], [1, 2]], {"min.insync.replicas": "2"}, name="strict")
    lax = client.create([[2, 1]], name="lax")
    client.write(strict, batch(), _SHORT)
    client.write(lax, _RETRIED, broker=2)
    client.cluster.stop(2)
    # Highwater goes on listing it for a moment, in answers that name a topic.
    named = {"topics": [{"name": lax.name}]}
    wait_for("broker 2 to be gone", lambda: len(client.call("Metadata", named)["brokers"]) == 1)
    client.await_leader(lax, 0, 1)
    client.await_leader(strict, _MOVED, 1)
    client.write(lax, batch())
    client.call("Produce", produce(strict, batch(time_ms=YESTERDAY_MS + 1), _SHORT, acks=1))


@case("Fetch", "Metadata", stage=Stage.OUTAGE)
def with_a_broker_down(client: Client) -> None:
    strict, lax, offline = map(client.topic, ("strict", "lax", ELSEWHERE))
    names = {"topics": [{"name": strict.name}, {"name": lax.name}, {"name": offline.name}]}
    client.ask("broker down", "Metadata", names)
    client.ask("broker down", "DescribeTopicPartitions", names)
    client.ask("broker down", "DescribeCluster", {"include_fenced_brokers": True})
    for key in "ab":
        client.ask(f"group {key}", "FindCoordinator", {"key": key, "coordinator_keys": [key]})
    for label, topic in {
        "too few live brokers": new_topic(client.name(), 1, 2),
        "one replica down": new_topic(client.name(), replicas=[[2, 1]]),
        "every replica down": new_topic(client.name(), replicas=[[2]]),
    }.items():
        client.ask(label, "CreateTopics", {"topics": [topic], "validate_only": True})

    for name, kind in ELECTIONS.items():
        client.ask(f"{name}, moved", "ElectLeaders", elect(kind, lax, 0))
        client.ask(f"{name}, offline", "ElectLeaders", elect(kind, offline, 0))

    client.ask("below the minimum ISR", "Produce", produce(strict, batch(), _SHORT))
    client.ask("offline", "Produce", produce(offline, batch()))
    client.ask("retry at the new leader", "Produce", produce(lax, _RETRIED))

    for offset in range(4):
        client.ask(f"frozen watermark, from {offset}", "Fetch", fetch(strict, at(offset, _SHORT)))
    client.ask("offline", "Fetch", fetch(offline, at(0)))
    client.ask("across epochs", "Fetch", fetch(lax, at(0)))
    client.ask("old epoch", "Fetch", fetch(lax, at(0, current_leader_epoch=0)))
    client.ask("diverged", "Fetch", fetch(lax, at(2, last_fetched_epoch=0)))

    for label, time in {
        "latest": -1,
        "earliest": -2,
        "largest": -3,
        "by time": YESTERDAY_MS + 1,
    }.items():
        client.ask(f"{label}, frozen watermark", "ListOffsets", list_offsets(strict, time, _SHORT))
        client.ask(f"{label}, across epochs", "ListOffsets", list_offsets(lax, time))
    client.ask("old epoch", "ListOffsets", list_offsets(lax, -1, epoch=0))
    for epoch in range(3):
        client.ask(f"epoch {epoch}", "OffsetForLeaderEpoch", end_of_epoch(lax, epoch))
        client.ask(
            f"epoch {epoch}, empty log", "OffsetForLeaderEpoch", end_of_epoch(strict, epoch, _MOVED)
        )
    client.ask("old epoch", "OffsetForLeaderEpoch", end_of_epoch(lax, 0, current=0))
