"""The failover benchmark's tries on docker-compose.yml, which run beside a private engine."""

import json
import signal
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from bench.events import EVENTS, Stage
from bench.stream import Clients
from bench.trial import Terms, attempts
from harness.compose import ComposeCluster


def main(directory: Path, name: str, tries: int, cap_s: float) -> None:
    """Prints each try as a line of JSON."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        closing(ComposeCluster(directory)) as cluster,
        closing(Clients(directory, None)) as clients,
    ):
        cluster.start_all()
        terms = Terms("highwater", cap_s)
        for done in attempts(Stage(cluster, clients), EVENTS[name], terms, tries):
            print(json.dumps(asdict(done)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), float(sys.argv[4]))
