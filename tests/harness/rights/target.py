"""The things that a request names. The super user makes each when it is first asked for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from harness.batches import TRANSACTIONAL, Producer, batch, record
from harness.codec import Message
from harness.rights.admin import Admin
from harness.rights.grants import Grant, Kind, Operation, Right

CONTENT = "confidential"
"""In every record, offset and assignment."""

SECRET = b"-secret"
"""In every password, salt and salted password."""

SALT, SALTED_PASSWORD = b"salt" + SECRET, SECRET.ljust(32, b"!")

PATIENCE_MS = 20_000
FOREVER_MS = 900_000

# Kafka's coordinator reads the subscription of a consumer: this is version 0, with no topics.
_SUBSCRIPTION = bytes(6) + b"\xff" * 4
_SCRAM_SHA_256 = 1


@dataclass(frozen=True)
class Topic:
    name: str
    id: bytes

    def holding(self, **fields: Any) -> Message:
        return {"name": self.name, "topic_id": self.id, **fields}


class Target:
    """Its names begin as `Kind.prefix` says for `tag`, and `number` keeps them apart."""

    def __init__(self, admin: Admin, tag: str, number: int, hidden: "Target | None" = None) -> None:
        self.admin = admin
        self.tag = tag
        self.number = number
        self.hidden = hidden or self
        """Its resources are those that no user has any right on."""
        self.beside: Kind | None = None
        """The lists of this kind have a hidden resource too."""

        self.topic_name = Kind.TOPIC.prefix(tag)
        self.own_topic_name = f"{self.topic_name}{number}"
        self.group_name = f"{Kind.GROUP.prefix(tag)}{number}"
        self.transactional_id = f"{Kind.TRANSACTIONAL_ID.prefix(tag)}{number}"
        self.user_name = f"{tag}-user{number}"

    @cached_property
    def topic(self) -> Topic:
        """The targets of one tag share it."""
        return self._topic(self.topic_name)

    @cached_property
    def own_topic(self) -> Topic:
        return self._topic(self.own_topic_name)

    @property
    def topics(self) -> list[Topic]:
        return [*self._hidden(Kind.TOPIC, self.hidden.topic), self.topic]

    @property
    def own_topics(self) -> list[Topic]:
        return [*self._hidden(Kind.TOPIC, self.hidden.topic), self.own_topic]

    @property
    def new_topic_names(self) -> list[str]:
        return [*self._hidden(Kind.TOPIC, self.hidden.own_topic_name), self.own_topic_name]

    @cached_property
    def group(self) -> str:
        """It has no members, but offsets in the topic and in the hidden one."""
        topics = self.offsets(list({self.topic: None, self.hidden.topic: None}), 1)
        self.admin.do("OffsetCommit", 8, group_id=self.group_name, topics=topics)
        return self.group_name

    def groups(self, own: str) -> list[str]:
        return [*self._hidden(Kind.GROUP, self.hidden.group_name), own]

    @cached_property
    def joined(self) -> Message:
        """The fields that name the only member of the group, which awaits its assignment."""
        answer = self.admin.do("JoinGroup", 3, **self.join())
        standing = {name: answer[name] for name in ("member_id", "generation_id")}
        return {"group_id": self.group_name, **standing}

    @cached_property
    def member(self) -> Message:
        """The same, once it has its assignment."""
        self.admin.do("SyncGroup", 3, **self.sync())
        return self.joined

    @cached_property
    def consumer_group(self) -> str:
        """Its one member is of the consumer protocol, and has the topic's partition."""

        def is_assigned(seen: Message) -> bool:
            return bool(seen["assignment"] and seen["assignment"]["topic_partitions"])

        self.admin.wait("ConsumerGroupHeartbeat", 1, is_assigned, **self.first_heartbeat())
        return self.group_name

    @cached_property
    def producer(self) -> Message:
        """The fields that name a transactional producer."""
        named = {"transactional_id": self.transactional_id}
        # A broker that has used up its block of producer ids says to ask again.
        answer = self.admin.wait("InitProducerId", 4, transaction_timeout_ms=FOREVER_MS, **named)
        return named | {name: answer[name] for name in ("producer_id", "producer_epoch")}

    @property
    def transactional_ids(self) -> list[str]:
        hidden = self._hidden(Kind.TRANSACTIONAL_ID, self.hidden.transactional_id)
        return [*hidden, self.transactional_id]

    @cached_property
    def writer(self) -> Message:
        """The producer, with a transaction that includes the topic and has written to it."""
        self.include(self.topic)
        request = self.produce([self.topic], self.transactional_batch(0))
        self.admin.do("Produce", 9, transactional_id=self.transactional_id, **request)
        return self.producer

    @cached_property
    def committer(self) -> Message:
        """The producer, with a transaction that includes the group's offsets."""
        self.admin.do("AddOffsetsToTxn", 3, group_id=self.group, **self.producer)
        return self.producer

    @cached_property
    def user(self) -> str:
        """It has a password, a quota and an ACL."""
        self.admin.do("AlterUserScramCredentials", 0, **self.password(4096))
        self.admin.do("AlterClientQuotas", 1, **self.quota(1_000_000))
        self.admin.settle(self.acls(Operation.READ))
        return self.user_name

    def include(self, topic: Topic) -> None:
        asked = self.producer | {"topics": [{"name": topic.name, "partitions": [0]}]}
        self.admin.do("AddPartitionsToTxn", 3, **{f"v3_and_below_{n}": v for n, v in asked.items()})

    def transactional_batch(self, sequence: int) -> bytes:
        producer = Producer(self.producer["producer_id"], self.producer["producer_epoch"], sequence)
        return batch(attributes=TRANSACTIONAL, producer=producer)

    def produce(self, topics: list[Topic], records: bytes) -> Message:
        data = [it.holding(partition_data=[{"index": 0, "records": records}]) for it in topics]
        return {"acks": -1, "timeout_ms": PATIENCE_MS, "topic_data": data}

    def offsets(self, topics: list[Topic], offset: int) -> list[Message]:
        committed = {"committed_offset": offset, "committed_metadata": CONTENT}
        return [topic.holding(partitions=[committed]) for topic in topics]

    def join(self) -> Message:
        return {
            "group_id": self.group_name,
            "session_timeout_ms": FOREVER_MS,
            "rebalance_timeout_ms": FOREVER_MS,
            "protocol_type": "consumer",
            "protocols": [{"name": "range", "metadata": _SUBSCRIPTION}],
        }

    def sync(self) -> Message:
        assignment = {"member_id": self.joined["member_id"], "assignment": CONTENT.encode()}
        protocol = {"protocol_type": "consumer", "protocol_name": "range"}
        return self.joined | protocol | {"assignments": [assignment]}

    def first_heartbeat(self) -> Message:
        return {
            "group_id": self.group_name,
            "member_id": f"{CONTENT}-member",
            "rebalance_timeout_ms": FOREVER_MS,
            "subscribed_topic_names": [self.topic.name],
            "topic_partitions": [],
        }

    def password(self, iterations: int) -> Message:
        credential = {"mechanism": _SCRAM_SHA_256, "salt": SALT, "salted_password": SALTED_PASSWORD}
        return {"upsertions": [{"name": self.user_name, "iterations": iterations, **credential}]}

    def quota(self, rate: int) -> Message:
        entity = [{"entity_type": "user", "entity_name": self.user_name}]
        change = {"key": "producer_byte_rate", "value": rate}
        return {"entries": [{"entity": entity, "ops": [change]}]}

    def acls(self, operation: Operation) -> list[Message]:
        return list(Grant((Right(operation, Kind.TOPIC),)).acls(self.user_name, self.tag))

    def _hidden(self, kind: Kind, resource: Any) -> list[Any]:
        return [resource] if self.beside is kind else []

    def _topic(self, name: str) -> Topic:
        """It has one partition, with one record."""
        for known_id, known in self.admin.topic_names.items():
            if known == name:
                return Topic(name, known_id)
        new = {"name": name, "num_partitions": 1, "replication_factor": 1}
        topic = Topic(name, self.admin.do("CreateTopics", 7, topics=[new])["topics"][0]["topic_id"])
        self.admin.topic_names[topic.id] = name
        latest = [{"name": name, "partitions": [{"timestamp": -1}]}]
        self.admin.wait("ListOffsets", 7, replica_id=-1, topics=latest)
        first = batch([record(value=CONTENT.encode())])
        self.admin.do("Produce", 9, **self.produce([topic], first))
        return topic


def hidden_target(admin: Admin) -> Target:
    """One of everything, for answers to give away."""
    hidden = Target(admin, "hidden", 0)
    assert all([hidden.group, hidden.member, hidden.writer, hidden.user])
    return hidden
