"""Highwater under caps on memory and descriptors, with its default settings."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from harness.child import Command
from harness.systems import Highwater

MEMORY_BYTES = 2304 << 20
RESIDENT_BYTES = 1024 << 20
"""The allocator maps about a GiB more than it uses, and how much varies from run to run."""
DESCRIPTORS = 1024

# The cap is on address space, of which each thread's malloc arena reserves 64 MiB. An arena of
# mimalloc would reserve 1 GiB, and whether a large buffer fits would depend on its gaps.
_VARIABLES = {"MALLOC_ARENA_MAX": "2", "MIMALLOC_ARENA_RESERVE": "0", "TOKIO_WORKER_THREADS": "2"}


@dataclass
class CappedHighwater(Highwater):
    variables: dict[str, str] = field(default_factory=_VARIABLES.copy)
    default_controllers: int = 1

    def command(self, properties: Path) -> Command:
        caps = [f"--as={MEMORY_BYTES}", f"--nofile={DESCRIPTORS}"]
        return ["prlimit", *caps, *super().command(properties)]


def peak_resident_bytes(pid: int) -> int:
    peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert peak
    return int(peak[1]) << 10
