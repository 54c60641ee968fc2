"""The workloads. Each returns its figures, by the names that `figures` gives them."""

import itertools
import os
import re
import time
from collections.abc import Callable, Iterator
from functools import partial

from bench.speed.page_cache import prepare_page_cache
from bench.speed.rig import Flags, Rig, Streamed, run_load, scratch
from harness.tools import StockTools

Figures = dict[str, float]

RECORD_BYTES = 1024
BULK_RECORDS = 1_000_000
"""With more, the one disk that the brokers share would set the pace."""
BULK_CACHE_GB = 4
BACKLOG_RECORDS = 500_000
PERF_TEST_RECORDS = 500_000

KIB_RECORDS: Flags = {"partitions": 12, "value-bytes": RECORD_BYTES, "batch-bytes": 128 * 1024}
BULK: Flags = {**KIB_RECORDS, "linger": "10ms"}
SMALL: Flags = {"partitions": 100, "value-bytes": 100, "keyed": "true", "linger": "1ms"}
FAN_IN: Flags = {"partitions": 12, "value-bytes": 100, "producers": 200}
TRANSACTIONS: Flags = {"partitions": 12, "value-bytes": 100, "producers": 16, "spread": 3}
SYNCED: Flags = {"config": "flush.messages=1"}

PARTITIONS_PER_TOPIC = 500
SETTLE_S = 5
IDLE_S = 5

_TOPIC_NUMBERS = itertools.count()


