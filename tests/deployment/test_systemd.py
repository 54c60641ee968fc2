"""The unit, and what a node tells systemd. tests/compose/test_hosts.py runs both for real."""

import socket
import uuid
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import REPOSITORY
from harness.child import run
from harness.lab import Lab
from harness.processes import ProcessCluster
from harness.systems import Highwater, highwater_binary
from harness.waiting import PATIENCE_S, wait_for


@pytest.fixture
def unit(tmp_path: Path) -> Path:
    text = (REPOSITORY / "config/highwater.service").read_text()
    unit = tmp_path / "highwater.service"
    unit.write_text(text.replace("/usr/local/bin/highwater", str(highwater_binary())))
    return unit


@pytest.fixture
def systemd() -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.settimeout(PATIENCE_S)
        yield listener


def notifying(lab: Lab, name: str) -> ProcessCluster:
    """Broker 1 is given the socket, and its controller is not."""
    cluster = ProcessCluster(Highwater(), lab.new_directory(), brokers=1, controllers=1)
    cluster.processes[1].system = Highwater(variables={"NOTIFY_SOCKET": name})
    lab.adopt(cluster)
    return cluster


def test_systemd_finds_no_fault_in_the_unit(unit: Path) -> None:
    checked = run(["systemd-analyze", "verify", "--recursive-errors=no", unit])
    assert unit.name not in checked.stdout + checked.stderr
    run(["systemd-analyze", "security", "--offline=true", "--threshold=25", unit])


@pytest.mark.parametrize("is_abstract", [False, True], ids=["path", "abstract"])
def test_a_node_says_that_it_is_ready_only_once_it_is(
    lab: Lab, systemd: socket.socket, tmp_path: Path, is_abstract: bool
) -> None:
    name = f"@{uuid.uuid4()}" if is_abstract else str(tmp_path / "notify")
    systemd.bind(name.replace("@", "\0"))
    cluster = notifying(lab, name)

    cluster.launch(1)
    assert systemd.recv(1000).startswith(b"STATUS=Not ready: ")
    cluster.launch(101)
    assert systemd.recv(1000) == b"READY=1\nSTATUS=Ready"
    assert cluster.nodes[1].is_ready()
    cluster.stop(1)
    assert systemd.recv(1000) == b"STOPPING=1\nSTATUS=Stopping"


def test_a_node_serves_although_nobody_listens(lab: Lab, tmp_path: Path) -> None:
    cluster = notifying(lab, str(tmp_path / "absent"))
    cluster.start_all()
    wait_for("a warning", lambda: "cannot notify systemd" in cluster.nodes[1].log())
