"""Highwater under caps on memory and descriptors, with its default settings."""

from dataclasses import dataclass, field
from pathlib import Path

from harness.child import Command
from harness.systems import Highwater

MEMORY_BYTES = 1536 << 20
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
