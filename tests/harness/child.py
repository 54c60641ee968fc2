"""Programs that the harness starts."""

import os
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.waiting import PATIENCE_S

Command = Sequence[str | Path]


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Ours, without the variables that would change a node's settings or a tool's JVM."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("KAFKA_") and name != "CLUSTER_ID"
    }
    return {**inherited, **(extra or {})}


def run(
    command: Command, *, stdin: str = "", check: bool = True, timeout_s: float = PATIENCE_S
) -> subprocess.CompletedProcess[str]:
    """Runs a program to its end. Unless `check` is off, a failure raises with its output."""
    result = subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=timeout_s, env=environment()
    )
    if check and result.returncode != 0:
        raise AssertionError(
            f"{shlex.join(map(str, command))} exited with {result.returncode}\n"
            f"{result.stdout[-4000:]}{result.stderr[-4000:]}"
        )
    return result


class Child:
    """A program in the background, whose output is appended to files."""

    def __init__(
        self,
        command: Command,
        *,
        stdout: Path,
        stderr: Path,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self.stdout = stdout
        self.stderr = stderr
        with stdout.open("ab") as out, stderr.open("ab") as err:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=out, stderr=err, env=environment(variables)
            )
        assert self._process.stdin is not None
        self._stdin = self._process.stdin

    @property
    def pid(self) -> int:
        return self._process.pid

    def exit_code(self) -> int | None:
        return self._process.poll()

    def write(self, data: bytes) -> None:
        self._stdin.write(data)
        self._stdin.flush()

    def end_input(self) -> None:
        self._stdin.close()

    def wait(self, timeout_s: float = PATIENCE_S) -> int:
        code = self._process.wait(timeout_s)
        self.end_input()
        return code

    def terminate(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        self._process.kill()
        self.wait()

    def pause(self) -> None:
        """Returns once every thread has stopped, which is a little after the signal is sent."""
        self._process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self) -> None:
        self._process.send_signal(signal.SIGCONT)
