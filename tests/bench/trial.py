"""One try of one event: a new topic, a steady writer, the fault, and the repair."""

import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass

from bench.events import Cast, Event, Stage
from bench.stream import Stream
from harness import probe
from harness.rdkafka import create_partition, delete_topic
from harness.state import wait_for_full_isr
from harness.waiting import wait_for

QUIET_S = 5.0
"""Beyond this a gap is a wait for some timer, which a busy processor hardly changes."""

_POLL_INTERVAL_S = 0.05

processor = threading.Lock()
"""Held to start a node and to time a short gap, so that neither disturbs the other."""

cancelled = threading.Event()


@dataclass(frozen=True)
class Try:
    system: str
    event: str
    victim: int
    cap_s: float
    gap_s: float | None
    """None if writes had not resumed by the cap."""
    replaced_s: float | None
    """When another broker reported the victim replaced. The rest of the gap is the client's."""
    restart_s: float | None
    """From the victim's launch until every broker has it in the ISR again."""

    def __str__(self) -> str:
        figures = {"gap": self.gap_s, "replaced": self.replaced_s, "restart": self.restart_s}
        known = [f"{name} {value:.2f} s" for name, value in figures.items() if value is not None]
        never = [f"no write within {self.cap_s:g} s"] if self.gap_s is None else []
        return f"{self.system}, {self.event}, broker {self.victim}: {', '.join(never + known)}"


def attempt(
    stage: Stage, event: Event, number: int, *, system: str, cap_s: float, needs_quiet: bool
) -> Try:
    cluster = stage.cluster
    victim = cluster.brokers[number % len(cluster.brokers)]
    if event.shape == "combined":
        active = wait_for(
            "an active controller", lambda: probe.active_controller(cluster.live_addresses[0])
        )
        assert active
        victim = active
    others = [broker for broker in cluster.brokers if broker != victim]
    replicas = [*others, victim] if event.strikes_follower else [victim, *others]
    bystander = cluster.nodes[others[-1]].address

    topic = f"{system}-{event.name}-{number}"
    create_partition(cluster, topic, replicas)

    def is_replaced() -> bool:
        (state,) = probe.partitions(bystander, topic)
        return victim not in state.isr if event.strikes_follower else state.leader in others

    with Stream(cluster.bootstrap, topic, stage.network) as stream, ExitStack() as quiet:
        wait_for("writes to flow", lambda: stream.has_flowed_since(0))
        if needs_quiet:
            quiet.enter_context(processor)
        before = wait_for_full_isr(cluster, topic)[0]
        assert before.leader == replicas[0], f"{topic} changed its leader without a fault: {before}"

        struck = time.monotonic()
        replaced_s = None
        with event.fault(stage, Cast(victim, replicas[0])):
            in_place = time.monotonic()
            while (elapsed_s := time.monotonic() - struck) < cap_s:
                if cancelled.wait(_POLL_INTERVAL_S):
                    raise InterruptedError
                if elapsed_s > QUIET_S:
                    quiet.close()
                if replaced_s is None:
                    replaced_s = time.monotonic() - struck if is_replaced() else None
                elif stream.has_flowed_since(struck + replaced_s):
                    break
            gap_s = stream.longest_gap_s(struck, in_place)
            quiet.close()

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
    return Try(system, event.name, victim, cap_s, gap_s, replaced_s, restart_s)
