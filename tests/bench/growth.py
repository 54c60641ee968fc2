"""Measures Highwater at two sizes, ten times apart: of partitions, of connections and of logs.

It fails if time or memory grows much faster than the work, or if a busy partition is slower among
many idle ones.
"""

import argparse
import resource
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from statistics import median

from bench import markdown
from bench.speed import table, workloads
from bench.speed.contenders import HIGHWATER
from bench.speed.rig import Rig, say, set_up
from bench.speed.workloads import BULK, Figures
from harness.wire import Api, Connection

FACTOR = 10
LOG_RECORDS = 200_000
NOISE = 1.5
"""How far a ratio may pass its limit."""

CONSTANT = ("p50 of one busy partition, ms", "memory with a log, MB", "adding to a log, s")
"""The figures that must not grow at all."""


def partitions(rig: Rig, scale: int) -> Figures:
    topics, created = workloads.many_partitions(rig, 1000 * scale)
    memory_mb = rig.resident_mb()
    with rig.topic("busy", {"partitions": 1, "rate": 1000, "duration": "4s"}) as busy:
        latency = rig.stream(busy).client["produce"]
    # A small cluster fails over in a fraction of the client's usual pause between tries.
    restarted = workloads.kill_and_restart(rig, {**topics, "retry": "10ms"})
    return {
        "creating partitions, s": created["many.create"],
        "failing over, s": restarted["many.fail-over"],
        "restarting with partitions, s": restarted["many.restart"],
        "idle CPU, % of a core": created["many.idle"],
        "memory with partitions, MB": memory_mb,
        CONSTANT[0]: latency["p50_ms"],
    }


def connections(rig: Rig, scale: int) -> Figures:
    address, started = rig.cluster.nodes[1].address, time.monotonic()
    with ExitStack() as held:
        for _ in range(500 * scale):
            assert (
                held.enter_context(Connection(address)).call(Api.API_VERSIONS, 0, b"").int16() == 0
            )
        return {
            "opening connections, s": time.monotonic() - started,
            "memory with connections, MB": rig.resident_mb(),
        }


def logs(rig: Rig, scale: int) -> Figures:
    topic = {**BULK, "topics": "long"}
    rig.load("create", topic)
    filled = rig.stream({**topic, "records": LOG_RECORDS * scale})
    # The long log is written at the disk's pace and the short one is not, so the same write is
    # timed at the end of each.
    more = rig.stream({**topic, "records": LOG_RECORDS, "earlier": filled.records}, cache_gb=1)
    time.sleep(workloads.SETTLE_S)
    return {
        CONSTANT[2]: more.seconds,
        CONSTANT[1]: rig.resident_mb(),
        "restarting with a log, s": workloads.kill_and_restart(rig, topic)["many.restart"],
    }


def measure(check: Callable[[Rig, int], Figures], scale: int, rounds: int) -> Figures:
    runs = []
    for _ in range(rounds):
        with set_up(HIGHWATER) as rig:
            rig.start()
            runs.append(check(rig, scale))
    say(f"{check.__name__} at {scale} times the size: {runs}")
    return {name: median(run[name] for run in runs) for name in runs[0]}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench growth", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, descriptors_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors_max, descriptors_max))
    rows, too_steep = [["", "Small", "Ten times as large", "Ratio"]], []
    for check in (partitions, connections, logs):
        small, large = (measure(check, scale, rounds) for scale in (1, FACTOR))
        for name in small:
            ratio = large[name] / small[name]
            rows.append(
                [name, table.number(small[name]), table.number(large[name]), f"{ratio:.1f}"]
            )
            if ratio > NOISE * (1 if name in CONSTANT else FACTOR):
                too_steep.append(name)
    print(markdown.table(rows))
    if too_steep:
        sys.exit(f"FAILED: {'; '.join(too_steep)}")


if __name__ == "__main__":
    main()
