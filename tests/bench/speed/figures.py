"""What each figure is called."""

from dataclasses import dataclass
from statistics import median

Runs = dict[str, list[float]]
"""One system's figures, with a value for each run."""


@dataclass(frozen=True)
class Figure:
    name: str
    title: str
    unit: str
    is_compared: bool = True
    """False for a figure that describes the load, and not the system."""

    @property
    def is_rate(self) -> bool:
        """Whether more is better."""
        return self.name.endswith(".rate")


@dataclass(frozen=True)
class Comparison:
    figure: Figure
    highwater: list[float]
    kafka: list[float]

    @property
    def ratio(self) -> float:
        return median(self.highwater) / median(self.kafka)


FIGURES = [
    Figure("bulk.rate", "Bulk: throughput", "MB/s"),
    Figure("bulk.cpu", "Bulk: server CPU", "s/GB"),
    Figure("bulk.memory", "Bulk: resident memory", "MB"),
    Figure("shared-bulk.rate", "Bulk, from four producers", "MB/s"),
    Figure("perf-test.rate", "Bulk, from kafka-producer-perf-test", "MB/s"),
    Figure("small.rate", "Small: throughput", "records/s"),
    Figure("small.cpu", "Small: server CPU", "µs/record"),
    Figure("fan-in.rate", "Fan-in: throughput", "records/s"),
    Figure("fan-in.cpu", "Fan-in: server CPU", "µs/record"),
    Figure("latency.produce.p50", "Latency: produce p50", "ms"),
    Figure("latency.produce.p99", "Latency: produce p99", "ms"),
    Figure("latency.end_to_end.p50", "Latency: end to end p50", "ms"),
    Figure("latency.end_to_end.p99", "Latency: end to end p99", "ms"),
    Figure("latency.late", "Latency: the load's own delay, p99", "ms", is_compared=False),
    Figure("catch-up.rate", "Catch-up: read throughput", "MB/s"),
    Figure("catch-up.p99", "Catch-up: produce p99", "ms"),
    Figure("catch-up.late", "Catch-up: the load's own delay, p99", "ms", is_compared=False),
    Figure("synced.rate", "Synced fan-in: throughput", "records/s"),
    Figure("synced-bulk.rate", "Synced bulk: throughput", "MB/s"),
    Figure("transactions.rate", "Transactions: throughput", "transactions/s"),
    Figure("transactions.cpu", "Transactions: server CPU", "µs/transaction"),
    Figure("transactions.p50", "Transactions: begin to visible p50", "ms"),
    Figure("transactions.p99", "Transactions: begin to visible p99", "ms"),
    Figure("start", "Cold start to the first write", "s"),
    Figure("many.create", "10,000 partitions: create", "s"),
    Figure("many.fail-over", "10,000 partitions: fail over", "s"),
    Figure("many.restart", "10,000 partitions: restart", "s"),
    Figure("many.idle", "10,000 partitions: idle CPU", "% of a core"),
]


def compare(highwater: Runs, kafka: Runs) -> list[Comparison]:
    both = (figure for figure in FIGURES if figure.name in highwater.keys() & kafka.keys())
    return [Comparison(figure, highwater[figure.name], kafka[figure.name]) for figure in both]
