"""`highwater server` starts, stops, or says in one line why it cannot."""

import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from cli.command import Highwater
from harness.child import Child, environment
from harness.ports import LOOPBACK, free_ports
from harness.waiting import PATIENCE_S, wait_for

pytestmark = pytest.mark.only_on("highwater")


class Combined:
    """The file of a node that is a cluster by itself."""

    def __init__(self, directory: Path, name: str, *extra_lines: str) -> None:
        self.ports = free_ports(2)
        self.address, controller = (f"{LOOPBACK}:{port}" for port in self.ports)
        self.data = directory / name
        self.file = directory / f"{name}.properties"
        lines = [
            "process.roles=broker,controller",
            "node.id=1",
            f"controller.quorum.voters=1@{controller}",
            "controller.listener.names=CONTROLLER",
            f"listeners=PLAINTEXT://{self.address},CONTROLLER://{controller}",
            f"log.dirs={self.data}",
            *extra_lines,
        ]
        self.file.write_text("\n".join(lines))

    def start(self, highwater: Highwater) -> Child:
        child = highwater.start("server", self.file)
        wait_until_ready(highwater, self.address)
        return child


def wait_until_ready(highwater: Highwater, address: str) -> None:
    wait_for(f"{address} to be ready", lambda: highwater.run("ready", address).returncode == 0)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly(
    highwater: Highwater, tmp_path: Path, stop: signal.Signals
) -> None:
    node = Combined(tmp_path, "node")
    child = node.start(highwater)
    os.kill(child.pid, stop)

    assert child.wait() == 0
    assert "\x1b" not in child.stderr.read_text()
    assert node.address in highwater.fails("ready", node.address)


def test_without_a_file_it_is_a_cluster_by_itself(
    highwater: Highwater, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    address, controller = (f"{LOOPBACK}:{port}" for port in free_ports(2))
    listeners = f"PLAINTEXT://{address},CONTROLLER://{controller}"
    child = highwater.start("server", variables={"KAFKA_LISTENERS": listeners})
    wait_until_ready(highwater, address)

    assert "lowered to 1" in child.stderr.read_text()
    assert (tmp_path / "highwater-data/standalone").is_dir()
    highwater.succeeds("produce", "orders", "--bootstrap-server", address, stdin=b"one\n")


def test_it_outlives_the_reader_of_its_log(highwater: Highwater, tmp_path: Path) -> None:
    node = Combined(tmp_path, "node")
    command = highwater.command("server", node.file)
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=environment()) as server:
        try:
            assert server.stderr
            server.stderr.close()
            wait_until_ready(highwater, node.address)
            server.terminate()
            assert server.wait(PATIENCE_S) == 0
        finally:
            server.kill()


@pytest.mark.parametrize("listener", [0, 1], ids=["broker", "controller"])
def test_a_port_in_use_is_named(highwater: Highwater, tmp_path: Path, listener: int) -> None:
    node = Combined(tmp_path, "node")
    with socket.create_server((LOOPBACK, node.ports[listener])):
        error = highwater.fails("server", node.file)
    assert str(node.ports[listener]) in error
    assert "in use" in error


def test_a_locked_directory_is_named(highwater: Highwater, tmp_path: Path) -> None:
    first = Combined(tmp_path, "first")
    first.start(highwater)
    second = Combined(tmp_path, "second", f"log.dirs={first.data}")

    assert str(first.data) in highwater.fails("server", second.file)
    highwater.succeeds("ready", first.address)


def test_the_directory_of_another_cluster_is_refused(highwater: Highwater, tmp_path: Path) -> None:
    first = Combined(tmp_path, "first")
    child = first.start(highwater)
    child.terminate()
    assert child.wait() == 0

    blank = f"metadata.log.dir={tmp_path / 'blank'}"
    second = Combined(tmp_path, "second", f"log.dirs={first.data}", blank)
    assert "another cluster" in highwater.fails("server", second.file)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("num.partitions=three", "whole number"),
        ("listener.security.protocol.map=PLAINTEXT:SSL", "never falls back to plaintext"),
        ("log.flush.interval.ms=1", "cannot force syncs"),
    ],
)
def test_a_bad_setting_is_named_with_its_line(
    highwater: Highwater, tmp_path: Path, line: str, cause: str
) -> None:
    node = Combined(tmp_path, "node", line)
    error = highwater.fails("server", node.file)
    assert f"{node.file}, line 7: " in error
    assert cause in error
    assert not node.data.exists()


def test_a_path_that_is_no_settings_file_is_named(highwater: Highwater, tmp_path: Path) -> None:
    for path in (tmp_path / "absent.properties", tmp_path):
        assert f"cannot read {path}" in highwater.fails("server", path)
