"""Measures Highwater at two sizes, ten times apart: of partitions, of connections and of logs.

It fails if time or memory grows much faster than the work, or if a busy partition is slower among
many idle ones. Then it takes 100,000 partitions through a failover and a restart, and fails if
they miss a target or lose a record.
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
from bench.speed.page_cache import renew_page_cache
from bench.speed.rig import Rig, say, set_up
from bench.speed.workloads import BULK, Figures
from harness.wire import Api, Connection

FACTOR = 10
LOG_RECORDS = 200_000
NOISE = 1.5
"""How far a ratio may pass its limit."""

CONSTANT = ("p50 of one busy partition, ms", "memory with a log, MB", "adding to a log, s")
"""The figures that must not grow at all."""

MANY = 100_000
REPLICAS = 3
USUAL_DESCRIPTORS = 1024
SETTLE_S = 15
"""The last checkpoint has been written by then."""
IDLE_S = 30
MANY_TARGETS = {"failing over, s": 5, "restarting, s": 20, "memory for each replica, KB": 8}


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
    renew_page_cache(1)
    more = rig.stream({**topic, "records": LOG_RECORDS, "earlier": filled.records}, cache_gb=1)
    time.sleep(workloads.SETTLE_S)
    return {
        CONSTANT[2]: more.seconds,
        CONSTANT[1]: rig.resident_mb(),
        "restarting with a log, s": workloads.kill_and_restart(rig, topic)["many.restart"],
    }


def many(rig: Rig, count: int) -> Figures:
    """Every partition gets a record when it is created, before the kill and after it."""
    topics, created = workloads.many_partitions(rig, count, SETTLE_S, IDLE_S)
    created_mb = rig.resident_mb()
    say(f"{count:,} partitions are idle, in {created_mb:.0f} MB: {created}")

    # A kernel may have dropped the idle files from its cache. Reading them back is the disk's
    # time and not the failover's, so it has a figure of its own.
    touch_s = rig.time("touch", topics)
    restarted = workloads.kill_and_restart(rig, topics)
    say(f"the killed broker is back: {restarted}")
    # By then it leads its share again, so its own copies are read too.
    time.sleep(IDLE_S)
    memory_mb = max(created_mb, rig.resident_mb())
    rig.load("read-back", {**topics, "records": 3})
    rig.cluster.assert_no_crash()
    return {
        "creating them and writing to each, s": created["many.create"],
        "idle CPU, % of a core": created["many.idle"],
        "writing to each after the idle time, s": touch_s,
        "failing over, s": restarted["many.fail-over"],
        "restarting, s": restarted["many.restart"],
        "memory for each replica, KB": memory_mb * 1000 / (count * REPLICAS),
    }


def measure(check: Callable[[Rig, int], Figures], scale: int, rounds: int) -> Figures:
    runs = []
    for _ in range(rounds):
        with set_up(HIGHWATER) as rig:
            rig.start()
            runs.append(check(rig, scale))
    say(f"{check.__name__} at {scale} times the size: {runs}")
    return {name: median(run[name] for run in runs) for name in runs[0]}


def compare_sizes(rounds: int) -> list[str]:
    """Returns the figures that grow too fast."""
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
    print(markdown.table(rows), end="\n\n", flush=True)
    return too_steep


def run_many(count: int) -> list[str]:
    """Returns the targets that are missed. The limit on open files stays lowered."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (USUAL_DESCRIPTORS, USUAL_DESCRIPTORS))
    with set_up(HIGHWATER) as rig:
        rig.start()
        figures = many(rig, count)
        rows = [[name, table.number(figure)] for name, figure in figures.items()]
        print(markdown.table([["", f"{count:,} partitions"], *rows]), flush=True)
        say("deleting the files, which takes long on a disk that is mounted with discard")
    missed = {name: most for name, most in MANY_TARGETS.items() if figures[name] > most}
    return [f"{name} is over {most}" for name, most in missed.items()]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench growth", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="of the two sizes; 0 skips them")
    parser.add_argument("--partitions", type=int, default=MANY, help="of the last run; 0 skips it")
    options = parser.parse_args()

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    failures = compare_sizes(options.rounds) if options.rounds else []
    failures += run_many(options.partitions) if options.partitions else []
    if failures:
        sys.exit(f"FAILED: {'; '.join(failures)}")


if __name__ == "__main__":
    main()
