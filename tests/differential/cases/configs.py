"""DescribeConfigs, both ways to alter settings, and ListConfigResources."""

from typing import Any

from differential.client import MISSING, Client
from differential.script import Stage, case
from harness.codec import Message

_TOPIC, _BROKER, _LOGGER, _CLIENT_METRICS, _GROUP = 2, 4, 8, 16, 32
_SET, _DELETE, _APPEND, _SUBTRACT = range(4)

_THROTTLED = "leader.replication.throttled.replicas"
_RATE = "leader.replication.throttled.rate"
_OF_A_TOPIC = [
    "min.insync.replicas",
    "max.message.bytes",
    "segment.bytes",
    "message.timestamp.type",
    "unclean.leader.election.enable",
    "retention.ms",
    "segment.ms",
    _THROTTLED,
]
_OF_A_BROKER = [
    "node.id",
    "num.partitions",
    "message.max.bytes",
    "auto.create.topics.enable",
    "min.insync.replicas",
]


def _describe(
    client: Client, label: str, kind: int, name: str, keys: list[str] | None, **fields: bool
) -> None:
    resource = {"resource_type": kind, "resource_name": name, "configuration_keys": keys}
    client.ask(label, "DescribeConfigs", {"resources": [resource], **fields})


def _resource(kind: int, name: str, *edits: tuple[str, int, str | None]) -> Message:
    configs = [{"name": key, "config_operation": how, "value": value} for key, how, value in edits]
    return {"resource_type": kind, "resource_name": name, "configs": configs}


def _alter(client: Client, label: str, *resources: Message, **fields: Any) -> None:
    client.ask(label, "IncrementalAlterConfigs", {"resources": resources, **fields})


@case("DescribeConfigs")
def describing_settings(client: Client) -> None:
    name = client.create(configs={"segment.bytes": "2000000", "max.message.bytes": "1048588"}).name
    _describe(client, "all of a topic", _TOPIC, name, None)
    _describe(client, "some of a topic", _TOPIC, name, [*_OF_A_TOPIC, "colour"])
    _describe(
        client,
        "explained",
        _TOPIC,
        name,
        _OF_A_TOPIC,
        include_synonyms=True,
        include_documentation=True,
    )
    _describe(client, "some of a broker", _BROKER, "1", _OF_A_BROKER)
    _describe(client, "cluster defaults", _BROKER, "", None, include_synonyms=True)
    _describe(client, "another broker", _BROKER, "2", None)
    _describe(client, "broker that is no number", _BROKER, "one", None)
    _describe(client, "no topic", _TOPIC, MISSING.name, None)
    _describe(client, "illegal name", _TOPIC, "a/b", None)
    _describe(client, "unknown resource type", 3, name, None)
    for label, kind in {
        "loggers": _LOGGER,
        "client metrics": _CLIENT_METRICS,
        "group": _GROUP,
    }.items():
        _describe(client, label, kind, "1", ["colour"])
    resource = {"resource_type": _TOPIC, "resource_name": name, "configuration_keys": _OF_A_TOPIC}
    client.ask("resource twice", "DescribeConfigs", {"resources": [resource] * 2})
    client.ask("nothing", "DescribeConfigs", {})


@case("IncrementalAlterConfigs")
def altering_a_topic(client: Client) -> None:
    name = client.create(configs={"segment.bytes": "2000000"}).name
    size = ("max.message.bytes", _SET, "5000")
    edits: dict[str, list[tuple[str, int, str | None]]] = {
        "set and delete": [size, ("segment.bytes", _DELETE, None)],
        "untidy value": [("unclean.leader.election.enable", _SET, " TRUE ")],
        "no edits": [],
        "delete what is not set": [("index.interval.bytes", _DELETE, None)],
        "delete an unknown setting": [("colour", _DELETE, None)],
        "append": [("cleanup.policy", _APPEND, "compact")],
        "subtract": [("cleanup.policy", _SUBTRACT, "colour")],
        "throttled replicas": [(_THROTTLED, _SET, "0:1,0:2")],
        "append throttled replicas": [(_THROTTLED, _APPEND, "1:1,0:1")],
        "bad throttled replicas": [(_THROTTLED, _SET, "0:1,*")],
        "compaction lags": [
            ("min.compaction.lag.ms", _SET, "2"),
            ("max.compaction.lag.ms", _SET, "1"),
        ],
        "append to a number": [("segment.bytes", _APPEND, "1")],
        "unknown setting": [("colour", _SET, "red")],
        "good beside bad value": [("min.insync.replicas", _SET, "2"), ("segment.bytes", _SET, "1")],
        "null value": [("segment.bytes", _SET, None)],
        "unknown operation": [("segment.bytes", 9, "2000000")],
        "setting twice": [size, size],
    }
    for label, each in edits.items():
        _alter(client, label, _resource(_TOPIC, name, *each))
    _alter(
        client,
        "only validated",
        _resource(_TOPIC, name, ("min.insync.replicas", _SET, "2")),
        validate_only=True,
    )
    _alter(client, "resource twice", *[_resource(_TOPIC, name, size)] * 2)
    _alter(client, "no topic", _resource(_TOPIC, MISSING.name, size))
    _alter(client, "illegal name", _resource(_TOPIC, "a/b", size))
    _alter(client, "empty name", _resource(_TOPIC, "", size))
    _alter(client, "unknown resource type", _resource(3, name, size))
    _alter(client, "nothing")
    client.await_metadata()
    _describe(client, "after the edits", _TOPIC, name, [*_OF_A_TOPIC, "cleanup.policy"])