def warm_up(rig: Rig, workloads: list[str]) -> None:
    """Goes over the paths that are measured later: once, or for as long as a JVM needs."""
    loads = [_briefly(rig, TRANSACTIONS, 10, "transact")] if "transactions" in workloads else []
    if workloads != ["transactions"]:
        # The JVM compiles what is called often, so most of the time goes to small requests.
        loads += [
            _briefly(rig, FAN_IN, 10),
            _briefly(rig, SMALL, 3),
            _briefly(rig, {**KIB_RECORDS, "rate": 20_000}, 4),
            _briefly(rig, {**BULK, "records": BULK_RECORDS // 2}, 4),
        ]
    if "catch-up" in workloads:
        loads.append(partial(catch_up, rig, top_mb_per_s=100))
    _repeat(loads, rig.contender.warm_up_s)


def warm_up_for_syncs(rig: Rig) -> None:
    loads = [_briefly(rig, {**FAN_IN, **SYNCED}, 10), _briefly(rig, {**BULK, **SYNCED}, 3)]
    _repeat(loads, rig.contender.warm_up_s // 3)


def _briefly(rig: Rig, flags: Flags, seconds: int, command: str = "stream") -> Callable[[], object]:
    timed = {**flags, "duration": f"{seconds if rig.contender.warm_up_s else 1}s"}
    return lambda: _run(rig, f"warm-up-{next(_TOPIC_NUMBERS)}", timed, command)


def _repeat(loads: list[Callable[[], object]], seconds: int) -> None:
    """Runs each at least once."""
    deadline = time.monotonic() + seconds
    for number, load in enumerate(itertools.cycle(loads)):
        if number >= len(loads) and time.monotonic() > deadline:
            return
        load()


def _run(rig: Rig, name: str, flags: Flags, command: str = "stream") -> Streamed:
    with rig.topic(name, flags) as topic:
        return rig.stream(topic, BULK_CACHE_GB, command)


def _shares(name: str, streamed: Streamed) -> Figures:
    """In percent: the client's of all the CPU time, and the compilers' of the servers'."""
    total_s = streamed.client_cpu_s + streamed.server_cpu_s
    return {
        f"{name}.client": streamed.client_cpu_s / total_s * 100,
        f"{name}.compiler": streamed.compiler_cpu_s / streamed.server_cpu_s * 100,
    }


def _by_record(name: str, streamed: Streamed) -> Figures:
    return {
        f"{name}.rate": streamed.records / streamed.seconds,
        f"{name}.cpu": streamed.server_cpu_s / streamed.records * 1e6,
        **_shares(name, streamed),
    }


def _by_megabyte(name: str, streamed: Streamed) -> Figures:
    megabytes = streamed.records * RECORD_BYTES / 1e6
    return {
        f"{name}.rate": megabytes / streamed.seconds,
        f"{name}.cpu": streamed.server_cpu_s / megabytes * 1000,
        **_shares(name, streamed),
    }


def _percentiles(name: str, seen: Figures) -> Figures:
    return {f"{name}.{percentile}": seen[f"{percentile}_ms"] for percentile in ("p50", "p99")}


def bulk(rig: Rig) -> Figures:
    streamed = _run(rig, "bulk", {**BULK, "records": BULK_RECORDS})
    return {**_by_megabyte("bulk", streamed), "bulk.memory": streamed.peak_resident_mb}


def shared_bulk(rig: Rig) -> Figures:
    """Kafka works on one request of a connection at a time, so it may gain from more of them."""
    flags = {**BULK, "records": BULK_RECORDS // 2, "clients": 4}
    return _by_megabyte("shared-bulk", _run(rig, "shared-bulk", flags))


def small(rig: Rig) -> Figures:
    return _by_record("small", _run(rig, "small", {**SMALL, "duration": "3s"}))


def fan_in(rig: Rig) -> Figures:
    return _by_record("fan-in", _run(rig, "fan-in", {**FAN_IN, "duration": "4s"}))


def synced(rig: Rig) -> Figures:
    return _by_record("synced", _run(rig, "synced", {**FAN_IN, **SYNCED, "duration": "3s"}))


def synced_bulk(rig: Rig) -> Figures:
    flags = {**BULK, **SYNCED, "duration": "3s"}
    return _by_megabyte("synced-bulk", _run(rig, "synced-bulk", flags))


def transactions(rig: Rig) -> Figures:
    flags = {**TRANSACTIONS, "duration": "10s"}
    return _by_record("transactions", _run(rig, "transactions", flags, "transact"))


def _share_of_bulk(top_mb_per_s: float, fraction: float) -> Flags:
    return {**KIB_RECORDS, "rate": int(top_mb_per_s * fraction * 1e6 / RECORD_BYTES)}


def latency(rig: Rig, top_mb_per_s: float) -> Figures:
    streamed = _run(rig, "latency", {**_share_of_bulk(top_mb_per_s, 0.5), "duration": "5s"})
    return {
        **_percentiles("latency.produce", streamed.client["produce"]),
        **_percentiles("latency.end_to_end", streamed.client["end_to_end"]),
        "latency.late": streamed.client["late"]["p99_ms"],
        **_shares("latency", streamed),
    }


def catch_up(rig: Rig, top_mb_per_s: float) -> Figures:
    backlog: Flags = {"backlog": "backlog", "backlog-records": BACKLOG_RECORDS, "duration": "4s"}
    with rig.topic("backlog", BULK) as topic:
        rig.stream({**topic, "records": BACKLOG_RECORDS}, BULK_CACHE_GB)
        streamed = _run(rig, "live", {**_share_of_bulk(top_mb_per_s, 0.25), **backlog})
    return {
        "catch-up.rate": BACKLOG_RECORDS * RECORD_BYTES / 1e6 / streamed.client["backlog_s"],
        "catch-up.p99": streamed.client["produce"]["p99_ms"],
        "catch-up.late": streamed.client["late"]["p99_ms"],
        **_shares("catch-up", streamed),
    }


def paced_transactions(rig: Rig, top_per_s: float) -> Figures:
    flags = {**TRANSACTIONS, "duration": "10s", "rate": max(int(top_per_s / 2), 1)}
    visible = _run(rig, "paced-transactions", flags, "transact").client["end_to_end"]
    return _percentiles("transactions", visible)


def perf_test(rig: Rig) -> Figures:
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


def many_partitions(
    rig: Rig, count: int, settle_s: int = SETTLE_S, idle_s: int = IDLE_S
) -> tuple[Flags, Figures]:
    """Creates that many, and leaves them in place."""
    names = ",".join(f"many{number}" for number in range(count // PARTITIONS_PER_TOPIC))
    topics: Flags = {"topics": names, "partitions": PARTITIONS_PER_TOPIC, "retry": "250ms"}
    os.sync()
    create_s = rig.time("create", topics)
    rig.load("await-isr", topics)
    os.sync()
    time.sleep(settle_s)
    return topics, {"many.create": create_s, "many.idle": rig.cores_used(idle_s) * 100}


def kill_and_restart(rig: Rig, topics: Flags, broker: int = 1) -> Figures:
    started = time.monotonic()
    rig.cluster.kill(broker)
    rig.load("touch", topics)
    failed_over = time.monotonic()
    rig.cluster.launch(broker)
    rig.load("await-isr", topics)
    return {"many.fail-over": failed_over - started, "many.restart": time.monotonic() - failed_over}


def ten_thousand(rig: Rig, idle_s: int, kills: int) -> Iterator[Figures]:
    # The last checkpoint has been written after 15 s.
    topics, figures = many_partitions(rig, 10_000, 15, idle_s)
    yield figures
    for broker in itertools.islice(itertools.cycle(rig.cluster.brokers), kills):
        yield kill_and_restart(rig, topics, broker)
        time.sleep(SETTLE_S)


def floor_cpu_s_per_gb() -> float:
    prepare_page_cache(BULK_CACHE_GB)
    with scratch() as directory:
        flags = {**KIB_RECORDS, "records": BULK_RECORDS, "directory": directory}
        return float(run_load("floor", flags)["cpu_s"]) / (BULK_RECORDS * RECORD_BYTES / 1e9)


FLAT_OUT: dict[str, Callable[[Rig], Figures]] = {
    "bulk": bulk,
    "shared-bulk": shared_bulk,
    "small": small,
    "fan-in": fan_in,
    "transactions": transactions,
}

WITH_SYNCS: dict[str, Callable[[Rig], Figures]] = {"synced": synced, "synced-bulk": synced_bulk}

PACED: dict[str, tuple[Callable[[Rig, float], Figures], str]] = {
    "latency": (latency, "bulk.rate"),
    "catch-up": (catch_up, "bulk.rate"),
    "transactions": (paced_transactions, "transactions.rate"),
}
"""Each with the figure of Kafka's that its rate is a share of."""
