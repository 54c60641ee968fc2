"""Measures the longest gap between acknowledged acks=all writes after each kind of fault.

Every try has a new partition with three replicas and min.insync.replicas=2, and a new idempotent
librdkafka producer that writes every 10 ms, with the same settings for all systems. Nodes and
client each have a network namespace. Highwater has three controllers and Kafka one, which only
helps it; on combined nodes both have three. Tries share a cluster and rotate the victim, which is
repaired, or started again, once the writes have resumed.

Highwater runs first, alone. Kafka's tries are mostly idle waits, so three of its clusters run at a
time. They take turns to start a JVM and to time the first five seconds of a fault. Only the waits
for Kafka's default timeouts, nine seconds or more, overlap another cluster's turn.

Needs root. The container's row also needs dockerd, and a static binary in HIGHWATER_STATIC_BIN.
"""

import argparse
import json
import logging
import os
import shutil
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import mkdtemp

from bench import report
from bench.events import EVENTS, Event, Shape, Stage
from bench.stream import CLIENT_HOST, CLIENT_SETTINGS
from bench.trial import Try, attempt, cancelled, processor
from harness import REPOSITORY
from harness.child import run
from harness.cluster import Settings
from harness.disks import Disk
from harness.network import Network, isolate_or_skip
from harness.processes import ProcessCluster
from harness.systems import Highwater, Kafka, System

BROKERS = (1, 2, 3)
CONTROLLERS = (101, 102, 103)
NO_DOCKER_ENGINE = 77

TUNED: Settings = {
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 2250,
    "replica.lag.time.max.ms": 1000,
    "replica.fetch.wait.max.ms": 250,
    "replica.fetch.backoff.ms": 100,
    "controller.quorum.fetch.timeout.ms": 1000,
    "controller.quorum.request.timeout.ms": 1000,
    "controller.quorum.election.timeout.ms": 500,
    "controller.quorum.election.backoff.max.ms": 500,
}


@dataclass(frozen=True)
class Contender:
    name: str
    system: System
    cap_s: float
    """Longer than any of its timeouts; Kafka's default for a lagging follower is up to 45 s."""
    settings: Settings = field(default_factory=dict)


HIGHWATER = Contender("highwater", Highwater(), 15)
KAFKA = Contender("kafka", Kafka(), 50)
KAFKA_TUNED = Contender("kafka-tuned", Kafka(), 15, TUNED)

Lane = tuple[Contender, list[Shape]]
"""Clusters that run one after another."""

# The lanes of a phase run at the same time, and are about equally long.
PHASES: list[list[Lane]] = [
    [(HIGHWATER, ["separate", "combined", "disks", "compose"])],
    [
        (KAFKA, ["separate"]),
        (KAFKA, ["disks", "combined"]),
        (KAFKA_TUNED, ["separate", "combined", "disks"]),
    ],
]


@contextmanager
def set_stage(contender: Contender, shape: Shape, directory: Path) -> Iterator[Stage]:
    directory.mkdir()
    with ExitStack() as stack:
        network = Network([*BROKERS, *CONTROLLERS, CLIENT_HOST])
        disks = {
            broker: stack.enter_context(closing(Disk(directory / f"disk{broker}")))
            for broker in (BROKERS if shape == "disks" else ())
        }
        cluster = ProcessCluster(
            contender.system,
            directory,
            settings=contender.settings,
            combined=shape == "combined",
            network=network,
            disks={broker: disk.path for broker, disk in disks.items()},
        )
        stack.callback(cluster.close)
        with processor:
            cluster.start_all()
        yield Stage(cluster, network, disks)
        cluster.assert_no_crash()


