"""Runs the commands of docs/operations.md, and plays the site that the page leaves open."""

import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

from harness import REPOSITORY
from harness.child import environment
from harness.processes import ProcessCluster
from harness.systems import highwater_binary, kafka_tool
from harness.waiting import PATIENCE_S

_PREAMBLE = "Before you start"
_SILENCE_S_MAX = 4 * PATIENCE_S

# The shell's standard input is a socket, on which it names an action and is told that it is done.
_SITE = """
exec 3<&0 </dev/null
site() { echo "$@" >&3 && read -r _ <&3; }
start_node() { site start "$1"; }
stop_node() { site stop "$1"; }
swap_disk() { site swap "$1"; }
"""


def _scripts() -> dict[str, str]:
    """The code under each heading."""
    _, *parts = re.split(r"(?m)^## (.*)\n", (REPOSITORY / "docs/operations.md").read_text())
    blocks = (re.findall(r"(?ms)^```sh\n(.*?)^```$", section) for section in parts[1::2])
    return {title: "".join(code) for title, code in zip(parts[::2], blocks, strict=True) if code}


class Page:
    def __init__(self, cluster: ProcessCluster, directory: Path) -> None:
        self._cluster = cluster
        self._directory = directory
        self._scripts = _scripts()
        self._preamble = self._scripts.pop(_PREAMBLE)
        self.not_run = set(self._scripts)

    def run(self, title: str) -> str:
        """Runs one section's code, which must succeed, and returns what it printed."""
        self.not_run.discard(title)
        script, output = self._scripts[title], self._directory / f"{title}.out"
        try:
            code = self._execute(_SITE + self._preamble + script, output)
        finally:
            print(f"## {title}\n{output.read_text()}")
        assert code == 0, f"'{title}' ended with {code}"
        return output.read_text()

    def _execute(self, script: str, output: Path) -> int:
        ours, theirs = socket.socketpair()
        with theirs, output.open("wb") as file:
            shell = subprocess.Popen(
                ["sh", "-euc", script],
                stdin=theirs.fileno(),
                stdout=file,
                stderr=file,
                cwd=self._directory,
                env=environment(self._variables()),
                start_new_session=True,
            )
        try:
            with ours, ours.makefile() as requests:
                ours.settimeout(_SILENCE_S_MAX)
                for request in requests:
                    action, node = request.split()
                    self._act(action, int(node))
                    ours.sendall(b"\n")
            return shell.wait(PATIENCE_S)
        finally:
            if shell.returncode is None:
                os.killpg(shell.pid, signal.SIGKILL)
                shell.wait()

    def _variables(self) -> dict[str, str]:
        # The binary under test may have any name.
        link = self._directory / "bin" / "highwater"
        if not link.exists():
            link.parent.mkdir()
            link.symlink_to(highwater_binary().resolve())
        programs = [link.parent, kafka_tool("topics").parent, os.environ["PATH"]]
        return {
            "PATH": os.pathsep.join(map(str, programs)),
            "BROKERS": self._cluster.bootstrap,
        }

    def _act(self, action: str, node: int) -> None:
        if action == "start":
            self._cluster.start(node)
        elif action == "stop":
            self._cluster.stop(node)
        else:
            shutil.rmtree(self._cluster.processes[node].data)
