"""The failover benchmark's tries on docker-compose.yml, which run beside a private engine."""

import json
import signal
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from bench.events import EVENTS, Stage
from bench.trial import attempt
from harness.compose import ComposeCluster


def main(directory: Path, name: str, tries: int, cap_s: float) -> None:
    """Prints each try as a line of JSON."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with closing(ComposeCluster(directory)) as cluster:
        cluster.start_all()
        stage, event = Stage(cluster), EVENTS[name]
        for number in range(tries):
            done = attempt(stage, event, number, system="highwater", cap_s=cap_s, needs_quiet=True)
            print(json.dumps(asdict(done)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), float(sys.argv[4]))