class Benchmark:
    def __init__(self, directory: Path, events: list[Event], tries: int) -> None:
        self.results: list[Try] = []
        self.failures: list[str] = []
        self._directory = directory
        self._events = events
        self._tries = tries
        self._started = time.monotonic()

    def run_lane(self, lane: Lane) -> None:
        contender, shapes = lane
        for shape in shapes:
            events = [event for event in self._events if event.shape == shape]
            if not events or cancelled.is_set():
                continue
            name = f"{contender.name}-{shape}"
            self.say(f"starting the cluster {name}")
            try:
                if shape == "compose":
                    self._run_containers(contender, events, self._directory / name)
                else:
                    with set_stage(contender, shape, self._directory / name) as stage:
                        self._run_events(contender, events, stage)
            except Exception:  # The other clusters' figures are still worth having.
                self.failures.append(name)
                self.say(f"the cluster {name} failed:\n{traceback.format_exc()}")

    def say(self, text: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        print(f"{minutes:2}:{seconds:02} {text}", file=sys.stderr)

    def _run_events(self, contender: Contender, events: list[Event], stage: Stage) -> None:
        for event in events:
            for number in range(self._tries):
                done = attempt(
                    stage,
                    event,
                    number,
                    system=contender.name,
                    cap_s=contender.cap_s,
                    needs_quiet=contender is not KAFKA or not event.waits_for_timer,
                )
                self._keep(done, number)

    def _run_containers(self, contender: Contender, events: list[Event], directory: Path) -> None:
        binary = os.environ.get("HIGHWATER_STATIC_BIN")
        if not binary or not shutil.which("dockerd"):
            self.say("SKIPPED: containers need dockerd and HIGHWATER_STATIC_BIN")
            return
        engine = REPOSITORY / "scripts/with-private-docker"
        program = ["env", f"HIGHWATER_BIN={binary}", sys.executable, "-m", "bench.containers"]
        for event in events:
            arguments = map(str, (directory / event.name, event.name, self._tries, contender.cap_s))
            timeout_s = 120 + 30 * self._tries
            ended = run([engine, *program, *arguments], check=False, timeout_s=timeout_s)
            if ended.returncode == NO_DOCKER_ENGINE:
                self.say("SKIPPED: no Docker engine is available")
                return
            assert ended.returncode == 0, ended.stderr[-4000:]
            for number, line in enumerate(ended.stdout.splitlines()):
                self._keep(Try(**json.loads(line)), number)

    def _keep(self, done: Try, number: int) -> None:
        self.results.append(done)
        self.say(f"try {number + 1} of {self._tries}: {done}")


def main() -> None:
    systems = [contender.name for contender in (HIGHWATER, KAFKA, KAFKA_TUNED)]
    parser = argparse.ArgumentParser(
        prog="scripts/bench failover",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--only", nargs="+", choices=systems, default=systems)
    parser.add_argument(
        "--events",
        nargs="+",
        choices=EVENTS,
        default=list(EVENTS),
        metavar="EVENT",
        help=", ".join(EVENTS),
    )
    parser.add_argument("--tries", type=int, default=5)
    options = parser.parse_args()

    isolate_or_skip()
    # Unwind as on Ctrl-C, so that no node outlives the run and no disk stays hung.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    (runs := REPOSITORY / "target/bench").mkdir(parents=True, exist_ok=True)
    directory = Path(mkdtemp(prefix=time.strftime("failover-%Y%m%d-%H%M-"), dir=runs))
    logging.basicConfig(
        filename=directory / "clients.log", format="%(asctime)s %(name)s %(message)s"
    )

    events = [event for name, event in EVENTS.items() if name in options.events]
    benchmark = Benchmark(directory, events, options.tries)
    for phase in PHASES:
        with ThreadPoolExecutor(len(phase)) as pool:
            try:
                lanes = [lane for lane in phase if lane[0].name in options.only]
                list(pool.map(benchmark.run_lane, lanes))
            except KeyboardInterrupt:
                cancelled.set()

    tables = report.markdown(benchmark.results)
    figures = {
        "client_settings": CLIENT_SETTINGS,
        "kafka_tuned_settings": TUNED,
        "tries": [asdict(done) for done in benchmark.results],
    }
    (directory / "failover.md").write_text(tables)
    (directory / "failover.json").write_text(json.dumps(figures, indent=2) + "\n")
    for image in directory.glob("*/*.image"):
        image.unlink()
    print(tables)
    benchmark.say(f"failover.md, failover.json and the logs are in {directory}")
    if benchmark.failures or cancelled.is_set():
        sys.exit(f"FAILED to finish: {', '.join(benchmark.failures) or 'interrupted'}")


if __name__ == "__main__":
    main()
