"""The faults that the failover benchmark measures, and Highwater's target for each."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Literal

from bench.stream import Clients
from harness.cluster import Cluster
from harness.disks import Disk
from harness.network import Host, Network, between

Shape = Literal["separate", "disks", "combined", "compose"]
"""Separate controllers; those, with a disk for each broker; combined nodes; or containers."""


@dataclass(frozen=True)
class Stage:
    cluster: Cluster
    clients: Clients
    network: Network | None = None
    disks: dict[int, Disk] = field(default_factory=dict)


@dataclass(frozen=True)
class Cast:
    victim: int
    leader: int


@dataclass(frozen=True)
class Event:
    name: str
    title: str
    target_s: float
    """For the tuned producer."""
    fault: Callable[[Stage, Cast], AbstractContextManager[None]]
    default_target_s: float | None = None
    """For producers with default settings."""
    shape: Shape = "separate"
    strikes_follower: bool = False
    waits_for_timer: bool = True
    """Whether Kafka only reacts when a timeout has passed."""

    @property
    def is_silent(self) -> bool:
        """Whether the fault closes no connection."""
        return self.fault not in (stop, kill)

    @property
    def strands_clients(self) -> bool:
        """Whether the victim can tell its clients nothing."""
        return self.fault in (freeze, cut_off)


@contextmanager
def stop(stage: Stage, cast: Cast) -> Iterator[None]:
    with stage.cluster.stopping(cast.victim):
        yield


@contextmanager
def kill(stage: Stage, cast: Cast) -> Iterator[None]:
    stage.cluster.kill(cast.victim)
    yield


@contextmanager
def freeze(stage: Stage, cast: Cast) -> Iterator[None]:
    stage.cluster.pause(cast.victim)
    yield
    stage.cluster.resume(cast.victim)


def cut_off(stage: Stage, cast: Cast) -> AbstractContextManager[None]:
    assert stage.network
    return _cut(stage, cast.victim, list(stage.network.addresses))


def cut_from_leader(stage: Stage, cast: Cast) -> AbstractContextManager[None]:
    return _cut(stage, cast.victim, [cast.leader])


def cut_from_brokers(stage: Stage, cast: Cast) -> AbstractContextManager[None]:
    return _cut(stage, cast.victim, [*stage.cluster.brokers])


def hang_disk(stage: Stage, cast: Cast) -> AbstractContextManager[None]:
    return stage.disks[cast.victim].hung()


@contextmanager
def _cut(stage: Stage, victim: int, others: list[Host]) -> Iterator[None]:
    assert stage.network
    stage.network.cut(between([victim], others))
    yield
    stage.network.heal()


_EVENTS = [
    Event("leader-stopped", "A leader is stopped (SIGTERM)", 0.3, stop, waits_for_timer=False),
    Event("leader-killed", "A leader is killed", 0.05, kill, default_target_s=0.2),
    Event("follower-killed", "A follower is killed", 0.05, kill, strikes_follower=True),
    Event("container-killed", "A leader's container is killed", 1, kill, shape="compose"),
    Event("leader-frozen", "A leader freezes", 1, freeze),
    Event("leader-cut-off", "A leader is cut off silently", 1, cut_off),
    Event(
        "controller-killed",
        "The killed leader is also the active controller",
        0.2,
        kill,
        shape="combined",
    ),
    Event(
        "follower-stalled",
        "A follower stalls but still heartbeats",
        0.4,
        cut_from_leader,
        strikes_follower=True,
    ),
    Event(
        "leader-isolated",
        "A leader reaches the controller but no follower",
        1.2,
        cut_from_brokers,
        shape="disks",
    ),
    Event("disk-hung", "A leader's disk hangs", 1.5, hang_disk, shape="disks"),
]

EVENTS = {event.name: event for event in _EVENTS}
