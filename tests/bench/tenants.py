"""Measures how well quotas keep tenants apart, and what 10,000 ACLs cost.

A quiet tenant writes and reads at a fixed rate: alone, and beside one that floods. It fails if the
flood is over 10% off its quotas, if the quiet tenant's p99 more than doubles, or if the ACLs add
3% or more to the servers' CPU time.
"""

import argparse
import signal
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from statistics import median

from bench import markdown
from bench.pairs import COLUMNS, LOADS, change, cpu_per_record, run_side_by_side
from bench.speed.contenders import HIGHWATER
from bench.speed.rig import Flags, Rig, say, scratch, set_up
from bench.speed.workloads import KIB_RECORDS
from harness.codec import Message
from harness.link import Link
from harness.processes import ProcessCluster
from harness.quotas import set_quotas

QUOTA_ERROR_MAX = 0.1
P99_TIMES_MAX = 2
ACL_COST_MAX = 0.03

QUOTA = 4_000_000
"""Bytes per second on each broker, in each direction."""
QUOTAS = ("producer_byte_rate", "consumer_byte_rate")

SETTLE_S = 2
"""The flood uses up its burst in this time."""
QUIET: Flags = {**KIB_RECORDS, "client-id": "quiet", "rate": 2000, "duration": "5s"}
FLOOD: Flags = {
    **KIB_RECORDS,
    "producers": 4,
    "linger": "10ms",
    "settle": f"{SETTLE_S}s",
    "duration": "6s",
}
ALONE, HELD, FREE = "Alone", "Beside a flood with quotas", "Beside a flood without"
LATENCIES = ("produce", "end_to_end")

ACL_COUNT = 10_000
_TOPIC, _LITERAL, _PREFIXED, _ALL, _DENY, _ALLOW = 2, 3, 4, 2, 2, 3


def trial(rig: Rig, flooder: str | None) -> dict[str, float]:
    """The quiet tenant's p99s, and the flood's rates for each broker."""
    with rig.topic("quiet", QUIET) as quiet, ThreadPoolExecutor(1) as pool:
        if flooder is None:
            seen, rates = rig.load("stream", quiet), {}
        else:
            with rig.topic("flood", FLOOD) as flood:
                flooding = pool.submit(rig.load, "flood", {**flood, "client-id": flooder})
                time.sleep(SETTLE_S)
                seen, rates = rig.load("stream", quiet), flooding.result()
    rig.cluster.assert_no_crash()
    figures = {name: rate / len(rig.cluster.brokers) for name, rate in rates.items()}
    return figures | {name: seen[name]["p99_ms"] for name in LATENCIES}


def isolation(rounds: int) -> bool:
    trials: dict[str, list[dict[str, float]]] = defaultdict(list)
    # A burst of one second, which even a slow machine uses up before the flood is measured.
    with set_up(replace(HIGHWATER, settings={"quota.window.num": 2})) as rig:
        rig.start()
        set_quotas(rig.cluster, {"client-id": "held"}, **dict.fromkeys(QUOTAS, QUOTA))
        for name, flooder in [*[(ALONE, None), (HELD, "held")] * rounds, (FREE, "free")]:
            trials[name].append(trial(rig, flooder))
            say(f"{name}: {trials[name][-1]}")

    def figure(name: str, key: str) -> float:
        return median(each.get(key, 0) for each in trials[name])

    header = ["Quiet tenant", "Produce p99, ms", "End-to-end p99, ms"]
    rows = [[*header, "Flood's writes, of its quota", "Flood's reads, of its quota"]]
    for name in trials:
        shares = [f"{figure(name, it) / QUOTA:.0%}" if name != ALONE else "" for it in QUOTAS]
        rows.append([name, *(f"{figure(name, it):.1f}" for it in LATENCIES), *shares])
    error = max(abs(figure(HELD, it) / QUOTA - 1) for it in QUOTAS)
    times = max(figure(HELD, it) / figure(ALONE, it) for it in LATENCIES)
    print(markdown.table(rows))
    print(f"\nThe flood is within {error:.1%} of its quotas; the aim is {QUOTA_ERROR_MAX:.0%}.")
    print(f"The quiet tenant's p99 is {times:.2f} times its own; the aim is {P99_TIMES_MAX}.\n")
    return error <= QUOTA_ERROR_MAX and times <= P99_TIMES_MAX


def acl(number: int) -> Message:
    """The first lets the load in. A tenth are other users' on its topic, and the rest on others."""
    name, pattern = f"team{number}.", (_LITERAL, _PREFIXED)[number // 10 % 2]
    if number % 10 == 0:
        name = "load" if pattern == _LITERAL else "load"[: 1 + number // 20 % 4]
    return {
        "resource_type": _TOPIC,
        "resource_name": name,
        "resource_pattern_type": pattern,
        "principal": f"User:user{number}" if number else "User:ANONYMOUS",
        "host": "*",
        "operation": _ALL,
        "permission_type": _DENY if number % 7 == 6 else _ALLOW,
    }


def acl_cost(pairs: int) -> bool:
    # The load is ANONYMOUS, as the nodes are, so that is a super user only on the controller.
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    own = {101: {"super.users": "User:ANONYMOUS"}}
    rows, costs = [[f"Server CPU per record with {ACL_COUNT:,} ACLs", *COLUMNS]], []
    with set_up(HIGHWATER) as base, scratch() as directory:
        nodes = ProcessCluster(
            HIGHWATER.system, directory, controllers=1, settings=settings, own_settings=own
        )
        with closing(nodes), closing(Link(nodes.nodes[1].address, "bench")) as link:
            guarded = Rig(HIGHWATER, directory, nodes)
            base.start()
            guarded.start()
            for first in range(0, ACL_COUNT, 1000):
                creations = [acl(number) for number in range(first, first + 1000)]
                results = link.ask("CreateAcls", 3, creations=creations)["results"]
                assert {result["error_code"] for result in results} == {0}, results[0]
            # These have the most requests and partitions for their bytes.
            for name in ("Small", "Fan-in"):
                say(name)
                seen = run_side_by_side(base, guarded, {**LOADS[name], "duration": "1s"}, pairs)
                rows.append([name, *change(seen, cpu_per_record)])
                costs.append(median(cpu_per_record(b) / cpu_per_record(a) - 1 for a, b in seen))
    print(markdown.table(rows))
    print(f"\nThe ACLs cost {max(costs):.1%}; the aim is under {ACL_COST_MAX:.0%}.")
    return max(costs) < ACL_COST_MAX


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench tenants", description=__doc__)
    parser.add_argument("--only", choices=["quotas", "acls"])
    parser.add_argument("--rounds", type=int, default=3, help="of the quiet tenant's trials")
    parser.add_argument("--pairs", type=int, default=20, help="of runs with and without ACLs")
    options = parser.parse_args()
    if options.rounds < 1 or options.pairs < 2:
        parser.error("it takes at least one round and two pairs")

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    is_isolated = options.only == "acls" or isolation(options.rounds)
    is_cheap = options.only == "quotas" or acl_cost(options.pairs)
    sys.exit(not (is_isolated and is_cheap))


if __name__ == "__main__":
    main()
