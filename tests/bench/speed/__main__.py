"""Measures Highwater beside Apache Kafka. It writes the figures as a table, JSON and a chart, and
which targets they meet.

Both have three brokers, one controller, three replicas and min.insync.replicas=2. Producers are
idempotent, with acks=all. The systems take turns. docs/performance.md describes the workloads.
It needs Linux, an idle machine, 16 GB of memory and 10 GB of disk.
"""

import argparse
import json
import signal
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

from bench.speed import chart, conditions, table, targets
from bench.speed.contenders import HIGHWATER, KAFKA, KAFKA_JVM, KAFKA_TUNING, Contender
from bench.speed.figures import Runs, compare
from bench.speed.page_cache import renew_page_cache
from bench.speed.rig import Rig, say, set_up
from bench.speed.workloads import (
    BULK_CACHE_GB,
    FLAT_OUT,
    PACED,
    RECORD_BYTES,
    WITH_SYNCS,
    Figures,
    floor_cpu_s_per_gb,
    perf_test,
    ten_thousand,
    warm_up,
    warm_up_for_syncs,
)
from harness import REPOSITORY

ON_WARM_CLUSTERS = list(dict.fromkeys([*FLAT_OUT, *PACED, "perf-test", *WITH_SYNCS]))
PARTS = [*ON_WARM_CLUSTERS, "start", "partitions"]

# Highwater's has to hold a round of its rarest periodic work, the scrub.
KAFKA_IDLE_S, HIGHWATER_IDLE_S = 15, 630

MIXED_WARM_UP_S = 420
"""Several kinds of load give the JVM more to compile than one."""


