"""Logging in, and the requests about the whole cluster."""

from harness.codec import Message
from harness.logins import password_of
from harness.rights.case import case, on_cluster, on_group, on_topic, on_transactional_id
from harness.rights.grants import Operation, acls_of
from harness.rights.target import PATIENCE_MS, Target

_ILLEGAL_SASL_STATE, _ELECTION_NOT_NEEDED, _BROKER_ID_NOT_REGISTERED = 34, 84, 102
_LOG_DIR_NOT_FOUND = 57
_INCONSISTENT_CLUSTER_ID = 104
_TOPIC, _EXACT = 2, 0

_DESCRIBE, _ALTER = on_cluster(Operation.DESCRIBE), on_cluster(Operation.ALTER)


@case("ApiVersions", before_login=0)
def versions(_: Target) -> Message:
    return {"client_software_name": "test", "client_software_version": "1.0"}


@case("SaslHandshake", before_login=0, allowed=_ILLEGAL_SASL_STATE)
def handshake(_: Target) -> Message:
    return {"mechanism": "PLAIN"}


@case(
    "SaslAuthenticate",
    during_login=0,
    in_highwater={"no login": _ILLEGAL_SASL_STATE},
    allowed=_ILLEGAL_SASL_STATE,
)
def login(_: Target) -> Message:
    return {"auth_bytes": f"\0user0\0{password_of('user0')}".encode()}


@case("DescribeCluster")
def brokers(_: Target) -> Message:
    return {"include_cluster_authorized_operations": True}


@case(
    "ListGroups",
    (on_group(Operation.DESCRIBE) | _DESCRIBE).else_(0),
    shows=lambda target: target.group,
    lists_all=True,
)
def all_groups(target: Target) -> Message:
    assert target.group
    return {}


@case(
    "ListTransactions",
    on_transactional_id(Operation.DESCRIBE).else_(0),
    shows=lambda target: target.transactional_id,
)
def all_transactions(target: Target) -> Message:
    assert target.producer
    return {}


_ALL_TOPICS = {"label": "all topics", "shows": lambda target: target.topic.name}


@case("Metadata", on_topic(Operation.DESCRIBE).else_(0), since=1, **_ALL_TOPICS)
def null_topics(target: Target) -> Message:
    assert target.topic
    return {"topics": None}


@case("Metadata", on_topic(Operation.DESCRIBE).else_(0), until=0, **_ALL_TOPICS)
@case("DescribeTopicPartitions", on_topic(Operation.DESCRIBE).else_(0), **_ALL_TOPICS)
def no_topics(target: Target) -> Message:
    assert target.topic
    return {"topics": []}


@case("ListConfigResources", on_cluster(Operation.DESCRIBE_CONFIGS), until=0)
@case(
    "ListConfigResources",
    on_cluster(Operation.DESCRIBE_CONFIGS),
    since=1,
    lists_all=True,
    **_ALL_TOPICS,
)
def all_settings(target: Target) -> Message:
    assert target.topic
    return {"resource_types": [_TOPIC]}


@case("DescribeLogDirs", _DESCRIBE.else_(0), until=2, lists_all=True, is_local=True, **_ALL_TOPICS)
@case("DescribeLogDirs", _DESCRIBE, since=3, lists_all=True, is_local=True, **_ALL_TOPICS)
@case("ListPartitionReassignments", _DESCRIBE)
def all_replicas(target: Target) -> Message:
    assert target.topic
    return {"topics": None}


@case("AlterReplicaLogDirs", _ALTER, allowed=_LOG_DIR_NOT_FOUND)
def choose_directory(target: Target) -> Message:
    topics = [{"name": target.topic.name, "partitions": [0]}]
    return {"dirs": [{"path": "/nowhere", "topics": topics}]}


@case("DescribeQuorum", _DESCRIBE, is_local=True)
def quorum(_: Target) -> Message:
    return {"topics": [{"topic_name": "__cluster_metadata", "partitions": [{}]}]}


@case("AlterPartitionReassignments", _ALTER)
def move(target: Target) -> Message:
    topics = [{"name": target.topic.name, "partitions": [{"replicas": [1]}]}]
    return {"timeout_ms": PATIENCE_MS, "topics": topics}


@case("ElectLeaders", _ALTER, allowed=_ELECTION_NOT_NEEDED)
def elect(target: Target) -> Message:
    return {"topic_partitions": [{"topic": target.topic.name, "partitions": [0]}]}


@case("ElectLeaders", _ALTER, label="everywhere", since=1, lists_all=True)
def elect_everywhere(_: Target) -> Message:
    return {"topic_partitions": None}


@case("UpdateFeatures", _ALTER, label="as it is")
def feature(_: Target) -> Message:
    return {"feature_updates": [{"feature": "transaction.version", "max_version_level": 2}]}


@case("UnregisterBroker", _ALTER, allowed=_BROKER_ID_NOT_REGISTERED)
def unregister(_: Target) -> Message:
    return {"broker_id": 9}


@case("AddRaftVoter", _ALTER, allowed=_INCONSISTENT_CLUSTER_ID)
def add_voter(_: Target) -> Message:
    listeners = [{"name": "CONTROLLER", "host": "localhost", "port": 1}]
    voter = {"voter_id": 9, "voter_directory_id": b"some directory's"}
    return {"cluster_id": "another", "timeout_ms": PATIENCE_MS, **voter, "listeners": listeners}


@case("RemoveRaftVoter", _ALTER, allowed=_INCONSISTENT_CLUSTER_ID)
def remove_voter(_: Target) -> Message:
    return {"cluster_id": "another", "voter_id": 9, "voter_directory_id": b"some directory's"}


@case("DescribeAcls", _DESCRIBE, shows=lambda target: target.topic_name)
def acls(target: Target) -> Message:
    return acls_of(target.user)


@case("CreateAcls", _ALTER, changes=True)
def new_acl(target: Target) -> Message:
    return {"creations": target.acls(Operation.WRITE)}


@case("DeleteAcls", _ALTER, changes=True, shows=lambda target: target.topic_name)
def no_acls(target: Target) -> Message:
    return {"filters": [acls_of(target.user)]}


@case("DescribeUserScramCredentials", _DESCRIBE)
def user(target: Target) -> Message:
    return {"users": [{"name": target.user}]}


@case(
    "DescribeUserScramCredentials",
    _DESCRIBE,
    label="all users",
    shows=lambda target: target.user,
    lists_all=True,
)
def all_users(target: Target) -> Message:
    assert target.user
    return {"users": []}


@case("AlterUserScramCredentials", _ALTER, changes=True)
def new_password(target: Target) -> Message:
    assert target.user
    return target.password(8192)


@case("AlterUserScramCredentials", _ALTER, label="deletion", changes=True)
def no_password(target: Target) -> Message:
    return {"deletions": [{"name": target.user, "mechanism": 1}]}


@case("DescribeClientQuotas", on_cluster(Operation.DESCRIBE_CONFIGS), shows=lambda _: "byte_rate")
def quota(target: Target) -> Message:
    return {"components": [{"entity_type": "user", "match_type": _EXACT, "match": target.user}]}


@case("AlterClientQuotas", on_cluster(Operation.ALTER_CONFIGS), changes=True)
def new_quota(target: Target) -> Message:
    return target.quota(2_000_000)
