"""Measures what metrics cost: Highwater with HTTP off, beside Highwater with it on and every node
scraped once a second.

The runs are short and paired, and swap order, since the machine drifts by more than the cost.
"""

import argparse
import signal
from dataclasses import replace
from statistics import mean, median, stdev

from bench import markdown
from bench.speed.contenders import HIGHWATER
from bench.speed.rig import Flags, Rig, say, set_up
from bench.speed.workloads import BULK, FAN_IN, SMALL

LOADS: dict[str, Flags] = {
    "Bulk": {**BULK, "records": 250_000},
    "Small": {**SMALL, "duration": "1500ms"},
    "Fan-in": {**FAN_IN, "duration": "1500ms"},
}


def cpu_per_record(rig: Rig, flags: Flags) -> float:
    with rig.topic("load", flags) as topic:
        streamed = rig.stream(topic)
    return streamed.server_cpu_s / streamed.records


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench overhead", description=__doc__)
    parser.add_argument("--pairs", type=int, default=20)
    pairs = parser.parse_args().pairs

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    rows = [["Server CPU per record, on against off", "Median", "Mean", "Standard error"]]
    with set_up(HIGHWATER) as off, set_up(replace(HIGHWATER, is_watched=True)) as on:
        off.start()
        on.start()
        for name, flags in LOADS.items():
            say(name)
            costs = []
            for pair in range(pairs):
                seen = {rig: cpu_per_record(rig, flags) for rig in [on, off][:: (-1) ** pair]}
                costs.append(seen[on] / seen[off] - 1)
            error = stdev(costs) / pairs**0.5
            rows.append([name, f"{median(costs):+.1%}", f"{mean(costs):+.1%}", f"{error:.1%}"])
    print(markdown.table(rows))


if __name__ == "__main__":
    main()
