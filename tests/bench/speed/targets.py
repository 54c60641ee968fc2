"""This project's goals for speed, and whether a run meets them."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from bench import markdown
from bench.speed.figures import FIGURES, Runs
from bench.speed.table import number


@dataclass(frozen=True)
class Target:
    title: str
    measure: Callable[[Runs, Runs], float]
    """From Highwater's runs and Kafka's."""
    limit: float
    is_minimum: bool = False

    def row(self, highwater: Runs, kafka: Runs) -> list[str] | None:
        try:
            value = self.measure(highwater, kafka)
        except KeyError:  # The run left that workload or system out.
            return None
        is_met = value >= self.limit if self.is_minimum else value <= self.limit
        bound = f"{'≥' if self.is_minimum else '≤'} {self.limit:g}"
        return [self.title, number(value), bound, "met" if is_met else "**missed**"]


def _against_kafka(name: str, limit: float) -> Target:
    [figure] = (each for each in FIGURES if each.name == name)
    return Target(
        f"{figure.title}, against Kafka",
        lambda ours, kafka: median(ours[name]) / median(kafka[name]),
        limit,
        figure.is_rate,
    )


def _tail(ours: Runs, _: Runs) -> float:
    runs = zip(ours["latency.produce.p99"], ours["latency.produce.p50"], strict=True)
    return median(p99 / p50 for p99, p50 in runs)


TARGETS = [
    Target(
        "Bulk: throughput, against Kafka's best run",
        lambda ours, kafka: median(ours["bulk.rate"]) / max(kafka["bulk.rate"]),
        2.5,
        is_minimum=True,
    ),
    Target(
        "Bulk: server CPU, over the copy floor",
        lambda ours, _: median(ours["bulk.cpu"]) / median(ours["floor"]),
        1.2,
    ),
    _against_kafka("small.rate", 5),
    _against_kafka("fan-in.rate", 3.5),
    _against_kafka("catch-up.rate", 2),
    Target("Latency: produce p99, over Highwater's own p50", _tail, 3),
    Target(
        "10,000 partitions: idle CPU once settled, % of a core",
        lambda ours, _: median(ours["many.idle"]),
        2,
    ),
    _against_kafka("bulk.cpu", 0.5),
    _against_kafka("bulk.memory", 0.1),
    _against_kafka("small.cpu", 0.33),
    _against_kafka("latency.produce.p50", 0.5),
    _against_kafka("latency.produce.p99", 0.33),
    _against_kafka("latency.end_to_end.p50", 0.5),
    _against_kafka("latency.end_to_end.p99", 0.33),
    _against_kafka("catch-up.p99", 0.5),
    _against_kafka("synced.rate", 3),
    _against_kafka("transactions.rate", 3),
    _against_kafka("transactions.p99", 0.33),
    _against_kafka("start", 0.1),
    _against_kafka("many.create", 0.33),
    _against_kafka("many.fail-over", 0.33),
    _against_kafka("many.restart", 0.33),
]


def verdicts(highwater: Runs, kafka: Runs) -> str:
    """Empty if the run bears on no target."""
    rows = [row for target in TARGETS if (row := target.row(highwater, kafka))]
    return markdown.table([["", "Measured", "Target", ""], *rows]) if rows else ""
