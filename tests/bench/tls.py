"""Measures the bulk load with TLS on every listener, beside Apache Kafka with the same TLS and
beside Highwater in plaintext.

The nodes have RSA keys. Every connection has a certificate at both ends, and AES-128-GCM. It fails
if Highwater has less than twice Kafka's throughput, or takes over 1.5 times its plaintext CPU.
"""

import argparse
import signal
import sys
from contextlib import ExitStack
from dataclasses import replace
from statistics import median

from bench import markdown
from bench.speed import table
from bench.speed.contenders import HIGHWATER, KAFKA
from bench.speed.page_cache import renew_page_cache
from bench.speed.rig import Rig, say, set_up
from bench.speed.workloads import BULK, BULK_CACHE_GB, BULK_RECORDS, RECORD_BYTES, warm_up

THROUGHPUT_TIMES_MIN = 2
CPU_TIMES_MAX = 1.5

# Kafka's nodes would choose AES-256, which is slower.
_SUITE = {"ssl.cipher.suites": "TLS_AES_128_GCM_SHA256"}
OURS, PLAINTEXT, THEIRS = "Highwater, TLS", "Highwater, plaintext", "Kafka, TLS"
CONTENDERS = {
    OURS: replace(HIGHWATER, settings=_SUITE, has_tls=True),
    PLAINTEXT: HIGHWATER,
    THEIRS: replace(KAFKA, settings={**KAFKA.settings, **_SUITE}, has_tls=True),
}


def bulk(rig: Rig, records: int) -> tuple[float, float]:
    """MB/s, and the servers' CPU seconds per GB."""
    with rig.topic("bulk", BULK) as topic:
        cache_gb = round(BULK_CACHE_GB * records / BULK_RECORDS)
        streamed = rig.stream({**topic, "records": records}, cache_gb)
    megabytes = streamed.records * RECORD_BYTES / 1e6
    return megabytes / streamed.seconds, streamed.server_cpu_s / megabytes * 1000


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench tls", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--records", type=int, default=BULK_RECORDS, help="of 1 KiB, in each run")
    parser.add_argument("--without-kafka", action="store_true")
    parser.add_argument("--cold", action="store_true", help="skip the warm-up")
    options = parser.parse_args()
    if min(options.rounds, options.records) < 1:
        parser.error("it takes at least one round and one record")

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    names = [name for name in CONTENDERS if not (options.without_kafka and name == THEIRS)]
    rates: dict[str, list[float]] = {name: [] for name in names}
    costs: dict[str, list[float]] = {name: [] for name in names}
    with ExitStack() as clusters:
        rigs = {name: clusters.enter_context(set_up(CONTENDERS[name])) for name in names}
        for name, rig in rigs.items():
            rig.start()
            if not options.cold:
                say(f"{name}: warming up")
                warm_up(rig, ["bulk"])
        for _ in range(options.rounds):
            renew_page_cache(BULK_CACHE_GB)
            for name, rig in rigs.items():
                rate, cost = bulk(rig, options.records)
                say(f"{name}: {rate:.0f} MB/s, {cost:.2f} s/GB")
                rates[name].append(rate)
                costs[name].append(cost)

    rows = [[name, table.spread(rates[name]), table.spread(costs[name])] for name in names]
    print(markdown.table([["Bulk", "MB/s", "Server CPU, s/GB"], *rows]))
    cpu_times = median(costs[OURS]) / median(costs[PLAINTEXT])
    print(f"\nTLS takes {cpu_times:.2f} times the CPU of plaintext; the aim is {CPU_TIMES_MAX}.")
    is_met = cpu_times <= CPU_TIMES_MAX
    if THEIRS in rates:
        times = median(rates[OURS]) / median(rates[THEIRS])
        print(f"It has {times:.2f} times Kafka's throughput; the aim is {THROUGHPUT_TIMES_MIN}.")
        is_met &= times >= THROUGHPUT_TIMES_MIN
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
