"""The commands, the page and the metrics of a cluster with an authorizer."""

import json
import re
from itertools import product

import pytest

from harness.lab import Lab
from harness.logins import ADMIN
from harness.waiting import wait_for
from security.guarded import (
    ALL,
    ALTER,
    CLUSTER,
    CREATE,
    DESCRIBE,
    GROUP,
    READ,
    TOPIC,
    TOPIC_DENIED,
    Guarded,
    acl,
    produce,
)

SECRETS = ("merger", "bankers", "123456789")


@pytest.fixture(scope="module")
def guarded(module_lab: Lab) -> Guarded:
    """It has a topic, a group and a setting that are each one of `SECRETS`, and their opposites."""
    guarded = Guarded(module_lab, {"offsets.topic.num.partitions": 1})
    guarded.await_coordinator("bankers")
    for topic in ("merger", "weather"):
        guarded.create(topic)
        configs = [{"name": "retention.ms", "value": "123456789"}]
        resource = {"resource_type": TOPIC, "resource_name": topic, "configs": configs}
        guarded.ask(ADMIN, "IncrementalAlterConfigs", 1, resources=[resource])
        offsets = [{"name": topic, "partitions": [{"partition_index": 0}]}]
        for group in ("bankers", "farmers"):
            guarded.ask(ADMIN, "OffsetCommit", 8, group_id=group, topics=offsets)
    guarded.add(acl("nobody", READ, TOPIC, "merger"))
    return guarded


@pytest.fixture(scope="module")
def watcher(guarded: Guarded) -> str:
    user = guarded.new_user()
    visible = [(CLUSTER, "kafka-cluster"), (TOPIC, "weather"), (GROUP, "farmers")]
    guarded.add(*(acl(user, DESCRIBE, kind, name) for kind, name in visible))
    return user


def all_that_is_shown(guarded: Guarded, user: str) -> str:
    command = guarded.command(user)
    commands = [("explain",), ("events",), ("health",), ("can-stop", "1"), ("groups",)]
    results = [command.run(*words, "--json") for words in commands]
    assert [result.stderr for result in results] == [b""] * len(commands)
    views = ["cluster", "topics", "groups", "transactions", "moves", "links"]
    paths = ["/page.json", "/metrics", *(f"/console/{view}.json" for view in views)]
    paths += [f"/console/group.json?name={group}" for group in ("farmers", "bankers")]
    for topic, tab in product(("weather", "merger"), ("", "settings", "groups", "events")):
        paths.append(f"/console/topic.json?name={topic}&tab={tab}")
    pages = [guarded.web(user, path, node) for path in paths for node in (1, 101)]
    assert {status for status, _ in pages} == {200}
    return "".join([result.stdout.decode() for result in results] + [text for _, text in pages])


def test_a_user_is_shown_no_name_that_it_may_not_describe(guarded: Guarded, watcher: str) -> None:
    everything, shown = all_that_is_shown(guarded, ADMIN), all_that_is_shown(guarded, watcher)
    assert [it for it in SECRETS if it in everything] == list(SECRETS)
    assert [it for it in SECRETS if it in shown] == []
    assert 'group="farmers",topic="weather"' in shown

    command = guarded.command(watcher)
    hidden, missing = command.fails("explain", "merger"), command.fails("explain", "absent")
    assert hidden.replace("merger", "absent") == missing


def test_a_hidden_topic_still_counts_in_a_verdict(guarded: Guarded, watcher: str) -> None:
    def partitions(user: str) -> int:
        return len(json.loads(guarded.command(user).succeeds("explain", "--json"))["partitions"])

    assert partitions(watcher) == partitions(ADMIN) >= 3


@pytest.mark.parametrize("command", ["explain", "events", "health", "upgrade"])
def test_a_command_without_the_right_says_which_it_lacks(guarded: Guarded, command: str) -> None:
    user = guarded.new_user()
    error = guarded.command(user).fails(command)
    assert f"User:{user} at 127.0.0.1 lacks Describe on the cluster" in error


def test_a_tenant_can_describe_its_topic_with_no_right_on_the_cluster(guarded: Guarded) -> None:
    user = guarded.new_user()
    guarded.add(acl(user, ALL, TOPIC, "weather"))
    described = json.loads(guarded.command(user).succeeds("topics", "describe", "--json"))
    assert [topic["topic"] for topic in described["topics"]] == ["weather"]


def test_only_the_health_checks_are_open_to_all(guarded: Guarded) -> None:
    user = guarded.new_user()
    for node in (1, 101):
        for path in ("/", "/page.json", "/metrics", "/console/verdict.json", "/login"):
            assert [guarded.web(it, path, node)[0] for it in (None, user)] == [401, 403]
        assert [guarded.web(None, it, node)[0] for it in ("/healthz", "/readyz")] == [200, 200]


