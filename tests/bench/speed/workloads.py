"""The workloads. Each returns its figures, by the names that `figures` gives them."""

import itertools
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from bench.speed.page_cache import prepare_page_cache
from bench.speed.rig import Flags, Rig, Streamed, run_load, scratch
from harness.tools import StockTools

Figures = dict[str, float]

RECORD_BYTES = 1024
BULK_RECORDS = 1_000_000
"""With more, the one disk that the brokers share would set the pace."""
BULK_CACHE_GB = 3
PERF_TEST_RECORDS = 500_000
DURATION = "5s"
TRANSACTIONS_DURATION = "10s"
"""Long enough for a p99 at a few hundred a second."""

KIB_RECORDS: Flags = {"partitions": 12, "value-bytes": RECORD_BYTES, "batch-bytes": 128 * 1024}
BULK: Flags = {**KIB_RECORDS, "linger": "10ms"}
SMALL: Flags = {"partitions": 100, "value-bytes": 100, "keyed": "true", "linger": "1ms"}
FAN_IN: Flags = {"partitions": 12, "value-bytes": 100, "producers": 200}
TRANSACTIONS: Flags = {"partitions": 12, "value-bytes": 100, "producers": 16, "spread": 3}
SYNCED: Flags = {"config": "flush.messages=1"}

WARM_COMPILER_SHARE = 0.05
_TOPIC_NUMBERS = itertools.count()

PARTITIONS_PER_TOPIC = 500
SETTLE_S = 5
IDLE_S = 5


@dataclass
class Pace:
    """Kafka's top rates, from its first runs. Fixed rates are shares of them."""

    top_records_per_s: float | None = None
    top_transactions_per_s: float | None = None

    def share(self, fraction: float) -> Flags:
        assert self.top_records_per_s, "a fixed rate needs the bulk workload, or --top-rate"
        return {**KIB_RECORDS, "rate": int(self.top_records_per_s * fraction)}


