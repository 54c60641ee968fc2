"""`highwater server` starts, stops, or says in one line why it cannot."""

import fcntl
import os
import re
import signal
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from harness.child import Child, environment
from harness.command import Highwater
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

    def run_once(self, highwater: Highwater) -> None:
        child = self.start(highwater)
        child.terminate()
        assert child.wait() == 0

    def add(self, *lines: str) -> None:
        self.file.write_text("\n".join([self.file.read_text(), *lines]))

    def keep_only(self, role: str) -> None:
        broker, controller = (f"{LOOPBACK}:{port}" for port in self.ports)
        if role == "broker":
            voters = f"controller.quorum.voters=100@{controller}"
            self.add("process.roles=broker", f"listeners=PLAINTEXT://{broker}", voters)
        elif role == "controller":
            self.add("process.roles=controller", f"listeners=CONTROLLER://{controller}")


def refusal(highwater: Highwater, node: Combined) -> str:
    """The error of a start, which must leave all around the node's directory as it was."""

    def tree() -> dict[Path, tuple[int, int]]:
        found = {path: path.stat() for path in node.data.parent.rglob("*")}
        return {path: (status.st_size, status.st_mtime_ns) for path, status in found.items()}

    before = tree()
    error = highwater.fails("server", node.file)
    assert tree() == before
    return error


def send_nonsense(node: Combined, times: int) -> None:
    """Each time makes the broker close the connection with a warning."""
    for _ in range(times):
        with socket.create_connection((LOOPBACK, node.ports[0]), PATIENCE_S) as connection:
            connection.sendall(b"\x7f" * 64)
            with suppress(ConnectionResetError):
                assert connection.recv(1) == b""


@contextmanager
def with_a_full_log_pipe(highwater: Highwater, node: Combined) -> Iterator[subprocess.Popen[bytes]]:
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb"), os.fdopen(writer, "wb", buffering=0) as pipe:
        pipe.write(bytes(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)))
        command = highwater.command("server", node.file)
        with subprocess.Popen(command, stderr=pipe, env=environment()) as server:
            try:
                yield server
            finally:
                server.kill()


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


def test_it_serves_and_stops_while_nobody_reads_its_log(
    highwater: Highwater, tmp_path: Path
) -> None:
    node = Combined(tmp_path, "node")
    with with_a_full_log_pipe(highwater, node) as server:
        wait_until_ready(highwater, node.address)
        highwater.succeeds("produce", "orders", "--bootstrap-server", node.address, stdin=b"one\n")
        server.terminate()
        assert server.wait(PATIENCE_S) == 0


def test_it_fails_while_nobody_reads_its_log(highwater: Highwater, tmp_path: Path) -> None:
    node = Combined(tmp_path, "node", "num.partitions=three")
    with with_a_full_log_pipe(highwater, node) as server:
        assert server.wait(PATIENCE_S) == 1


def test_a_client_cannot_flood_the_log(highwater: Highwater, tmp_path: Path) -> None:
    node = Combined(tmp_path, "node")
    child = node.start(highwater)
    send_nonsense(node, 300)
    child.terminate()
    assert child.wait() == 0

    log = child.stderr.read_text()
    written = log.count("WARN closed the connection")
    suppressed = sum(map(int, re.findall(r"suppressed (\d+) more .* closed the connection", log)))
    assert written < suppressed
    assert written + suppressed == 300


def test_the_ipv4_wildcard_serves_ipv6_too(highwater: Highwater, tmp_path: Path) -> None:
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    node = Combined(tmp_path, "node")
    broker, controller = node.ports
    node.add(
        f"listeners=PLAINTEXT://0.0.0.0:{broker},CONTROLLER://{LOOPBACK}:{controller}",
        f"advertised.listeners=PLAINTEXT://{node.address}",
    )
    node.start(highwater)
    highwater.succeeds("ready", f"[::1]:{broker}")


@pytest.mark.parametrize("listener", [0, 1, 2], ids=["broker", "controller", "http"])
def test_a_port_in_use_is_named(highwater: Highwater, tmp_path: Path, listener: int) -> None:
    node = Combined(tmp_path, "node")
    ports = [*node.ports, *free_ports(1)]
    node.add(f"http.listener={LOOPBACK}:{ports[2]}")
    with socket.create_server((LOOPBACK, ports[listener])):
        error = refusal(highwater, node)
    assert str(ports[listener]) in error
    assert "in use" in error


def test_a_locked_directory_is_named(highwater: Highwater, tmp_path: Path) -> None:
    first = Combined(tmp_path, "first")
    first.start(highwater)
    blank = tmp_path / "blank"
    for directories in (first.data, f"{blank},{first.data}"):
        second = Combined(tmp_path, "second", f"log.dirs={directories}")
        assert str(first.data) in highwater.fails("server", second.file)
    assert not blank.exists()
    highwater.succeeds("ready", first.address)


@pytest.mark.parametrize("role", ["broker", "controller", "both"])
def test_kafkas_directory_is_left_as_it_is(highwater: Highwater, tmp_path: Path, role: str) -> None:
    node = Combined(tmp_path, "node")
    node.keep_only(role)
    node.data.mkdir()
    (node.data / "meta.properties").write_text("version=1\nnode.id=1\n")
    assert "Apache Kafka" in refusal(highwater, node)


@pytest.mark.parametrize("role", ["broker", "both"])
def test_a_refused_second_directory_leaves_the_first_alone(
    highwater: Highwater, tmp_path: Path, role: str
) -> None:
    one, other = Combined(tmp_path, "one"), Combined(tmp_path, "other")
    one.run_once(highwater)
    other.run_once(highwater)
    node = Combined(tmp_path, "node")
    node.keep_only(role)

    node.add(f"log.dirs={node.data},{one.data},{other.data}")
    assert "different clusters" in refusal(highwater, node)
    node.add(f"log.dirs={node.data},{one.file}/below")
    assert "not a directory" in refusal(highwater, node)
    node.add(f"log.dirs={node.data},{one.data}", "node.id=2")
    if role == "both":
        node.add(f"controller.quorum.voters=2@{LOOPBACK}:{node.ports[1]}")
    assert "belongs to node 1" in refusal(highwater, node)


def test_the_directory_of_another_cluster_is_refused(highwater: Highwater, tmp_path: Path) -> None:
    first = Combined(tmp_path, "first")
    first.run_once(highwater)

    blank = f"metadata.log.dir={tmp_path / 'blank'}"
    second = Combined(tmp_path, "second", f"log.dirs={first.data}", blank)
    assert "another cluster" in refusal(highwater, second)
    first.add("cluster.id=another")
    assert "configured for" in refusal(highwater, first)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("num.partitions=three", "whole number"),
        ("listener.security.protocol.map=PLAINTEXT:TLS", "NAME:SASL_SSL"),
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
