"""What a test can do to a cluster, whatever runs it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from harness import probe
from harness.waiting import wait_for

FIRST_CONTROLLER_ID = 101

Settings = Mapping[str, str | int]


class Node(Protocol):
    """One broker or controller. Only `await_stop` and `kill` wait for their effect."""

    address: str

    def launch(self) -> None: ...
    def is_ready(self) -> bool: ...
    def request_stop(self) -> None: ...
    def await_stop(self) -> None: ...
    def kill(self) -> None: ...
    def pause(self) -> None: ...
    def resume(self) -> None: ...
    def log(self) -> str: ...

    def assert_alive(self) -> None:
        """Fails if the node has exited without being told to."""


class Cluster(ABC):
    """Brokers 1 and up, and separate controllers 101 and up."""

    def __init__(self, nodes: Mapping[int, Node]) -> None:
        self.nodes = nodes
        self.brokers = [node for node in nodes if node < FIRST_CONTROLLER_ID]
        self.controllers = [node for node in nodes if node >= FIRST_CONTROLLER_ID]
        self.client: Settings = {}
        """What librdkafka needs to be let in."""
        self._running: set[int] = set()
        self._paused: set[int] = set()

    @property
    def live_brokers(self) -> list[int]:
        """The brokers that the test has not stopped, killed or paused."""
        return [broker for broker in self.brokers if broker in self._running - self._paused]

    @property
    def live_addresses(self) -> list[str]:
        return [self.nodes[broker].address for broker in self.live_brokers]

    @property
    def bootstrap(self) -> str:
        return ",".join(self.live_addresses)

    def start(self, *nodes: int) -> None:
        """Returns once the nodes serve, and every live broker knows of every other."""
        self.launch(*nodes)
        self.await_start(*nodes)

    def launch(self, *nodes: int) -> None:
        """Like `start`, but returns at once."""
        for node in nodes:
            self.nodes[node].launch()
        self._running.update(nodes)

    def stop(self, *nodes: int) -> None:
        """Sends SIGTERM to the nodes at once, and requires that they exit cleanly."""
        with self.stopping(*nodes):
            pass

    @contextmanager
    def stopping(self, *nodes: int) -> Iterator[None]:
        """Like `stop`, but runs the block while the nodes shut down."""
        for node in nodes:
            self._running.remove(node)
            self.nodes[node].request_stop()
        yield
        for node in nodes:
            self.nodes[node].await_stop()

    def kill(self, *nodes: int) -> None:
        for node in nodes:
            self._running.remove(node)
            self._paused.discard(node)
            self.nodes[node].kill()

    def pause(self, *nodes: int) -> None:
        for node in nodes:
            self._paused.add(node)
            self.nodes[node].pause()

    def resume(self, *nodes: int) -> None:
        for node in nodes:
            self._paused.remove(node)
            self.nodes[node].resume()

    def start_all(self) -> None:
        self.start(*self.nodes)

    def stop_all(self) -> None:
        self.stop(*self._running)

    def assert_no_crash(self) -> None:
        for node in self._running:
            self.nodes[node].assert_alive()

    def await_log(self, node: int, text: str) -> None:
        """A thread of its own writes a node's log, so a line can come after its effect."""
        wait_for(f"node {node} to log {text!r}", lambda: text in self.nodes[node].log())

    def log_tails(self, lines: int = 40) -> dict[int, str]:
        return {
            node_id: "\n".join(node.log().splitlines()[-lines:])
            for node_id, node in self.nodes.items()
        }

    @abstractmethod
    def close(self) -> None:
        """Ends whatever is still running."""

    @abstractmethod
    def replica(self, broker: int, topic: str, partition: int = 0) -> Path:
        """A directory that holds the replica's segments."""

    @abstractmethod
    def unclean_elections(self) -> list[str]:
        """The controllers' log lines about elections that may have lost data."""

    def await_start(self, *nodes: int) -> None:
        self._running.update(nodes)

        def starting() -> list[int]:
            self.assert_no_crash()
            return [node for node in nodes if not self.nodes[node].is_ready()]

        wait_for("no node to be still starting", starting, lambda left: not left, within_s=120)
        wait_for(
            f"every live broker to list {self.live_brokers}",
            lambda: [probe.unfenced_brokers(address) for address in self.live_addresses],
            lambda views: all(view.issuperset(self.live_brokers) for view in views),
        )

    def _controller_lines(self, marker: str) -> list[str]:
        logs = (self.nodes[controller].log() for controller in self.controllers)
        return [line for log in logs for line in log.splitlines() if marker in line]
