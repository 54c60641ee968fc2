"""Groups of both protocols, and their offsets."""

from harness.codec import Message
from harness.rights.case import case, on_group, on_topic
from harness.rights.grants import Operation
from harness.rights.target import CONTENT, Target

_GROUP_ID_NOT_FOUND, _MEMBER_ID_REQUIRED = 69, 79

_READ, _DESCRIBE = on_group(Operation.READ), on_group(Operation.DESCRIBE)
_DELETE = on_group(Operation.DELETE)


@case("FindCoordinator", _DESCRIBE)
def coordinator(target: Target) -> Message:
    return {"key": target.group, "coordinator_keys": target.groups(target.group)}


@case("JoinGroup", _READ, until=3, changes=True)
@case("JoinGroup", _READ, label="for an id", since=4, allowed=_MEMBER_ID_REQUIRED)
def join(target: Target) -> Message:
    return target.join()


@case("JoinGroup", _READ, label="static", since=5, changes=True)
def join_at_once(target: Target) -> Message:
    return target.join() | {"group_instance_id": "instance"}


@case("SyncGroup", _READ, changes=True, shows=lambda _: CONTENT)
def sync(target: Target) -> Message:
    return target.sync()


@case("Heartbeat", _READ)
def heartbeat(target: Target) -> Message:
    return target.member


@case("LeaveGroup", _READ, changes=True)
def leave(target: Target) -> Message:
    member = {"member_id": target.member["member_id"]}
    return {"group_id": target.group_name, "members": [member], **member}


@case("DescribeGroups", _DESCRIBE, shows=lambda _: CONTENT)
def describe(target: Target) -> Message:
    groups = target.groups(target.member["group_id"])
    return {"groups": groups, "include_authorized_operations": True}


@case("DeleteGroups", _DELETE, changes=True)
def delete(target: Target) -> Message:
    return {"groups_names": target.groups(target.group)}


@case("ConsumerGroupHeartbeat", _READ, on_topic(Operation.DESCRIBE), changes=True)
def join_as_consumer(target: Target) -> Message:
    names = [it.name for it in target.topics]
    return target.first_heartbeat() | {"subscribed_topic_names": names}


@case(
    "ConsumerGroupDescribe",
    _DESCRIBE,
    on_topic(Operation.DESCRIBE),
    shows=lambda target: target.topic.name,
)
def describe_consumers(target: Target) -> Message:
    groups = target.groups(target.consumer_group)
    return {"group_ids": groups, "include_authorized_operations": True}


@case("ConsumerGroupDescribe", _DESCRIBE, label="classic group", allowed=_GROUP_ID_NOT_FOUND)
def describe_other_protocol(target: Target) -> Message:
    return {"group_ids": [target.group]}


@case("OffsetCommit", _READ, on_topic(Operation.READ), changes=True)
def commit(target: Target) -> Message:
    return {"group_id": target.group, "topics": target.offsets(target.topics, 0)}


def _offsets(target: Target, topics: list[Message] | None) -> Message:
    groups = [{"group_id": name, "topics": topics} for name in target.groups(target.group)]
    # The versions that ask for one group know topics only by name.
    named = topics and [{key: it[key] for key in it if key != "topic_id"} for it in topics]
    return {"group_id": target.group, "topics": named, "groups": groups}


@case("OffsetFetch", _DESCRIBE, on_topic(Operation.DESCRIBE), shows=lambda _: CONTENT)
def offsets(target: Target) -> Message:
    return _offsets(target, [it.holding(partition_indexes=[0]) for it in target.topics])


@case(
    "OffsetFetch",
    _DESCRIBE,
    on_topic(Operation.DESCRIBE).else_(0),
    label="all topics",
    since=2,
    until=9,
    shows=lambda target: target.topic.name,
)
@case(
    "OffsetFetch",
    _DESCRIBE,
    on_topic(Operation.DESCRIBE).else_(0),
    label="all topics by id",
    since=10,
    shows=lambda _: CONTENT,
)
def all_offsets(target: Target) -> Message:
    return _offsets(target, None)


@case("OffsetDelete", _DELETE, on_topic(Operation.READ), changes=True)
def delete_offsets(target: Target) -> Message:
    topics = [{"name": it.name, "partitions": [{}]} for it in target.topics]
    return {"group_id": target.group, "topics": topics}
