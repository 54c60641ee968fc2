"""One system's cluster, the load that is put on it, and what its processes use."""

import itertools
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from operator import eq
from pathlib import Path
from typing import Any

from bench.speed.contenders import Contender
from bench.speed.page_cache import prepare_page_cache
from harness import REPOSITORY, web
from harness.certificates import RSA
from harness.child import run
from harness.live_settings import LiveSettings, Resource
from harness.processes import ProcessCluster
from harness.rdkafka import delete_topic
from harness.secured import TlsCluster
from harness.waiting import wait_for

LOAD_TIMEOUT_S = 900
_SAMPLE_INTERVAL_S = 0.25
_STARTED = time.monotonic()

Flags = Mapping[str, str | int | Path]
"""Those of the program in tests/bench/load."""


def say(text: str) -> None:
    minutes, seconds = divmod(int(time.monotonic() - _STARTED), 60)
    print(f"{minutes:2}:{seconds:02} {text}", file=sys.stderr)


def run_load(command: str, flags: Flags) -> Any:
    arguments = [f"-{name}={value}" for name, value in flags.items()]
    program = REPOSITORY / "target/bench/load"
    return json.loads(run([program, *arguments, command], timeout_s=LOAD_TIMEOUT_S).stdout)


@contextmanager
def scratch() -> Iterator[Path]:
    """A directory on the project's disk, since the system's own may be in memory."""
    with tempfile.TemporaryDirectory(prefix="data-", dir=REPOSITORY / "target/bench") as path:
        try:
            yield Path(path)
        finally:
            # On a disk that is mounted with discard, each removal waits for the device.
            with ThreadPoolExecutor(32) as pool:
                pool.map(partial(shutil.rmtree, ignore_errors=True), Path(path).glob("*/data/*/"))


@dataclass(frozen=True)
class Streamed:
    records: int
    seconds: float
    client_cpu_s: float
    server_cpu_s: float
    compiler_cpu_s: float
    """The part of the servers' time in which JVMs compiled."""
    peak_resident_mb: float
    client: Any
    """All that the load reported."""


class Rig:
    """Three brokers and one controller."""

    def __init__(self, contender: Contender, directory: Path, cluster: ProcessCluster) -> None:
        self.contender = contender
        self.directory = directory
        self.cluster = cluster
        self._tls: Flags = {}
        if isinstance(cluster, TlsCluster):
            trusted, own = cluster.authority.certificate, cluster.admin.key_store
            self._tls = {"authority": trusted, "key-store": own}

    def load(self, command: str, flags: Flags) -> Any:
        return run_load(command, {"brokers": self.cluster.bootstrap, **self._tls, **flags})

    def time(self, command: str, flags: Flags) -> float:
        started = time.monotonic()
        self.load(command, flags)
        return time.monotonic() - started

    def start(self) -> float:
        """Returns the seconds from the launch to the first acknowledged write."""
        for node in self.cluster.processes.values():
            self.cluster.system.format(node.properties)
        started = time.monotonic()
        self.cluster.launch(*self.cluster.nodes)
        self.load("create", {"topics": "first", "retry": "20ms"})
        elapsed_s = time.monotonic() - started
        self.cluster.await_start(*self.cluster.nodes)
        return elapsed_s

    @contextmanager
    def topic(self, name: str, flags: Flags) -> Iterator[Flags]:
        """Yields the flags with the topic's name. Afterwards its files are gone."""
        named = {**flags, "topics": name}
        self.load("create", named)
        self.load("await-isr", named)
        yield named
        self.delete(name)

    def delete(self, topic: str) -> None:
        delete_topic(self.cluster, topic)
        places = (f"*/data/{topic}-[0-9]*", "*/data/deleted/*")
        wait_for(
            f"the files of {topic} to be deleted",
            lambda: [path for place in places for path in self.directory.glob(place)],
            lambda left: not left,
        )

    def stream(self, flags: Flags, cache_gb: int = 0, command: str = "stream") -> Streamed:
        prepare_page_cache(cache_gb)
        compiling_before, cpu_before, peak_mb = self.compiler_cpu_s(), self.cpu_s(), 0.0
        urls = itertools.cycle(self.cluster.urls.values())
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(self.load, command, flags)
            while not wait([running], _SAMPLE_INTERVAL_S).done:
                peak_mb = max(peak_mb, self.resident_mb())
                if url := next(urls, None):
                    web.request(url, "/metrics")
        cpu_s, seen = self.cpu_s() - cpu_before, running.result()
        compiling_s = self.compiler_cpu_s() - compiling_before
        self.cluster.assert_no_crash()
        return Streamed(
            seen["records"], seen["seconds"], seen["cpu_s"], cpu_s, compiling_s, peak_mb, seen
        )

    @contextmanager
    def threads_for_syncs(self) -> Iterator[None]:
        """A Kafka broker syncs in its I/O threads, so it then needs more of them."""
        self._set_io_threads(self.contender.io_threads[1:])
        yield
        self._set_io_threads(reversed(self.contender.io_threads[:-1]))

    def _set_io_threads(self, steps: Iterable[int]) -> None:
        name = "num.io.threads"
        for count in map(str, steps):
            for broker in self.cluster.brokers:
                settings = LiveSettings(self.cluster.nodes[broker].address, Resource.BROKER, broker)
                settings.change({name: count})
                wait_for(f"{name}={count}", partial(settings.value, name), partial(eq, count))

    def cpu_s(self) -> float:
        """Of all the servers, in user and kernel mode."""
        # This is how Linux names the processor clock of another process.
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self._pids())

    def compiler_cpu_s(self) -> float:
        """Of the threads in which the JVMs compile."""
        ticks = 0
        for path in (p for pid in self._pids() for p in Path(f"/proc/{pid}/task").glob("*/stat")):
            with suppress(OSError):  # The thread has ended.
                name, fields = path.read_text().rsplit(")", 1)
                ticks += sum(map(int, fields.split()[11:13])) if "Compiler" in name else 0
        return ticks / os.sysconf("SC_CLK_TCK")

    def cores_used(self, seconds: float) -> float:
        before = self.cpu_s()
        time.sleep(seconds)
        return (self.cpu_s() - before) / seconds

    def resident_mb(self) -> float:
        """Of all the servers."""
        statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in self._pids())
        return sum(map(int, re.findall(r"VmRSS:\s+(\d+)", statuses))) * 1024 / 1e6

    def _pids(self) -> list[int]:
        return [node.child.pid for node in self.cluster.processes.values()]


@contextmanager
def set_up(contender: Contender) -> Iterator[Rig]:
    """The cluster is not yet started."""
    prepare_page_cache(1)
    with scratch() as directory:
        system, settings = contender.system, contender.settings
        kind = partial(TlsCluster, key=RSA) if contender.has_tls else ProcessCluster
        nodes = kind(system, directory, controllers=1, settings=settings, http=contender.is_watched)
        with closing(nodes):
            try:
                yield Rig(contender, directory, nodes)
            except Exception as failure:
                for node, tail in nodes.log_tails(10).items():
                    failure.add_note(f"node {node}:\n{tail}")
                raise
