"""Measures the longest gap between acknowledged acks=all writes after each kind of fault.

Every try has a new partition with three replicas and min.insync.replicas=2, and seven new clients
that use it side by side: a producer and a consumer each of Java, librdkafka and franz-go with
default settings, and a librdkafka producer with short timeouts. Each node has a network namespace,
and the clients have one. Highwater has three controllers and Kafka one, which only helps it; on
combined nodes both have three. Tries share a cluster and rotate the victim, which is repaired, or
started again, once the clients have resumed.

Tries are mostly idle waits, so several clusters of one product run at a time. They take turns to
start a node and to time the first five seconds of a fault. Only the waits for Kafka's default
timeouts, nine seconds or more, and for a client's own overlap another cluster's turn.

The tables for docs/recovery.md go to the standard output, and Highwater's targets to the error.

Needs root. The container's row also needs dockerd, and a static binary in HIGHWATER_STATIC_BIN.
"""

import argparse
import json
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
from itertools import groupby
from pathlib import Path
from tempfile import mkdtemp

from bench import report
from bench.events import EVENTS, Event, Shape, Stage
from bench.stream import CLIENT_HOST, Clients
from bench.streams.librdkafka import TUNED_SETTINGS
from bench.trial import Terms, Try, attempts, cancelled, processor
from harness import REPOSITORY
from harness.child import run
from harness.cluster import Cluster, Settings
from harness.disks import Disk
from harness.network import Network, isolate_or_skip
from harness.processes import ProcessCluster
from harness.rdkafka import Writer, create_partition, delete_topic
from harness.systems import Highwater, Kafka, System

BROKERS = (1, 2, 3)
CONTROLLERS = (101, 102, 103)
NO_DOCKER_ENGINE = 77

WARM_UP_WRITES = 1000

# Neither bears on a failover. They let a group form, and Kafka restart, sooner.
SHARED: Settings = {"group.initial.rebalance.delay.ms": 0, "offsets.topic.num.partitions": 3}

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
    terms: Terms
    system: System
    tries: int
    settings: Settings = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.terms.system


HIGHWATER = Contender(Terms("highwater", 15), Highwater(), 5)
# Kafka's default for a lagging follower is up to 45 s, and each of its restarts takes 10 s or more.
KAFKA = Contender(Terms("kafka", 50, has_long_timeouts=True), Kafka(), 3)
KAFKA_TUNED = Contender(Terms("kafka-tuned", 15), Kafka(), 3, TUNED)

Lane = tuple[Contender, list[str]]
"""Events that run one after another. Neighbours of the same shape share a cluster."""

_EXITS = ["leader-stopped", "leader-killed", "follower-killed", "controller-killed"]
_SILENCES = ["leader-frozen", "leader-cut-off"]

# The lanes of a phase run at the same time, and are about equally long.
PHASES: list[list[Lane]] = [
    [
        (HIGHWATER, _EXITS),
        (HIGHWATER, _SILENCES),
        (HIGHWATER, ["follower-stalled", "leader-isolated", "disk-hung"]),
    ],
    [(HIGHWATER, ["container-killed"])],
    [
        (KAFKA, _EXITS),
        (KAFKA, [*_SILENCES, "follower-stalled"]),
        (KAFKA, ["leader-isolated", "disk-hung"]),
    ],
    # Short timeouts need processors that other clusters leave free.
    [
        (KAFKA_TUNED, _EXITS),
        (KAFKA_TUNED, [*_SILENCES, "follower-stalled", "leader-isolated", "disk-hung"]),
    ],
]


def warm_up(cluster: Cluster) -> None:
    """Has each broker lead and follow until a JVM has compiled those paths."""
    brokers, writers = cluster.brokers, {}
    for turn in range(len(brokers)):
        topic = f"warm-up-{turn}"
        create_partition(cluster, topic, brokers[turn:] + brokers[:turn])
        writers[topic] = Writer(cluster, topic, {"batch.num.messages": 1})
        writers[topic].send(["warm"] * WARM_UP_WRITES)
    for topic, writer in writers.items():
        writer.assert_all_written()
        delete_topic(cluster, topic)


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
            settings={**SHARED, **contender.settings},
            combined=shape == "combined",
            network=network,
            disks={broker: disk.path for broker, disk in disks.items()},
        )
        stack.callback(cluster.close)
        with processor:
            clients = stack.enter_context(closing(Clients(directory, network)))
            cluster.start_all()
            warm_up(cluster)
        yield Stage(cluster, clients, network, disks)
        cluster.assert_no_crash()