@case("IncrementalAlterConfigs", stage=Stage.ALONE)
def altering_the_cluster(client: Client) -> None:
    name, size = client.create().name, ("message.max.bytes", _SET, "5000")
    _alter(client, "set a default", _resource(_BROKER, "", size))
    client.await_metadata()
    _describe(client, "changed defaults", _BROKER, "", None)
    _describe(client, "inherited", _TOPIC, name, _OF_A_TOPIC, include_synonyms=True)
    _alter(client, "delete a default", _resource(_BROKER, "", ("message.max.bytes", _DELETE, None)))
    client.await_metadata()

    resources = {
        "delete the minimum ISR": _resource(_BROKER, "", ("min.insync.replicas", _DELETE, None)),
        "bad default": _resource(_BROKER, "", ("message.max.bytes", _SET, "big")),
        "fixed setting": _resource(_BROKER, "", ("node.id", _SET, "5")),
        "default in hours": _resource(_BROKER, "", ("log.retention.hours", _SET, "1")),
        "negative rate": _resource(_BROKER, "1", (_RATE, _SET, "-1")),
        "unknown default": _resource(_BROKER, "", ("colour", _SET, "red")),
        "one broker": _resource(_BROKER, "1", size),
        "one broker's minimum ISR": _resource(_BROKER, "1", ("min.insync.replicas", _SET, "2")),
        "another broker": _resource(_BROKER, "2", size),
        "broker that is no number": _resource(_BROKER, "one", size),
    }
    for label, resource in resources.items():
        _alter(client, label, resource, validate_only=True)


@case(stage=Stage.ALONE)
def throttling(client: Client) -> None:
    _alter(client, "the cluster's rate", _resource(_BROKER, "", (_RATE, _SET, "2000000")))
    _alter(client, "a broker's rate", _resource(_BROKER, "1", (_RATE, _SET, "1000000")))
    client.await_metadata()
    _describe(client, "throttled", _BROKER, "1", [_RATE], include_synonyms=True)
    _describe(client, "throttled by default", _BROKER, "", [_RATE])
    lifted = (_resource(_BROKER, name, (_RATE, _DELETE, None)) for name in ("", "1"))
    _alter(client, "no rates", *lifted)
    client.await_metadata()
    _describe(client, "not throttled", _BROKER, "1", [_RATE])


@case()
def settings_of_groups(client: Client) -> None:
    session, heartbeat = "consumer.session.timeout.ms", "consumer.heartbeat.interval.ms"
    resources = {
        "a group's timeout": _resource(_GROUP, "timed", (session, _SET, "50000")),
        "a group's long timeout": _resource(_GROUP, "timed", (session, _SET, "70000")),
        "a group's unknown setting": _resource(_GROUP, "timed", ("colour", _SET, "red")),
        "no group": _resource(_GROUP, "", (session, _SET, "50000")),
    }
    for label, resource in resources.items():
        _alter(client, label, resource, validate_only=True)
    _describe(client, "a group's times", _GROUP, "timed", [session, heartbeat])


@case("AlterConfigs")
def replacing_settings(client: Client) -> None:
    def replace(label: str, *resources: Message, **fields: Any) -> None:
        client.ask(label, "AlterConfigs", {"resources": resources, **fields})

    def whole(kind: int, name: str, *settings: tuple[str, str | None]) -> Message:
        configs = [{"name": key, "value": value} for key, value in settings]
        return {"resource_type": kind, "resource_name": name, "configs": configs}

    name = client.create(configs={"segment.bytes": "2000000"}).name
    size = ("max.message.bytes", "5000")
    replace("ordinary", whole(_TOPIC, name, size))
    wrong = {
        "unknown setting": whole(_TOPIC, name, ("colour", "red")),
        "bad value": whole(_TOPIC, name, ("segment.bytes", "1")),
        "null value": whole(_TOPIC, name, ("segment.bytes", None)),
        "setting twice": whole(_TOPIC, name, size, size),
        "no topic": whole(_TOPIC, MISSING.name, size),
        "another broker": whole(_BROKER, "2", (_RATE, "1")),
        "unknown resource type": whole(3, name, size),
    }
    for label, resource in wrong.items():
        replace(label, resource)
    # Kafka never answers one that names a resource twice.
    replace("only validated", whole(_TOPIC, name), validate_only=True)
    replace("no minimum ISR", whole(_BROKER, ""), validate_only=True)
    replace("nothing")
    client.await_metadata()
    _describe(client, "after replacing", _TOPIC, name, _OF_A_TOPIC)


@case("ListConfigResources", stage=Stage.ALONE)
def listing_resources(client: Client) -> None:
    kinds = {"everything": [], "topics and brokers": [_TOPIC, _BROKER], "unknown type": [3]}
    for label, each in kinds.items():
        client.ask(label, "ListConfigResources", {"resource_types": each})
