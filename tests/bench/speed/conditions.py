"""The notes under the table, which say what its figures were measured with."""

import os
import platform
import re
from pathlib import Path
from statistics import median

from bench.speed.contenders import JAVA_HOME
from bench.speed.figures import Runs
from bench.speed.table import number, spread
from harness.child import run

WARM_COMPILER_PERCENT = 5
STALL_MS = 20
"""A load that wakes so late has met a stall of the whole machine."""


def notes(highwater: Runs, kafka: Runs, top_mb_per_s: float | None) -> str:
    lines = [_machine()]
    if kafka:
        java = run([Path(JAVA_HOME, "bin/java") if JAVA_HOME else "java", "--version"]).stdout
        lines.append(f"Kafka ran on {java.splitlines()[0]}.")
    if "floor" in highwater:
        lines.append(f"The copy floor is {spread(highwater['floor'])} s/GB.")
    if top_mb_per_s:
        lines.append(f"The fixed rates are shares of {number(top_mb_per_s)} MB/s.")
    if shares := _medians(highwater, ".client"):
        lines.append(f"The load's share of the CPU time in Highwater's runs: {_listed(shares)}.")
    if shares := _medians(kafka, ".compiler"):
        verdict = " **It was not warm.**" if max(shares.values()) > WARM_COMPILER_PERCENT else ""
        lines.append(f"JIT compilation's share of Kafka's CPU time: {_listed(shares)}.{verdict}")
    for system, runs in (("Highwater", highwater), ("Kafka", kafka)):
        for name, late_ms in _medians(runs, ".late").items():
            if late_ms > STALL_MS:
                lines.append(f"**The machine stalled** in most of {system}'s {name} runs.")
    return "\n".join(f"- {line}" for line in lines)


def _machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = f"{len(os.sched_getaffinity(0))} {model[1] if model else platform.machine()} cores"
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 30
    linux = ".".join(platform.release().split(".")[:2])
    return f"The machine has {cores}, {memory_gib} GiB of memory and Linux {linux}."


def _medians(runs: Runs, suffix: str) -> dict[str, float]:
    return {name.removesuffix(suffix): median(runs[name]) for name in runs if name.endswith(suffix)}


def _listed(percents: dict[str, float]) -> str:
    return ", ".join(f"{name} {percent:.0f}%" for name, percent in percents.items())