class Benchmark:
    def __init__(self, directory: Path, events: list[Event], tries: int | None) -> None:
        self.results: list[Try] = []
        self.failures: list[str] = []
        self._directory = directory
        self._events = events
        self._tries = tries
        self._started = time.monotonic()

    def run_lane(self, lane: Lane) -> None:
        contender, names = lane
        chosen = [EVENTS[name] for name in names if EVENTS[name] in self._events]
        for shape, neighbours in groupby(chosen, lambda event: event.shape):
            if cancelled.is_set():
                return
            events = list(neighbours)
            name = f"{contender.name}-{events[0].name}"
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
        tries = self._tries or contender.tries
        for event in events:
            for number, done in enumerate(attempts(stage, event, contender.terms, tries)):
                self._keep(done, number)

    def _run_containers(self, contender: Contender, events: list[Event], directory: Path) -> None:
        binary = os.environ.get("HIGHWATER_STATIC_BIN")
        if not binary or not shutil.which("dockerd"):
            self.say("SKIPPED: containers need dockerd and HIGHWATER_STATIC_BIN")
            return
        engine = REPOSITORY / "scripts/with-private-docker"
        program = ["env", f"HIGHWATER_BIN={binary}", sys.executable, "-m", "bench.containers"]
        for event in events:
            tries, cap_s = self._tries or contender.tries, contender.terms.cap_s
            arguments = map(str, (directory / event.name, event.name, tries, cap_s))
            timeout_s = 200 + 100 * tries
            ended = run([engine, *program, *arguments], check=False, timeout_s=timeout_s)
            if ended.returncode == NO_DOCKER_ENGINE:
                self.say("SKIPPED: no Docker engine is available")
                return
            assert ended.returncode == 0, ended.stderr[-4000:]
            for number, line in enumerate(ended.stdout.splitlines()):
                self._keep(Try(**json.loads(line)), number)

    def _keep(self, done: Try, number: int) -> None:
        self.results.append(done)
        self.say(f"try {number + 1}: {done}")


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
    parser.add_argument("--tries", type=int, help="of each event; by default 5, and 3 for Kafka")
    options = parser.parse_args()

    isolate_or_skip()
    # Unwind as on Ctrl-C, so that no node outlives the run and no disk stays hung.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    (runs := REPOSITORY / "target/bench").mkdir(parents=True, exist_ok=True)
    directory = Path(mkdtemp(prefix=time.strftime("failover-%Y%m%d-%H%M-"), dir=runs))

    events = [event for name, event in EVENTS.items() if name in options.events]
    benchmark = Benchmark(directory, events, options.tries)
    for phase in PHASES:
        with ThreadPoolExecutor(len(phase)) as pool:
            try:
                lanes = [lane for lane in phase if lane[0].name in options.only]
                list(pool.map(benchmark.run_lane, lanes))
            except KeyboardInterrupt:
                cancelled.set()

    tables, details = report.for_docs(benchmark.results), report.details(benchmark.results)
    figures = {
        "tuned_client_settings": TUNED_SETTINGS,
        "kafka_tuned_settings": TUNED,
        "tries": [asdict(done) for done in benchmark.results],
    }
    (directory / "failover.md").write_text(f"{tables}\n{details}")
    (directory / "failover.json").write_text(json.dumps(figures, indent=2) + "\n")
    for image in directory.glob("*/*.image"):
        image.unlink()
    print(details, file=sys.stderr)
    print(tables)
    benchmark.say(f"failover.md, failover.json and the logs are in {directory}")
    if benchmark.failures or cancelled.is_set():
        sys.exit(f"FAILED to finish: {', '.join(benchmark.failures) or 'interrupted'}")


if __name__ == "__main__":
    main()