def warm_up(rig: Rig, workloads: list[str]) -> float:
    """Runs the paths that are measured later, until compiling takes little of the servers' time.

    Returns the share that it took in the last round.
    """
    loads = [("transact", TRANSACTIONS)] if "transactions" in workloads else []
    if workloads != ["transactions"]:
        streams = (SMALL, FAN_IN, {**BULK, "records": BULK_RECORDS // 2})
        loads += [("stream", flags) for flags in streams]
    duration = "8s" if rig.contender.warm_up_s_max else "1s"
    deadline = time.monotonic() + rig.contender.warm_up_s_max
    while True:
        compiling_s, total_s = rig.compiler_cpu_s(), rig.cpu_s()
        for command, flags in loads:
            with rig.topic(f"warm-up-{next(_TOPIC_NUMBERS)}", flags) as topic:
                rig.stream({**topic, "duration": duration}, command=command)
        share = (rig.compiler_cpu_s() - compiling_s) / (rig.cpu_s() - total_s)
        if share < WARM_COMPILER_SHARE or time.monotonic() > deadline:
            return share


def _costs(name: str, streamed: Streamed, units: float, cost_scale: float) -> Figures:
    return {
        f"{name}.rate": units / streamed.seconds,
        f"{name}.cpu": streamed.server_cpu_s / units * cost_scale,
        f"{name}.client_bound": units / streamed.client_cpu_s * len(os.sched_getaffinity(0)),
    }


def _by_megabyte(name: str, streamed: Streamed) -> Figures:
    return _costs(name, streamed, streamed.records * RECORD_BYTES / 1e6, 1000)


def _by_record(name: str, flags: Flags) -> Callable[[Rig, Pace], Figures]:
    def measure(rig: Rig, _: Pace) -> Figures:
        with rig.topic(name, flags) as topic:
            streamed = rig.stream({**topic, "duration": DURATION}, cache_gb=1)
        return _costs(name, streamed, streamed.records, 1e6)

    return measure


def bulk(rig: Rig, pace: Pace) -> Figures:
    """What it writes is then the backlog to catch up with."""
    with rig.topic("bulk", BULK) as topic:
        streamed = rig.stream({**topic, "records": BULK_RECORDS}, BULK_CACHE_GB)
        pace.top_records_per_s = pace.top_records_per_s or streamed.records / streamed.seconds
        with rig.topic("live", pace.share(0.25)) as live:
            backlog: Flags = {"backlog": "bulk", "backlog-records": BULK_RECORDS}
            reading = rig.stream({**live, **backlog}, cache_gb=1)
    return {
        **_by_megabyte("bulk", streamed),
        "bulk.memory": streamed.peak_resident_mb,
        "catch-up.rate": BULK_RECORDS * RECORD_BYTES / 1e6 / reading.client["backlog_s"],
        "catch-up.p99": reading.client["produce"]["p99_ms"],
    }


def latency(rig: Rig, pace: Pace) -> Figures:
    with rig.topic("latency", pace.share(0.5)) as topic:
        client = rig.stream({**topic, "duration": DURATION}, cache_gb=2).client
    return {
        f"latency.{path}.{percentile}": client[path][f"{percentile}_ms"]
        for path in ("produce", "end_to_end")
        for percentile in ("p50", "p99")
    }


def transactions(rig: Rig, pace: Pace) -> Figures:
    """As many as possible, and then half as many a second as Kafka managed in its first run."""
    flags = {**TRANSACTIONS, "duration": TRANSACTIONS_DURATION}
    with rig.topic("transactions", flags) as topic:
        flat_out = rig.stream(topic, command="transact")
    pace.top_transactions_per_s = pace.top_transactions_per_s or flat_out.records / flat_out.seconds
    rate = max(int(pace.top_transactions_per_s / 2), 1)
    with rig.topic("paced-transactions", {**flags, "rate": rate}) as topic:
        visible = rig.stream(topic, command="transact").client["end_to_end"]
    return {
        **_costs("transactions", flat_out, flat_out.records, 1e6),
        "transactions.p50": visible["p50_ms"],
        "transactions.p99": visible["p99_ms"],
    }


def synced_bulk(rig: Rig, _: Pace) -> Figures:
    with rig.topic("synced-bulk", {**BULK, **SYNCED}) as topic:
        streamed = rig.stream({**topic, "records": BULK_RECORDS // 3}, cache_gb=1)
    return _by_megabyte("synced-bulk", streamed)


def perf_test(rig: Rig, _: Pace) -> Figures:
    """The bulk load from Kafka's own client, as a cross-check. It has no consumer."""
    tools = StockTools(rig.cluster, rig.directory)
    with rig.topic("perf-test", BULK):
        prepare_page_cache(2)
        output = tools.run(
            "producer-perf-test",
            *("--topic", "perf-test", "--throughput", "-1"),
            *("--num-records", str(PERF_TEST_RECORDS), "--record-size", str(RECORD_BYTES)),
            *("--command-property", "acks=all", "linger.ms=10", f"batch.size={128 * 1024}"),
            timeout_s=600,
        )
    summary = re.search(rf"{PERF_TEST_RECORDS} records sent, ([\d.]+) records/sec.*50th", output)
    assert summary, output
    return {"perf-test.rate": float(summary[1]) * RECORD_BYTES / 1e6}


def many_partitions(rig: Rig, count: int) -> tuple[Flags, Figures]:
    """Creates that many, and leaves them in place."""
    names = ",".join(f"many{number}" for number in range(count // PARTITIONS_PER_TOPIC))
    topics: Flags = {"topics": names, "partitions": PARTITIONS_PER_TOPIC, "retry": "250ms"}
    os.sync()
    create_s = rig.time("create", topics)
    rig.load("await-isr", topics)
    os.sync()
    time.sleep(SETTLE_S)
    return topics, {"many.create": create_s, "many.idle": rig.cores_used(IDLE_S) * 100}


def kill_and_restart(rig: Rig, topics: Flags) -> Figures:
    started = time.monotonic()
    rig.cluster.kill(1)
    rig.load("touch", topics)
    failed_over = time.monotonic()
    rig.cluster.launch(1)
    rig.load("await-isr", topics)
    return {"many.fail-over": failed_over - started, "many.restart": time.monotonic() - failed_over}


def ten_thousand(rig: Rig) -> Figures:
    topics, figures = many_partitions(rig, 10_000)
    return {**figures, **kill_and_restart(rig, topics)}


def floor_cpu_s_per_gb() -> float:
    prepare_page_cache(BULK_CACHE_GB)
    with scratch() as directory:
        flags = {**KIB_RECORDS, "records": BULK_RECORDS, "directory": directory}
        return float(run_load("floor", flags)["cpu_s"]) / (BULK_RECORDS * RECORD_BYTES / 1e9)


WORKLOADS: dict[str, Callable[[Rig, Pace], Figures]] = {
    "bulk": bulk,
    "small": _by_record("small", SMALL),
    "fan-in": _by_record("fan-in", FAN_IN),
    "latency": latency,
    "synced": _by_record("synced", {**FAN_IN, **SYNCED}),
    "synced-bulk": synced_bulk,
    "perf-test": perf_test,
    "transactions": transactions,
}
"""Those that run on a warm cluster, in this order."""