@pytest.mark.parametrize("node", [1, 101])
def test_the_console_shows_records_only_with_read_on_the_topic(guarded: Guarded, node: int) -> None:
    def read(topic: str) -> tuple[int, str]:
        return guarded.web(user, f"/console/records.json?name={topic}", node)

    user = guarded.new_user()
    with guarded.link(ADMIN) as link:
        assert produce(link, "weather") == 0
    guarded.add(acl(user, DESCRIBE, CLUSTER), acl(user, DESCRIBE, TOPIC, "weather"))
    refusal = (403, "They need Read on the topic.\n")
    assert [read(topic) for topic in ("weather", "merger", "absent")] == [refusal] * 3

    guarded.add(acl(user, READ, TOPIC, "weather"))
    assert json.loads(read("weather")[1])["records"][0]["value"]["text"] == "paid"
    assert read("merger") == refusal
    guarded.remove(principal_filter=f"User:{user}", operation=READ)
    assert read("weather") == refusal


def test_rights_of_the_anonymous_user_show_no_records_until_a_login(guarded: Guarded) -> None:
    guarded.add(acl("ANONYMOUS", DESCRIBE, CLUSTER), acl("ANONYMOUS", READ, TOPIC, "weather"))
    try:
        status, text = guarded.web(None, "/console/records.json?name=weather")
        assert (status, text.startswith("They need a login")) == (403, True)
        view = json.loads(guarded.web(None, "/console/topic.json?name=weather&tab=records")[1])
        assert view["head"]["may_log_in"]
        assert [guarded.web(user, "/login?view=topics")[0] for user in (None, ADMIN)] == [401, 303]
    finally:
        guarded.remove(principal_filter="User:ANONYMOUS")


def test_a_flood_of_denials_is_counted_whole_and_logged_in_part(guarded: Guarded) -> None:
    def denials() -> int:
        pattern = r'authorization_denials_total\{server="broker"\} (\d+)'
        return int(re.findall(pattern, guarded.web(ADMIN, "/metrics")[1])[0])

    flooder, other, before = guarded.new_user(), guarded.new_user(), denials()
    for user, times in ((flooder, 200), (other, 1)):
        with guarded.link(user) as link:
            assert {produce(link, "t" * (1 + it)) for it in range(times)} == {TOPIC_DENIED}
    assert denials() == before + 201
    guarded.await_log(1, f"denied Produce: User:{other} at")
    assert guarded.cluster.nodes[1].log().count(f"User:{flooder} at") < 100


def test_each_change_is_in_the_events_with_its_principal(guarded: Guarded) -> None:
    user = guarded.new_user()
    rights = [acl(user, it, TOPIC, name) for it in (CREATE, DESCRIBE) for name in ("made", "auto")]
    guarded.add(acl(user, ALTER, CLUSTER), *rights)
    guarded.try_to_create("made", user)
    guarded.try_to_add([acl("guest", READ, GROUP, "tour")], user)
    guarded.ask(user, "Metadata", 12, topics=[{"name": "auto"}], allow_auto_topic_creation=True)

    def own_events() -> list[str]:
        lines = guarded.command(ADMIN).succeeds("events").decode().splitlines()
        return [line for line in lines if line.endswith(f"(by User:{user})")]

    made, added, auto = wait_for("three events", own_events, lambda seen: len(seen) == 3)
    assert "created topic made" in made
    assert 'added the ACL: Allow User:guest Read on group "tour"' in added
    assert "created topic auto" in auto


def test_acls_and_can_i_manage_and_explain_rights(guarded: Guarded) -> None:
    user = guarded.new_user()
    admin, own, principal = guarded.command(ADMIN), guarded.command(user), f"User:{user}"
    grant = [principal, "--producer", "--topic", "shop.", "--prefixed"]
    assert admin.succeeds("acls", "add", *grant).count(b"Added: Allow") == 3
    admin.succeeds("acls", "add", principal, "--deny", "--operation", "write", "--topic", "shop.x")
    listed = json.loads(admin.succeeds("acls", "list", principal, "--topic", "shop.x", "--json"))
    assert len(listed["acls"]) == 4

    allowed = own.succeeds("can-i", "write", "topic", "shop.a").decode()
    assert allowed.startswith("yes: ")
    assert f'Allow {principal} Write on every topic that starts with "shop."' in allowed
    question = ("can-i", "write", "topic", "shop.x")
    explained, bare = admin.run(*question, "--as", principal), own.run(*question)
    assert (explained.returncode, bare.returncode) == (1, 1)
    assert (b"Deny User:" in explained.stdout, b"Deny User:" in bare.stdout) == (True, False)
    assert "may ask only about itself" in own.fails(*question, "--as", f"User:{ADMIN}")
    assert "CLUSTER_AUTHORIZATION_FAILED" in own.fails("acls", "list")

    assert admin.succeeds("acls", "remove", *grant).count(b"Removed: Allow") == 3
    assert "no such ACL" in admin.fails("acls", "remove", *grant)
    assert own.run("can-i", "write", "topic", "shop.a").returncode == 1
    assert "--prefixed" in admin.fails("acls", "add", principal, "--producer", "--topic", "shop*")
    assert "once for each" in admin.fails("acls", "add", principal, "--producer", "--topic", "a,b")
