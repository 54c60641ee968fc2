"""`highwater groups`, and `consume` as a member of a group."""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

import pytest

from harness.child import environment
from harness.cluster import Cluster, Settings
from harness.command import Argument, Highwater
from harness.lab import Lab
from harness.rdkafka import Member
from harness.waiting import PATIENCE_S, wait_for

NOON_MS = 1_772_366_400_000
SETTINGS: Settings = {
    "log.retention.ms": -1,
    "offsets.topic.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.consumer.assignment.interval.ms": 0,
    "group.consumer.min.heartbeat.interval.ms": 100,
    "group.consumer.heartbeat.interval.ms": 100,
    "group.consumer.min.session.timeout.ms": 3000,
    "group.consumer.session.timeout.ms": 3000,
}
_NUMBERS = count()


@pytest.fixture(scope="module")
def cluster(module_lab: Lab) -> Cluster:
    return module_lab.start_cluster(brokers=1, controllers=1, settings=SETTINGS)


@pytest.fixture
def client(cluster: Cluster, tmp_path: Path) -> Iterator[Highwater]:
    with closing(Highwater(tmp_path, ("--bootstrap-server", cluster.bootstrap))) as command:
        yield command


def write(client: Highwater, topic: str, numbers: range) -> None:
    """The even ones go to partition 0, and the odd ones to 1."""
    records = [{"value": str(it), "partition": it % 2, "timestamp": NOON_MS + it} for it in numbers]
    client.succeeds("produce", topic, "--json", stdin="\n".join(map(json.dumps, records)).encode())


@pytest.fixture
def name(client: Highwater) -> str:
    """Of a topic that has the numbers up to 10, and of its group."""
    name = f"shop{next(_NUMBERS)}"
    client.succeeds("topics", "create", name, "--partitions", 2)
    write(client, name, range(10))
    return name


def read(client: Highwater, name: str, *options: Argument) -> list[int]:
    printed = client.succeeds("consume", name, "--group", name, "--to-end", *options)
    return sorted(map(int, printed.split()))


def described(client: Highwater, group: str) -> Any:
    groups = json.loads(client.succeeds("groups", "--json"))["groups"]
    return next((each for each in groups if each["group"] == group), None)


def offsets(client: Highwater, group: str) -> list[int]:
    return [each["committed_offset"] for each in described(client, group)["partitions"]]


def shares(client: Highwater, group: str) -> list[list[int]]:
    members = (described(client, group) or {}).get("members", [])
    return sorted(
        [it for topic in each["assignment"] for it in topic["partitions"]] for each in members
    )


def causes(client: Highwater, group: str) -> list[str]:
    return [each["triggers"][0]["cause"] for each in described(client, group)["rebalances"]]


def test_a_group_goes_on_right_after_the_last_printed_record(client: Highwater, name: str) -> None:
    first = read(client, name, "--max-messages", 3)
    assert sorted(first + read(client, name)) == list(range(10))
    assert (len(first), offsets(client, name), read(client, name)) == (3, [5, 5], [])

    assert causes(client, name) == ["joined", "left"] * 3
    shown = client.succeeds("groups", name).decode()
    assert "6 rebalances since its coordinator took over" in shown
    assert "Mostly left: in 3 of these, each time highwater at 127.0.0.1." in shown


def test_members_share_the_partitions_and_print_nothing_twice(
    cluster: Cluster, client: Highwater, name: str
) -> None:
    first = client.start("consume", name, "--group", name, "--from-beginning")
    wait_for("the first member", lambda: shares(client, name) == [[0, 1]])
    second = client.start("consume", name, "--group", name, "--from-beginning")
    wait_for("the second member", lambda: shares(client, name) == [[0], [1]])
    write(client, name, range(10, 20))
    assert read(client, name, "--until", NOON_MS + 10) == []
    wait_for("the commits", lambda: offsets(client, name) == [10, 10])

    for refused in (("delete", name), ("reset", name, "--to", 0)):
        assert "has members; stop them first" in client.fails("groups", *refused, "--yes")
    in_use = client.fails("groups", "delete", name, "--topic", name, "--yes")
    assert "GROUP_SUBSCRIBED_TO_TOPIC" in in_use

    first.terminate()
    assert first.wait() == 0
    write(client, name, range(20, 30))
    wait_for("the rest", lambda: offsets(client, name) == [15, 15])
    printed = first.stdout.read_text() + second.stdout.read_text()
    assert sorted(map(int, printed.split())) == list(range(30))

    second.pause()
    wait_for("its session to end", lambda: causes(client, name)[-1] == "session-expired")
    second.resume()
    write(client, name, range(30, 32))
    wait_for("it to join again", lambda: offsets(client, name) == [16, 16])
    assert "dropped this member" in second.stderr.read_text()
    cluster.await_log(1, "sent no heartbeat within its session (3000 ms)")


def test_a_member_reads_a_new_partition_from_its_start(client: Highwater, name: str) -> None:
    member = client.start("consume", name, "--group", name)
    wait_for("the member", lambda: shares(client, name) == [[0, 1]])
    wait_for("its starting points", lambda: offsets(client, name) == [5, 5])
    member.pause()
    client.succeeds("topics", "alter", name, "--partitions", 3)
    write_early = ("produce", name, "--partition", 2)
    wait_for("the partition", lambda: client.run(*write_early, stdin=b"early").returncode == 0)
    member.resume()
    wait_for("the commit", lambda: offsets(client, name) == [5, 5, 1])
    assert member.stdout.read_text() == "early\n"


