"""Events, their causes, and the lines that servers log."""

import re

from harness.command import Highwater
from harness.lab import Lab
from harness.waiting import wait_for
from observe.watched import Watched


def test_a_stall_is_told_with_its_cause_and_outlives_the_controller(lab: Lab) -> None:
    watched = Watched(lab, controllers=3, settings={"broker.session.timeout.ms": 60_000})
    watched.create("orders", "1:2:3")
    watched.write("orders", "first")
    watched.cluster.pause(3)
    watched.write("orders", "second")

    before = watched.events()
    line = watched.text("events", "orders").splitlines()[-1].split("  ", 1)[1]
    assert re.match(
        r"orders-0: broker 3 left the ISR: no fetch for [\d.]+ s, 1 record behind", line
    )
    active = watched.json("health", code=1)["quorum"]["active"]
    watched.cluster.await_log(active, line)

    watched.cluster.kill(active)
    after = wait_for("a successor", watched.events, lambda events: len(events) > len(before))
    assert after[: len(before)] == before
    assert re.fullmatch(r"controller \d+ is active", after[len(before)]["text"])


def test_following_goes_on_when_its_broker_dies(lab: Lab, highwater: Highwater) -> None:
    watched = Watched(lab)
    watched.create("orders", "1:2:3")
    server = ("--bootstrap-server", watched.cluster.nodes[1].address)
    follower = highwater.start("events", "orders", "--follow", *server)
    wait_for("the first event", follower.stdout.read_text)

    watched.cluster.kill(1)
    watched.partition("orders", "under-replicated")
    expected = watched.text("events", "orders")
    assert "broker 1 left the ISR: its process is gone; broker 2 became the leader" in expected
    wait_for("each event once", follower.stdout.read_text, expected.__eq__)
    assert "does not exist" in watched.command.fails("events", "absent")


def test_a_refusal_names_the_isr_the_minimum_and_the_missing(lab: Lab) -> None:
    watched = Watched(lab)
    watched.create("orders", "1:2:3")
    watched.cluster.stop(2, 3)
    watched.partition("orders", "below-minimum")

    message = "The ISR of orders-0 is [1], and min.insync.replicas is 2. Missing brokers: [2, 3]."
    assert message in watched.command.fails("produce", "orders", stdin=b"retried often\n")
    watched.cluster.await_log(1, message)
    assert watched.cluster.nodes[1].log().count(message) <= 2
