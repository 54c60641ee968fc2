"""`highwater cluster`."""

import os
import signal
import socket
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from harness import web
from harness.child import Child
from harness.command import Highwater
from harness.ports import LOOPBACK, free_ports
from harness.waiting import wait_for

pytestmark = pytest.mark.only_on("highwater")

SMALL = ("--brokers", 1, "--controllers", 1)
NODES = (1, 2, 3, 101, 102, 103)
HTTP = 200
"""How far above its own port a node serves HTTP."""


def is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def all_are_free(first_port: int) -> bool:
    return all(
        is_free(first + node - 1) for node in NODES for first in (first_port, first_port + HTTP)
    )


@pytest.fixture
def port() -> int:
    return next(port for port in free_ports(20) if all_are_free(port))


@pytest.fixture
def directory(tmp_path: Path) -> Path:
    """Too long for a socket's path, and with a comma, which `log.dirs` cannot hold."""
    return tmp_path / ("déjà vu, " * 15).strip()


@pytest.fixture
def local(tmp_path: Path, directory: Path) -> Iterator[Highwater]:
    with closing(Highwater(tmp_path, ("--dir", directory))) as command:
        yield command


def up(local: Highwater, port: int, *shape: str | int) -> Child:
    # A variable meant for one server must not give every node its id.
    child = local.start("cluster", "up", "--port", port, *shape, variables={"KAFKA_NODE_ID": "9"})

    def printed() -> str:
        assert child.exit_code() is None, child.stderr.read_text()
        return child.stdout.read_text()

    wait_for("the cluster to be ready", printed, lambda text: "The cluster is ready" in text)
    return child


def status(local: Highwater) -> dict[int, list[str]]:
    """Each node's role, address, process id and state."""
    rows = [row.split(None, 4) for row in local.succeeds("cluster", "status").decode().splitlines()]
    return {int(row[0]): row[1:] for row in rows[1:]}


def test_each_command_has_taken_effect_when_it_returns(local: Highwater, port: int) -> None:
    up(local, port)
    assert {node: row[3] for node, row in status(local).items()} == dict.fromkeys(NODES, "ready")
    for node in NODES:
        assert web.request(f"http://{LOOPBACK}:{port + HTTP + node - 1}", "/healthz")[0] == 200

    for command, node, state in [
        ("stop", 1, "stopped"),
        ("start", 1, "ready"),
        ("kill", 101, "killed"),
        ("start", 101, "ready"),
        ("pause", 2, "paused"),
        ("stop", 2, "stopped"),
        ("pause", 3, "paused"),
    ]:
        local.succeeds("cluster", command, node)
        assert status(local)[node][3] == state
        assert is_free(port + node - 1) == (state in ("stopped", "killed"))
    local.succeeds("cluster", "resume", 3)
    wait_for("broker 3 to be ready", lambda: status(local)[3][3] == "ready")

    assert "no node 7" in local.fails("cluster", "stop", 7)
    assert "not running" in local.fails("cluster", "kill", 2)
    assert "already running" in local.fails("cluster", "start", 1)
    assert "not paused" in local.fails("cluster", "resume", 1)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_node_outlives_up(local: Highwater, port: int, stop: signal.Signals) -> None:
    child = up(local, port, "--brokers", 2, "--controllers", 1)
    local.succeeds("cluster", "pause", 2)
    os.kill(child.pid, stop)

    if stop == signal.SIGKILL:
        wait_for("the nodes to notice", lambda: all_are_free(port))
    else:
        assert child.wait() == 0, child.stderr.read_text()
        assert all_are_free(port)
    assert "no cluster is running" in local.fails("cluster", "status")


def test_records_are_kept_between_runs(local: Highwater, highwater: Highwater, port: int) -> None:
    server = ("--bootstrap-server", f"{LOOPBACK}:{port}")
    child = up(local, port, *SMALL)
    assert "lowered to 1" in child.stdout.read_text()
    highwater.succeeds("produce", "orders", *server, stdin=b"kept\n")
    child.terminate()
    assert child.wait() == 0

    up(local, port, *SMALL)
    read = ("consume", "orders", "--from-beginning", "--max-messages", 1)
    assert highwater.succeeds(*read, *server) == b"kept\n"


def test_a_misspelt_setting_is_pointed_out(local: Highwater, port: int) -> None:
    child = up(local, port, *SMALL, "--config", "num.partition=2")
    assert child.stderr.read_text().count("did you mean num.partitions?") == 1


def test_a_second_up_and_another_controller_count_are_refused(local: Highwater, port: int) -> None:
    child = up(local, port, *SMALL)
    assert "already running" in local.fails("cluster", "up", "--port", port, *SMALL)
    assert status(local)[1][3] == "ready"

    child.terminate()
    assert child.wait() == 0
    assert "use --controllers 1" in local.fails("cluster", "up", "--port", port)


def test_another_cluster_on_the_same_ports_is_not_taken_for_this_one(
    local: Highwater, highwater: Highwater, port: int, tmp_path: Path
) -> None:
    up(local, port, *SMALL)
    error = highwater.fails("cluster", "up", "--port", port, *SMALL, "--dir", tmp_path / "other")
    assert "failed to start" in error
    assert "in use" in error


def test_a_node_that_cannot_start_is_reported_in_its_own_words(local: Highwater, port: int) -> None:
    with socket.create_server((LOOPBACK, port + 1)):
        error = local.fails("cluster", "up", "--port", port)
    assert "broker 2 failed to start" in error
    assert str(port + 1) in error
    assert all_are_free(port)

    error = local.fails("cluster", "up", "--port", port, "--config", "num.partitions=many")
    assert "num.partitions must be a whole number" in error


def test_a_node_that_dies_is_reported_and_can_be_started(local: Highwater, port: int) -> None:
    child = up(local, port, *SMALL)
    os.kill(int(status(local)[1][2]), signal.SIGKILL)
    wait_for("a warning", child.stderr.read_text, lambda text: "broker 1 has failed" in text)
    local.succeeds("cluster", "start", 1)
    assert status(local)[1][3] == "ready"


def test_a_decommissioned_broker_is_not_waited_for(
    local: Highwater, highwater: Highwater, port: int
) -> None:
    shape = ("--brokers", 2, "--controllers", 1)
    child = up(local, port, *shape)
    through = ("--bootstrap-server", f"{LOOPBACK}:{port}")
    highwater.succeeds("brokers", "decommission", 2, "--yes", "--wait", *through)
    local.succeeds("cluster", "kill", 2)
    assert b"broker 2 started, but is decommissioned" in local.succeeds("cluster", "start", 2)

    local.succeeds("cluster", "kill", 2)
    child.terminate()
    assert child.wait() == 0
    assert "broker 2 started, but is decommissioned" in up(local, port, *shape).stdout.read_text()
