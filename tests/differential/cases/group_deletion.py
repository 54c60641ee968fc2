"""DeleteGroups and OffsetDelete."""

from differential.client import MISSING, Client, Topic
from differential.group import Consumer, Group, Member
from differential.script import case


@case("DeleteGroups")
def deleting_groups(client: Client) -> None:
    group, topic = Group(client), client.create()

    def delete(label: str, *names: str, broker: int = group.coordinator) -> None:
        client.ask(label, "DeleteGroups", {"groups_names": names}, broker)

    delete("nothing")
    delete("no group", group.name)
    delete("wrong broker", group.name, broker=group.other_broker)
    Member(group, "tool").commit("commits", topic)
    delete("only offsets, twice", group.name, group.name)
    group.read_offsets("deleted")

    ann = Member(group, "ann")
    ann.join("joins")
    delete("classic member", group.name)
    ann.leave("leaves")
    delete("empty classic group", group.name)
    group.describe("deleted")

    group.await_topic(topic)
    bob = Consumer(group, "bob", topic)
    bob.beat("joins")
    delete("consumer", group.name)
    bob.beat("leaves", member_epoch=-1)
    delete("empty consumer group", group.name)
    group.describe_consumers("deleted")


@case("OffsetDelete")
def deleting_offsets(client: Client) -> None:
    group = Group(client)
    read, unread = client.create([[1]] * 2), client.create(name=client.name("-unread"))

    def delete(label: str, *topics: Topic, broker: int = group.coordinator, **fields: str) -> None:
        partitions = [{"partition_index": index} for index in (0, 1, -1)]
        asked = [{"name": topic.name, "partitions": partitions} for topic in topics]
        request = {"group_id": group.name, "topics": asked, **fields}
        client.ask(label, "OffsetDelete", request, broker)
        group.read_offsets(f"after {label}")

    def commit(label: str) -> None:
        for topic in (read, unread):
            Member(group, "tool").commit(f"{label} {topic.name}", topic)

    delete("no group", read, MISSING)
    delete("empty group id", read, group_id="")
    delete("wrong broker", read, broker=group.other_broker)
    commit("first")
    delete("nothing")
    delete("only offsets", read, MISSING)

    ann = Member(group, "ann")
    ann.join("no consumer", protocol_type="connect")
    delete("no consumers", unread)
    ann.leave("leaves")
    bob = Member(group, "bob")
    bob.join("subscribes to nothing")
    delete("classic consumer", unread)
    bob.leave("leaves too")

    commit("second")
    group.await_topic(read)
    Consumer(group, "cy", read).beat("subscribes")
    delete("consumer", read, unread)
