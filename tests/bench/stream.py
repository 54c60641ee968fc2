"""The clients that the failover benchmark times, which all use one partition side by side.

Each library has a program of its own, which lives as long as the cluster. A line of input,
`BOOTSTRAP TOPIC INTERVAL_MS`, starts a new producer and a new consumer in a group of its own, and
an empty line closes them. It prints `TOPIC producer SENT AT` for each acknowledgement,
`TOPIC consumer AT AT` for records read, and `TOPIC failed CAUSE`. Times are the wall clock's.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from harness import REPOSITORY, drivers
from harness.child import Child, Command
from harness.network import Network

CLIENT_HOST = "client"

TUNED = "tuned producer"
LIBRARIES = ("Java", "librdkafka", "franz-go")
ROLES = ("producer", "consumer")
CLIENTS = (TUNED, *(f"{library} {role}" for role in ROLES for library in LIBRARIES))

_SOURCES = Path(__file__).parent / "streams"
_LIBRDKAFKA: Command = [sys.executable, _SOURCES / "librdkafka.py"]

# A gap cannot be shorter. The others write less often, to keep the load off the processors.
TUNED_INTERVAL_MS = 10
DEFAULT_INTERVAL_MS = 25

_FLOW_S = 1.0


class Stream:
    """When each of one client's records was sent, and when it was acknowledged or read."""

    def __init__(self) -> None:
        self.times: list[tuple[float, float]] = []

    def has_flowed_since(self, moment: float, for_s: float = _FLOW_S) -> bool:
        """Whether records begun after that moment have been arriving for so long."""
        first = next((at for sent, at in self.times if sent > moment), None)
        return first is not None and self.times[-1][0] - first >= for_s

    def longest_gap_s(self, since: float, fault_at: float) -> float | None:
        """None if the records have stopped and not resumed.

        A write that the fault caught on its way does not count: its acknowledgement could split an
        outage in two without showing that the partition takes writes.
        """
        times = [at for sent, at in self.times if not sent < fault_at < at]
        if time.time() - times[-1] > _FLOW_S:
            return None
        return max(later - earlier for earlier, later in pairwise(times) if later > since)


class _Program:
    def __init__(self, name: str, command: Command, interval_ms: int, directory: Path) -> None:
        self.name = name
        self.interval_ms = interval_ms
        output, self._log = directory / f"{name}.times", directory / f"{name}.log"
        self.child = Child(command, stdout=output, stderr=self._log)
        self._read_bytes = 0

    def new_lines(self) -> list[str]:
        assert self.child.exit_code() is None, f"{self.name} has exited; see {self._log}"
        with self.child.stdout.open("rb") as output:
            output.seek(self._read_bytes)
            whole, newline, _ = output.read().rpartition(b"\n")
        self._read_bytes += len(whole + newline)
        return whole.decode().splitlines()


class Clients:
    def __init__(self, directory: Path, network: Network | None) -> None:
        launcher = network.launcher(CLIENT_HOST) if network else ()
        commands: dict[str, tuple[Command, int]] = {
            "tuned": ([*_LIBRDKAFKA, "tuned"], TUNED_INTERVAL_MS),
            "Java": (drivers.java(str(_SOURCES / "Stream.java")), DEFAULT_INTERVAL_MS),
            "librdkafka": (_LIBRDKAFKA, DEFAULT_INTERVAL_MS),
            "franz-go": ([REPOSITORY / "target/bench/franz"], DEFAULT_INTERVAL_MS),
        }
        self._programs = [
            _Program(name, [*launcher, *command], interval_ms, directory)
            for name, (command, interval_ms) in commands.items()
        ]
        self._topic = ""
        self._streams: dict[str, Stream] = {}

    @contextmanager
    def running(self, bootstrap: str, topic: str) -> Iterator[None]:
        """The producers write at a steady rate, whether or not they get acknowledgements."""
        self._topic = topic
        self._streams = {client: Stream() for client in CLIENTS}
        for program in self._programs:
            program.child.write(f"{bootstrap} {topic} {program.interval_ms}\n".encode())
        try:
            yield
        finally:
            for program in self._programs:
                program.child.write(b"\n")

    def streams(self) -> dict[str, Stream]:
        """Each client's, up to now."""
        for program in self._programs:
            for line in program.new_lines():
                topic, role, rest = line.split(" ", 2)
                if topic == self._topic:
                    assert role != "failed", f"a write of {program.name} failed for good: {rest}"
                    sent, at = map(float, rest.split())
                    self._streams[f"{program.name} {role}"].times.append((sent, at))
        return self._streams

    def close(self) -> None:
        for program in self._programs:
            program.child.kill()
