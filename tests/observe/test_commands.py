"""What the commands have in common, and the demo."""

import os
import pty
import socket
import subprocess
from pathlib import Path

import pytest

from harness.child import environment, run
from harness.command import Highwater
from harness.lab import Lab
from harness.ports import LOOPBACK
from harness.waiting import PATIENCE_S, wait_for
from observe.watched import Watched

ASKING = (["explain"], ["events"], ["health"], ["can-stop", "1"], ["groups"], ["topics", "list"])


@pytest.mark.parametrize("is_frozen", [False, True])
def test_an_unreachable_cluster_is_reported(highwater: Highwater, is_frozen: bool) -> None:
    with socket.socket() as server:
        server.bind((LOOPBACK, 0))
        if is_frozen:
            server.listen()
        address = f"{LOOPBACK}:{server.getsockname()[1]}"
        waiting = highwater.start("health", "--wait", "--bootstrap-server", address)
        for child in [highwater.start(*each, "--bootstrap-server", address) for each in ASKING]:
            assert child.wait(15) == 1
            assert child.stderr.read_text().startswith(f"error: no broker answers: {address}")
        assert "still waiting: no broker answers" in wait_for("a warning", waiting.stderr.read_text)
        assert waiting.exit_code() is None


def test_only_a_terminal_gets_colour_and_only_without_no_color(lab: Lab) -> None:
    watched = Watched(lab, brokers=1)

    def on_terminal(no_color: str) -> bytes:
        ours, theirs = pty.openpty()
        with os.fdopen(ours, "rb", 0) as screen, os.fdopen(theirs, "wb") as terminal:
            command, variables = watched.command.command("health"), {"NO_COLOR": no_color}
            subprocess.run(
                command, stdout=terminal, env=environment(variables), timeout=PATIENCE_S, check=True
            )
            return screen.read(4096)

    assert on_terminal("").startswith(b"\x1b[")
    assert on_terminal("1").startswith(b"Healthy")
    assert watched.text("health").startswith("Healthy")


def test_each_change_of_a_topic_is_a_line_of_json(lab: Lab) -> None:
    watched = Watched(lab, brokers=1)
    for change, arguments in [
        ("created", ["create", "t"]),
        ("partitions", ["alter", "t", "--partitions", "9"]),
        ("deleted", ["delete", "t"]),
    ]:
        assert watched.json("topics", *arguments) == {"topic": "t", "change": change}
    assert "does not exist" in watched.command.fails("explain", "t")


def test_bash_completes_a_command(highwater: Highwater, tmp_path: Path) -> None:
    script = highwater.succeeds("completions", "bash").decode()
    script += "COMP_WORDS=(highwater can-s); COMP_CWORD=1; _highwater highwater can-s highwater\n"
    (tmp_path / "complete").write_text(script + 'echo "${COMPREPLY[@]}"')
    assert run(["bash", tmp_path / "complete"]).stdout == "can-stop\n"


def test_the_demo_plays_both_stories_and_leaves_nothing(
    highwater: Highwater, tmp_path: Path
) -> None:
    (scratch := tmp_path / "scratch").mkdir()
    demo = highwater.start("demo", variables={"TMPDIR": str(scratch)})
    assert demo.wait() == 0, demo.stderr.read_text()
    played = demo.stdout.read_text()
    assert played.count("NOT_ENOUGH_REPLICAS") == 2
    assert played.count("Why: ") == 6
    assert 'A consumer reads: ["one", "two"]' in played
    assert not list(scratch.iterdir())
