"""Runs the highwater command as a user would."""

import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.child import Child, environment
from harness.systems import highwater_binary
from harness.waiting import PATIENCE_S

Argument = str | int | Path


@dataclass
class Highwater:
    """Adds `options` to every command, and keeps background output in `directory`."""

    directory: Path
    options: tuple[Argument, ...] = ()
    binary: Path = field(default_factory=highwater_binary)

    def __post_init__(self) -> None:
        self._children: list[Child] = []

    def command(self, *arguments: Argument) -> list[str]:
        return [str(word) for word in (self.binary, *arguments, *self.options)]

    def run(self, *arguments: Argument, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(
            self.command(*arguments),
            input=stdin,
            capture_output=True,
            timeout=PATIENCE_S,
            env=environment(),
        )

    def succeeds(self, *arguments: Argument, stdin: bytes = b"") -> bytes:
        result = self.run(*arguments, stdin=stdin)
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout

    def fails(self, *arguments: Argument, stdin: bytes = b"") -> str:
        """Returns the one line of the error. Only a server may log before it."""
        result = self.run(*arguments, stdin=stdin)
        *log, error = result.stderr.decode().splitlines() or [""]
        assert (result.returncode, error[:7]) == (1, "error: "), result.stderr.decode()
        assert not log or arguments[0] == "server", log
        return error

    def start(self, *arguments: Argument, variables: Mapping[str, str] | None = None) -> Child:
        name = self.directory / f"{arguments[0]}{len(self._children)}"
        child = Child(
            self.command(*arguments),
            stdout=name.with_suffix(".out"),
            stderr=name.with_suffix(".err"),
            variables=variables,
        )
        self._children.append(child)
        return child

    def kill_all(self) -> None:
        """Quicker than `close` for nodes, which would wait to hand their partitions over."""
        for child in self._children:
            child.kill()

    def close(self) -> None:
        """Asks first, so that a local cluster takes its nodes with it."""
        for child in self._children:
            child.terminate()
        for child in self._children:
            try:
                child.wait()
            finally:
                child.kill()
