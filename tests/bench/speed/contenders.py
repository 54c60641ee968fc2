"""The two systems, with their settings."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from harness.cluster import Settings
from harness.systems import Highwater, Kafka, System

KAFKA_TUNING: Settings = {
    # The defaults of 64 and 100 KiB switch off the kernel's own sizing of socket buffers.
    "socket.send.buffer.bytes": -1,
    "socket.receive.buffer.bytes": -1,
    "replica.socket.receive.buffer.bytes": -1,
    # Three brokers share the processors, so every further thread only adds switches.
    "num.network.threads": 1,
    "num.io.threads": 1,
    "num.recovery.threads.per.data.dir": 4,
    # By default a producer that meets its last transaction's markers then waits for 20 ms.
    "add.partitions.to.txn.retry.backoff.ms": 2,
    # The topic of one workload is gone before the next begins.
    "log.segment.delete.delay.ms": 200,
    "log.initial.task.delay.ms": 0,
}

_JVM_OPTIONS = (
    # It needs no threads of its own, and G1 takes large fetch responses for humongous objects.
    "-XX:+UseSerialGC",
    "-XX:+UseTransparentHugePages",
    "-XX:-UsePerfData",
    # Java has compact headers since version 25.
    "-XX:+IgnoreUnrecognizedVMOptions",
    "-XX:+UseCompactObjectHeaders",
)


def _java_home() -> str:
    """The one that is asked for, or the newest of the system's. If empty, the path decides."""

    def version(release: Path) -> int:
        found = re.search(r'JAVA_VERSION="(\d+)', release.read_text())
        return int(found[1]) if found else 0

    newest = max(Path("/usr/lib/jvm").glob("*/release"), key=version, default=None)
    return os.environ.get("JAVA_HOME") or (str(newest.parent) if newest else "")


JAVA_HOME = _java_home()
KAFKA_JVM = {
    "JAVA_HOME": JAVA_HOME,
    "KAFKA_JVM_PERFORMANCE_OPTS": " ".join(_JVM_OPTIONS),
    "KAFKA_OPTS": "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
}


@dataclass(frozen=True)
class Contender:
    system: System
    settings: Settings
    warm_up_s: int
    """A JVM on shared processors takes long to compile its hot code."""
    io_threads: tuple[int, ...] = ()
    """The steps from its usual count to the one for synced writes. Kafka can only double it."""
    is_watched: bool = False
    """Whether HTTP is on, with each node's metrics read once a second."""
    has_tls: bool = False

    @property
    def name(self) -> str:
        return self.system.name


KAFKA = Contender(Kafka(variables=KAFKA_JVM), KAFKA_TUNING, 180, io_threads=(1, 2, 4, 8))
HIGHWATER = Contender(Highwater(), {}, 0)
