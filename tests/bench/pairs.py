"""Short runs on two clusters, in pairs that swap order, since the machine drifts by more than the
differences that are looked for.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import mean, median, stdev

from bench.speed.rig import Flags, Rig, Streamed
from bench.speed.workloads import BULK, FAN_IN, SMALL

LOADS: dict[str, Flags] = {
    "Bulk": {**BULK, "records": 250_000},
    "Small": {**SMALL, "duration": "1500ms"},
    "Fan-in": {**FAN_IN, "duration": "1500ms"},
}

COLUMNS = ["Median", "Mean", "Standard error"]

Pair = tuple[Streamed, Streamed]


def run_pairs(base: Rig, changed: Rig, flags: Flags, count: int) -> list[Pair]:
    def run(rig: Rig) -> Streamed:
        with rig.topic("load", flags) as topic:
            return rig.stream(topic)

    turns = ({rig: run(rig) for rig in [changed, base][:: (-1) ** pair]} for pair in range(count))
    return [(seen[base], seen[changed]) for seen in turns]


def run_side_by_side(base: Rig, changed: Rig, flags: Flags, count: int) -> list[Pair]:
    """Loads both at once, so that both meet the same drift. Only CPU per record is comparable."""
    pairs = []
    with ThreadPoolExecutor(2) as pool:
        for _ in range(count):
            with base.topic("load", flags) as first, changed.topic("load", flags) as second:
                runs = pool.submit(base.stream, first), pool.submit(changed.stream, second)
                pairs.append((runs[0].result(), runs[1].result()))
    return pairs


def change(pairs: list[Pair], figure: Callable[[Streamed], float]) -> list[str]:
    """The `COLUMNS` of a figure's relative change."""
    changes = [figure(changed) / figure(base) - 1 for base, changed in pairs]
    error = stdev(changes) / len(changes) ** 0.5
    return [f"{median(changes):+.1%}", f"{mean(changes):+.1%}", f"{error:.1%}"]


def cpu_per_record(streamed: Streamed) -> float:
    return streamed.server_cpu_s / streamed.records


def records_per_s(streamed: Streamed) -> float:
    return streamed.records / streamed.seconds