@dataclass
class Benchmark:
    directory: Path
    parts: list[str]
    rounds: int
    top_rates: Figures
    """What the fixed rates are shares of."""
    runs: dict[str, Runs] = field(default_factory=lambda: {HIGHWATER.name: {}, KAFKA.name: {}})

    def run(self, kafka: Contender | None, highwater: Contender | None) -> None:
        """Kafka has one cluster for everything, since a new JVM would be cold again."""
        if highwater and "start" in self.parts:
            for _ in range(self.rounds):
                with set_up(highwater) as rig:
                    self._start(rig)
        with ExitStack() as cluster:
            rigs = []
            if kafka:
                rigs.append(cluster.enter_context(set_up(kafka)))
                self._start(rigs[0])
            if set(self.parts) & set(ON_WARM_CLUSTERS):
                self._take_turns(rigs, highwater)
            if kafka and "partitions" in self.parts:
                self._run_partitions(rigs[0], KAFKA_IDLE_S, kills=1)
        if highwater and "partitions" in self.parts:
            with set_up(highwater) as rig:
                rig.start()
                self._run_partitions(rig, HIGHWATER_IDLE_S, kills=self.rounds)

    def _start(self, rig: Rig) -> None:
        seconds = rig.start()
        if "start" in self.parts:
            self._record(rig.contender, {"start": seconds})

    def _take_turns(self, started: list[Rig], highwater: Contender | None) -> None:
        """Each cluster idles during the other's turns."""
        with ExitStack() as cluster:
            rigs = list(started)
            if highwater:
                rigs.append(cluster.enter_context(set_up(highwater)))
                rigs[-1].start()
            for rig in rigs:
                say(f"{rig.contender.name}: warming up")
                warm_up(rig, self.parts)
            for _ in self._rounds_of(FLAT_OUT):
                self._run_flat_out(rigs)
            for _ in self._rounds_of(PACED):
                self._run_paced(rigs)
            for rig in rigs if "perf-test" in self.parts else []:
                self._record(rig.contender, perf_test(rig))
            if set(self.parts) & set(WITH_SYNCS):
                self._run_synced(rigs)

    def _rounds_of(self, workloads: Iterable[str]) -> Iterator[None]:
        for _ in range(self.rounds if set(workloads) & set(self.parts) else 0):
            renew_page_cache(BULK_CACHE_GB)
            yield

    def _run_flat_out(self, rigs: list[Rig]) -> None:
        for name in (name for name in FLAT_OUT if name in self.parts):
            for rig in rigs:
                self._record(rig.contender, FLAT_OUT[name](rig))
                if name == "bulk" and rig.contender is HIGHWATER:
                    self._record(HIGHWATER, {"floor": floor_cpu_s_per_gb()})

    def _run_paced(self, rigs: list[Rig]) -> None:
        """The first system's medians set the pace for both."""
        for workload, top in (PACED[name] for name in PACED if name in self.parts):
            if top not in self.top_rates:
                self.top_rates[top] = median(self.runs[rigs[0].contender.name][top])
            for rig in rigs:
                self._record(rig.contender, workload(rig, self.top_rates[top]))

    def _run_synced(self, rigs: list[Rig]) -> None:
        """They come last, since with more threads a JVM throws away code that it had compiled."""
        with ExitStack() as threads:
            for rig in rigs:
                threads.enter_context(rig.threads_for_syncs())
                warm_up_for_syncs(rig)
            for _ in self._rounds_of(WITH_SYNCS):
                for name in (name for name in WITH_SYNCS if name in self.parts):
                    for rig in rigs:
                        self._record(rig.contender, WITH_SYNCS[name](rig))

    def _run_partitions(self, rig: Rig, idle_s: int, kills: int) -> None:
        for figures in ten_thousand(rig, idle_s, kills):
            self._record(rig.contender, figures)

    def _record(self, contender: Contender, figures: Figures) -> None:
        shown = (f"{name} {table.number(value)}" for name, value in figures.items())
        say(f"{contender.name}: {', '.join(shown)}")
        for name, value in figures.items():
            self.runs[contender.name].setdefault(name, []).append(value)
        results = {
            "runs": self.runs,
            "top_rates": self.top_rates,
            "kafka_settings": {**KAFKA_TUNING, **KAFKA_JVM},
        }
        (self.directory / "speed.json").write_text(json.dumps(results, indent=2) + "\n")

    def report(self) -> str:
        ours, kafka = self.runs[HIGHWATER.name], self.runs[KAFKA.name]
        if ours and kafka:
            comparisons = compare(ours, kafka)
            (self.directory / "speed.svg").write_text(chart.svg(comparisons))
            figures = table.side_by_side(comparisons)
        else:
            figures = table.alone(HIGHWATER.name, ours) if ours else table.alone(KAFKA.name, kafka)
        figures += f"\n\n{conditions.notes(ours, kafka, self.top_rates.get('bulk.rate'))}\n"
        verdicts = targets.verdicts(ours, kafka)
        (self.directory / "speed.md").write_text(figures)
        (self.directory / "targets.md").write_text(verdicts + "\n")
        return f"{figures}\n{verdicts}"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench speed", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=[KAFKA.name, HIGHWATER.name], help="measure one system")
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=PARTS,
        default=[name for name in PARTS if name != "transactions"],
        help="by default all but transactions, for which Kafka needs a warm-up of their own",
    )
    parser.add_argument(
        "--top-rate",
        type=float,
        metavar="RECORDS/S",
        help="what the fixed rates are shares of; by default Kafka's median in the bulk workload",
    )
    parser.add_argument("--warm-up", type=int, metavar="SECONDS", help="of Kafka")
    parser.add_argument("--directory", type=Path, help="for the results; by default a new one")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("it takes at least one round")
    is_paced = {"latency", "catch-up"} & set(options.workloads)
    if is_paced and not ("bulk" in options.workloads or options.top_rate):
        parser.error("the latency and catch-up workloads need the bulk workload, or --top-rate")
    if options.warm_up is None:
        options.warm_up = KAFKA.warm_up_s if len(options.workloads) == 1 else MIXED_WARM_UP_S
    return options


def main() -> None:
    options = parse_options()
    # Unwind as on Ctrl-C, so that no node outlives the run.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    prefix, parent = time.strftime("speed-%Y%m%d-%H%M-"), REPOSITORY / "target/bench"
    directory = options.directory or Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    directory.mkdir(parents=True, exist_ok=True)
    top_rates = {"bulk.rate": options.top_rate * RECORD_BYTES / 1e6} if options.top_rate else {}
    benchmark = Benchmark(directory, options.workloads, options.rounds, top_rates)
    kafka = replace(KAFKA, warm_up_s=options.warm_up)
    try:
        benchmark.run(
            None if options.only == HIGHWATER.name else kafka,
            None if options.only == KAFKA.name else HIGHWATER,
        )
    finally:  # A run that fails or is stopped still gives what it has.
        print(benchmark.report())
        say(f"the results are in {directory}")


if __name__ == "__main__":
    main()
