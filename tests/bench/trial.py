"""The tries of one event. Each has a new topic, new clients, the fault, and the repair."""

import math
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from bench.events import Cast, Event, Stage
from bench.stream import CLIENTS, TUNED
from harness import probe
from harness.rdkafka import create_partition, delete_topic
from harness.state import wait_for_full_isr
from harness.waiting import wait_for

QUIET_S = 5.0
"""Beyond this a gap is a wait for some timer, which a busy processor hardly changes."""

LEAD_S = 5.5
"""A client that has run for long may ask for metadata at once. franz-go's first 5 s differ."""

SILENT_LEAD_S = 12.0
"""Highwater judges a silence by the delays that it has seen in 10 s of writes."""

SILENT_FAULT_S = 4.0
"""It would take a shorter silence for such a delay, and be slower in the next try."""

CLIENT_CAP_S = 70.0
"""Longer than any default client's timeout for a request. librdkafka's is 60 s."""

OWN_TIMEOUT_S = 10.0
"""A client that takes this much longer than the tuned one is waiting for its own timeout."""

_POLL_INTERVAL_S = 0.05

processor = threading.Lock()
"""Held to start a node and to time a short gap, so that neither disturbs the other."""

cancelled = threading.Event()


@dataclass(frozen=True)
class Terms:
    system: str
    cap_s: float
    """Longer than any of the system's timeouts."""
    has_long_timeouts: bool = False

    def is_slow(self, event: Event) -> bool:
        """If so, neither a busy processor nor a short history changes the gap."""
        return self.has_long_timeouts and event.waits_for_timer


@dataclass(frozen=True)
class Try:
    system: str
    event: str
    victim: int
    waited_s: float
    gaps_s: dict[str, float | None]
    """Of each client that was waited for. None if it had not resumed by the end of the wait."""
    replaced_s: float | None
    """When another broker reported the victim replaced. The rest of a gap is the client's."""
    restart_s: float | None
    """From the victim's launch until every broker has it in the ISR again."""

    def gap_s(self, client: str) -> float:
        gap_s = self.gaps_s[client]
        return math.inf if gap_s is None else gap_s

    def __str__(self) -> str:
        figures = {"replaced": self.replaced_s, "restart": self.restart_s}
        known = [f"{name} {value:.2f}" for name, value in figures.items() if value is not None]
        gaps = [f"{client} {self.gap_s(client):.3f}" for client in self.gaps_s]
        return f"{self.system}, {self.event}, broker {self.victim}: {', '.join(gaps + known)}"


def attempts(stage: Stage, event: Event, terms: Terms, count: int) -> Iterator[Try]:
    """Leaves out the long waits whose outcome is known.

    A stranded client that has sat out its own timeout is not waited for again, and two tries in
    which no write succeeds are the last.
    """
    awaited, failures = list(CLIENTS), 0
    for number in range(count):
        # librdkafka looks for leaders once a second, so the faults are spread over that second.
        phase_s = (number + 0.5) / count
        done = _attempt(stage, event, terms, number, phase_s, awaited)
        yield done
        if event.strands_clients:
            awaited = [it for it in awaited if done.gap_s(it) <= done.gap_s(TUNED) + OWN_TIMEOUT_S]
        failures += done.gaps_s[TUNED] is None
        if failures == number + 1 == 2:
            return


def _attempt(
    stage: Stage, event: Event, terms: Terms, number: int, phase_s: float, awaited: list[str]
) -> Try:
    cluster = stage.cluster
    victim = cluster.brokers[number % len(cluster.brokers)]
    if event.shape == "combined":
        active = wait_for(
            "an active controller", lambda: probe.active_controller(cluster.live_addresses[0])
        )
        assert active
        victim = active
    # The next in turn takes over, since it was restarted longest ago.
    others = sorted(set(cluster.brokers) - {victim}, key=lambda broker: (broker < victim, broker))
    replicas = [*others, victim] if event.strikes_follower else [victim, *others]

    topic = f"{terms.system}-{event.name}-{number}"
    create_partition(cluster, topic, replicas)
    with stage.clients.running(cluster.bootstrap, topic):
        _let_flow(stage, event, terms, phase_s)
        waited_s, gaps_s, replaced_s = _strike(stage, event, terms, topic, replicas, awaited)

    restart_s = None
    if victim not in cluster.live_brokers:
        with processor:
            launched = time.monotonic()
            cluster.start(victim)
            wait_for_full_isr(cluster, topic)
            restart_s = time.monotonic() - launched
    cluster.await_start(victim)
    wait_for_full_isr(cluster, topic)
    delete_topic(cluster, topic)
    return Try(terms.system, event.name, victim, waited_s, gaps_s, replaced_s, restart_s)


def _stopped(stage: Stage, clients: Collection[str], moment: float, for_s: float) -> list[str]:
    """Those whose records have not flowed for so long since that moment."""
    streams = stage.clients.streams()
    return [it for it in clients if not streams[it].has_flowed_since(moment, for_s)]


def _let_flow(stage: Stage, event: Event, terms: Terms, phase_s: float) -> None:
    tuned_lead_s = SILENT_LEAD_S if event.is_silent and not terms.is_slow(event) else LEAD_S
    wait_for(
        "every client's records to flow",
        lambda: _stopped(stage, CLIENTS, 0, LEAD_S) + _stopped(stage, [TUNED], 0, tuned_lead_s),
        lambda left: not left,
    )
    time.sleep(phase_s)


def _strike(
    stage: Stage, event: Event, terms: Terms, topic: str, replicas: list[int], awaited: list[str]
) -> tuple[float, dict[str, float | None], float | None]:
    """Returns how long it waited, the gaps, and when the victim was replaced."""
    cluster = stage.cluster
    victim = replicas[-1] if event.strikes_follower else replicas[0]
    bystander = cluster.nodes[replicas[1] if event.strikes_follower else replicas[-1]].address

    def is_replaced() -> bool:
        (state,) = probe.partitions(bystander, topic)
        return victim not in state.isr if event.strikes_follower else state.leader in replicas[1:]

    with ExitStack() as quiet:
        if not terms.is_slow(event):
            quiet.enter_context(processor)
        before = wait_for_full_isr(cluster, topic)[0]
        assert before.leader == replicas[0], f"{topic} changed its leader without a fault: {before}"

        struck, replaced_s = time.time(), None
        with event.fault(stage, Cast(victim, replicas[0])):
            in_place = time.time()
            while not cancelled.wait(_POLL_INTERVAL_S):
                waited_s = time.time() - struck
                if replaced_s is None and is_replaced():
                    replaced_s = time.time() - struck
                left = (
                    awaited
                    if replaced_s is None
                    else _stopped(stage, awaited, struck + replaced_s, 1)
                )
                if waited_s > QUIET_S or not left:
                    quiet.close()
                is_done = not left and (waited_s > SILENT_FAULT_S or not event.is_silent)
                if is_done or waited_s > (terms.cap_s if TUNED in left else CLIENT_CAP_S):
                    streams = stage.clients.streams()
                    gaps_s = {it: streams[it].longest_gap_s(struck, in_place) for it in awaited}
                    break
            else:
                raise InterruptedError
    return waited_s, gaps_s, replaced_s
