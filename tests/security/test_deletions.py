"""Deleting records, groups and offsets needs no controller, and is in the events all the same."""

import json

import pytest

from harness.lab import Lab
from harness.logins import ADMIN
from harness.waiting import wait_for
from security.guarded import ALL, CLUSTER, DESCRIBE, GROUP, READ, TOPIC, Guarded, acl, produce

CONTROLLER = 101


@pytest.fixture(scope="module")
def guarded(module_lab: Lab) -> Guarded:
    guarded = Guarded(module_lab, {"offsets.topic.num.partitions": 1})
    guarded.await_coordinator("any")
    for topic in ("merger", "weather"):
        guarded.create(topic)
        with guarded.link(ADMIN) as link:
            assert [produce(link, topic) for _ in range(3)] == [0] * 3
    return guarded


def tenant(guarded: Guarded) -> str:
    user = guarded.new_user()
    guarded.add(acl(user, ALL, TOPIC, "*"), acl(user, ALL, GROUP, "*"))
    return user


def commit(guarded: Guarded, group: str, *topics: str) -> None:
    offsets = [{"name": topic, "partitions": [{"partition_index": 0}]} for topic in topics]
    guarded.ask(ADMIN, "OffsetCommit", 8, group_id=group, topics=offsets)


def delete_records(guarded: Guarded, user: str, topic: str, before: int) -> int:
    topics = [{"name": topic, "partitions": [{"offset": before}]}]
    answer = guarded.ask(user, "DeleteRecords", 2, topics=topics, timeout_ms=10_000)
    return int(answer["topics"][0]["partitions"][0]["error_code"])


def delete_group(guarded: Guarded, user: str, group: str) -> int:
    return int(
        guarded.ask(user, "DeleteGroups", 2, groups_names=[group])["results"][0]["error_code"]
    )


def deletions_by(guarded: Guarded, user: str, viewer: str = ADMIN) -> list[str]:
    events = guarded.command(viewer).succeeds("events").decode().splitlines()
    suffix = f" (on broker 1) (by User:{user})"
    return sorted(
        it.split("  ", 1)[1].removesuffix(suffix) for it in events if f"(by User:{user})" in it
    )


def await_events(guarded: Guarded, user: str, count: int) -> list[str]:
    return wait_for("the events", lambda: deletions_by(guarded, user), lambda it: len(it) >= count)


def test_each_is_told_once_with_its_user_and_only_to_those_who_may_see(guarded: Guarded) -> None:
    user, stranger, watcher = tenant(guarded), guarded.new_user(), guarded.new_user()
    guarded.add(acl(watcher, DESCRIBE, CLUSTER), acl(watcher, DESCRIBE, GROUP, "farmers"))
    commit(guarded, "bankers", "merger")
    commit(guarded, "farmers", "merger", "weather")

    # Neither a refusal nor a repetition deletes anything.
    for who in (stranger, user, user):
        delete_records(guarded, who, "merger", 2)
        topics = [{"name": "merger", "partitions": [{"partition_index": 0}]}]
        guarded.ask(who, "OffsetDelete", 0, group_id="farmers", topics=topics)
        delete_group(guarded, who, "bankers")
    assert await_events(guarded, user, 3) == [
        'deleted the group "bankers"',
        'merger-0: deleted offsets of the group "farmers"',
        "merger-0: deleted the records before offset 2",
    ]
    assert deletions_by(guarded, stranger) == []
    assert deletions_by(guarded, user, watcher) == [
        '(hidden)-0: deleted offsets of the group "farmers"',
        "(hidden)-0: deleted the records before offset 2",
        'deleted the group "(hidden)"',
    ]


def test_a_flood_is_logged_whole_makes_few_events_and_hides_nobody(guarded: Guarded) -> None:
    flooder, other = tenant(guarded), tenant(guarded)
    for number in range(60):
        commit(guarded, "again", "weather")
        assert delete_group(guarded, flooder, "again") == 0
        if number < 20:
            await_events(guarded, flooder, number + 1)
    commit(guarded, "billing", "weather")
    assert delete_group(guarded, other, "billing") == 0
    await_events(guarded, other, 1)
    assert len(deletions_by(guarded, flooder)) == 20
    guarded.cluster.await_log(1, 'group "billing"')
    assert guarded.cluster.nodes[1].log().count(f'group "again" (by "User:{flooder}")') == 60


def test_a_groups_owner_sees_its_rebalances_but_no_topic_that_is_hidden(guarded: Guarded) -> None:
    owner = guarded.new_user()
    guarded.add(acl(owner, READ, GROUP, "growers"), acl(owner, READ, TOPIC, "weather"))
    guarded.command(ADMIN).succeeds("consume", "merger", "--group", "growers", "--to-end")
    command = guarded.command(owner)
    command.succeeds("consume", "weather", "--group", "growers", "--to-end")
    shown = command.succeeds("groups", "growers", "--json")
    (group,) = json.loads(shown)["groups"]
    assert (group["lag"], group["rebalance_count"], b"merger" in shown) == (0, 4, False)
    assert "does not exist" in command.fails("groups", "farmers")
    assert "GROUP_AUTHORIZATION_FAILED" in command.fails("consume", "weather", "--group", "farmers")
    assert "GROUP_AUTHORIZATION_FAILED" in command.fails("groups", "delete", "growers", "--yes")


def test_what_is_deleted_without_a_controller_is_told_when_one_is_back(guarded: Guarded) -> None:
    user = tenant(guarded)
    commit(guarded, "late", "weather")
    guarded.cluster.kill(CONTROLLER)
    assert delete_records(guarded, user, "weather", 1) == delete_group(guarded, user, "late") == 0
    guarded.cluster.start(CONTROLLER)
    wait_for("it to be active", lambda: guarded.command(ADMIN).run("health").returncode == 0)
    assert await_events(guarded, user, 2) == [
        'deleted the group "late"',
        "weather-0: deleted the records before offset 1",
    ]