@pytest.mark.slow
def test_a_member_behind_a_slow_pipe_keeps_its_place(client: Highwater, name: str) -> None:
    """One fetch holds more than the pipe takes in a session."""
    lines = "".join(f"{number:099}\n" for number in range(10, 3010))
    client.succeeds("produce", name, "--partition", 0, stdin=lines.encode())
    command = client.command("consume", name, "--group", name, "--to-end")
    printed, deadline = b"", time.monotonic() + PATIENCE_S
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment()) as member:
        assert member.stdout
        try:
            while time.monotonic() < deadline and (piece := member.stdout.read(4096)):
                printed += piece
                time.sleep(0.1)
        finally:
            member.kill()
    assert sorted(map(int, printed.split())) == list(range(3010))
    assert causes(client, name) == ["joined", "left"]


def test_a_classic_member_is_shown_with_its_host_and_partitions(
    cluster: Cluster, client: Highwater, name: str
) -> None:
    with Member(cluster, name, name, {"client.id": "till\x1b[2J"}) as member:
        member.read(10)
        member.commit()
        group, shown = described(client, name), client.succeeds("groups", name).decode()
    assert (group["protocol"], group["assignor"], group["lag"]) == ("classic", "range", 0)
    assert [(it["client_id"], it["host"]) for it in group["members"]] == [
        ("till\x1b[2J", "127.0.0.1")
    ]
    assert f"{name}-0..1" in shown
    wait_for("it to leave", lambda: causes(client, name), lambda it: it == ["joined", "left"])
    assert "\x1b" not in shown + cluster.nodes[1].log()


def test_offsets_are_reset_only_after_consent(client: Highwater, name: str) -> None:
    def reset(*options: Argument) -> list[int]:
        client.succeeds("groups", "reset", name, *options, "--yes")
        return offsets(client, name)

    assert "name a --topic" in client.fails("groups", "reset", name, "--to", "latest")
    assert reset("--topic", name, "--to", "latest") == [5, 5]
    rewind = ("groups", "reset", name, "--to", "earliest")
    assert "nothing was reset" in client.fails(*rewind, stdin=b"no\n")
    assert "--json needs --yes" in client.fails(*rewind, "--json")
    assert b"reads 5 records again" in client.succeeds(*rewind, "--dry-run")
    assert offsets(client, name) == [5, 5]
    client.succeeds(*rewind, stdin=b"yes\n")
    assert offsets(client, name) == [0, 0]

    assert reset("--to-time", NOON_MS + 5) == [3, 2]
    assert reset("--shift-by", -3) == [0, 0]
    assert reset("--topic", name, "--partition", 1, "--to", 99) == [0, 5]
    done = json.loads(client.succeeds("groups", "reset", name, "--to", -1, "--yes", "--json"))
    assert [(it["from"], it["to"]) for it in done["partitions"]] == [(0, 4), (5, 4)]
    assert read(client, name) == [8, 9]


def test_groups_and_offsets_are_deleted_only_after_consent(client: Highwater, name: str) -> None:
    # A group may be called as a command is.
    for group in (name, "delete"):
        client.succeeds("groups", "reset", group, "--topic", name, "--to", 1, "--yes")
    assert b"Group delete is Empty" in client.succeeds("groups", "delete")
    assert "name the group to reset" in client.fails("groups", "reset")

    assert "nothing was deleted" in client.fails("groups", "delete", name, stdin=b"\n")
    assert "group absent was not found" in client.fails("groups", "delete", name, "absent", "--yes")
    assert "no offsets in other" in client.fails("groups", "delete", name, "--topic", "other")
    assert offsets(client, name) == [1, 1]

    client.succeeds("groups", "delete", name, "--topic", name, stdin=b"yes\n")
    assert offsets(client, name) == []
    deleted = json.loads(client.succeeds("groups", "delete", name, "delete", "--yes", "--json"))
    assert [len(each["partitions"]) for each in deleted["deleted"]] == [2, 0]
    assert (described(client, name), described(client, "delete")) == (None, None)


@pytest.mark.slow
def test_a_member_outlasts_its_coordinator(lab: Lab, tmp_path: Path) -> None:
    settings = {**SETTINGS, "group.consumer.session.timeout.ms": 45_000}
    cluster = lab.start_cluster(brokers=3, controllers=1, settings=settings)
    with closing(Highwater(tmp_path, ("--bootstrap-server", cluster.bootstrap))) as client:
        client.succeeds("topics", "create", "orders", "--partitions", 2)
        member = client.start("consume", "orders", "--group", "shop", "--from-beginning")
        write(client, "orders", range(10))
        wait_for("the records", lambda: len(member.stdout.read_text().split()) == 10)

        (home,) = json.loads(client.succeeds("explain", "__consumer_offsets", "--json"))[
            "partitions"
        ]
        cluster.kill(home["leader"])
        write(client, "orders", range(10, 20))
        wait_for("the rest", lambda: len(member.stdout.read_text().split()) >= 20)
        member.terminate()
        assert member.wait() == 0
        assert sorted(map(int, member.stdout.read_text().split())) == list(range(20))
        assert offsets(client, "shop") == [10, 10]
