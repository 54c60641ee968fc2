"""Measures kafka-producer-perf-test on each system in turn.

Each gets three brokers and one controller, and a topic with six partitions, three replicas and
min.insync.replicas=2. Writes are idempotent, with acks=all. Apache Kafka has its shipped heap.
"""

import argparse
import re
import signal
import sys
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from harness.processes import ProcessCluster
from harness.systems import Highwater, Kafka, System
from harness.tools import StockTools

RUN_TIMEOUT_S = 900

_SUMMARY = re.compile(r"([\d.]+) records/sec \(([\d.]+) MB/sec\).* (\d+) ms 50th.* (\d+) ms 99th")


@dataclass(frozen=True)
class Load:
    records: int
    record_bytes: int
    batch_bytes: int


@dataclass(frozen=True)
class Result:
    records_per_s: float
    megabytes_per_s: float
    p50_ms: float
    p99_ms: float


def produce(tools: StockTools, topic: str, load: Load) -> Result:
    tools.create_topic(topic, partitions=6)
    output = tools.run(
        "producer-perf-test",
        *("--topic", topic, "--throughput", "-1"),
        *("--num-records", str(load.records), "--record-size", str(load.record_bytes)),
        *("--command-property", "acks=all", f"batch.size={load.batch_bytes}"),
        timeout_s=RUN_TIMEOUT_S,
    )
    stored = sum(tools.end_offsets(topic))
    assert stored == load.records, f"only {stored} records were stored:\n{output}"
    summary = _SUMMARY.search(output)
    assert summary, output
    return Result(*map(float, summary.groups()))


def measure(system: System, load: Load) -> Result:
    with (
        tempfile.TemporaryDirectory(prefix="highwater-throughput-") as directory,
        closing(ProcessCluster(system, Path(directory), controllers=1)) as cluster,
    ):
        cluster.start_all()
        tools = StockTools(cluster, Path(directory))
        print(f"{system.name}: warming up", file=sys.stderr)
        produce(tools, "warm-up", load)
        print(f"{system.name}: measuring", file=sys.stderr)
        return produce(tools, "measured", load)


def main() -> None:
    systems: dict[str, System] = {"highwater": Highwater(), "kafka": Kafka(variables={})}
    parser = argparse.ArgumentParser(prog="scripts/bench throughput", description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--record-bytes", type=int, default=1024)
    parser.add_argument("--batch-bytes", type=int, default=128 * 1024)
    parser.add_argument("--only", choices=systems, help="measure one system")
    options = parser.parse_args()
    load = Load(options.records, options.record_bytes, options.batch_bytes)

    # Unwind as on Ctrl-C, so that no node outlives the run.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    names = [options.only] if options.only else list(systems)
    results = [measure(systems[name], load) for name in names]

    rows = {
        "": names,
        "MB/s": [f"{result.megabytes_per_s:.1f}" for result in results],
        "records/s": [f"{result.records_per_s:,.0f}" for result in results],
        "p50 ms": [f"{result.p50_ms:.0f}" for result in results],
        "p99 ms": [f"{result.p99_ms:.0f}" for result in results],
    }
    for label, cells in rows.items():
        print(f"{label:<10}" + "".join(f"{cell:>12}" for cell in cells))


if __name__ == "__main__":
    main()
