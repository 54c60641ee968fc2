"""The failover benchmark's tables."""

import math
from collections.abc import Iterable, Sequence
from statistics import median

from bench.events import EVENTS, Event, kill
from bench.markdown import table
from bench.trial import Try

_TITLES = {"highwater": "Highwater", "kafka": "Kafka, defaults", "kafka-tuned": "Kafka, tuned"}


def markdown(tries: Sequence[Try]) -> str:
    systems = [system for system in _TITLES if any(done.system == system for done in tries)]
    titles = [_TITLES[system] for system in systems]
    gaps = [["Event", *titles, "Highwater's target"]]
    replacements = [["Event", *titles]]
    restarts = [["Event", *titles]]
    for event in EVENTS.values():
        cells = {s: [t for t in tries if (t.system, t.event) == (s, event.name)] for s in systems}
        if not any(cells.values()):
            continue
        gaps.append([event.title, *_figures(cells.values(), "gap_s"), _verdict(event, cells)])
        replacements.append([event.title, *_figures(cells.values(), "replaced_s")])
        if event.fault is kill:
            restarts.append([event.title, *_figures(cells.values(), "restart_s")])

    sections = {
        "Longest gap between acknowledged `acks=all` writes": gaps,
        "Until another broker reports the new leader or ISR": replacements,
        "From a killed broker's launch until it is in the ISR again": restarts,
    }
    return "\n".join(
        f"## {title}\n\nSeconds, as median / worst.\n\n{table(rows)}\n"
        for title, rows in sections.items()
        if len(rows) > 1
    )


def _values(cell: list[Try], figure: str) -> list[float]:
    values = (getattr(done, figure) for done in cell)
    return [math.inf if value is None else value for value in values]


def _figures(cells: Iterable[list[Try]], figure: str) -> list[str]:
    def summarize(cell: list[Try]) -> str:
        if not cell:
            return "not run"
        values = _values(cell, figure)
        never = f"never (waited {cell[0].cap_s:g})"
        if median(values) == math.inf:
            return never
        worst = never if max(values) == math.inf else f"{max(values):.2f}"
        return f"{median(values):.2f} / {worst}"

    return [summarize(cell) for cell in cells]


def _verdict(event: Event, cells: dict[str, list[Try]]) -> str:
    """Holds Highwater's worst try to the time, and its median to the share of Kafka's median."""
    ours, theirs = (_values(cells.get(system, []), "gap_s") for system in ("highwater", "kafka"))
    if not ours:
        return f"{event.target_s:g}"
    verdicts = {f"{event.target_s:g}": max(ours) <= event.target_s}
    if event.times_faster and theirs:
        is_met = median(ours) * event.times_faster <= median(theirs)
        verdicts[f"1/{event.times_faster} of Kafka's"] = is_met
    return "; ".join(f"{goal}: {'met' if met else 'MISSED'}" for goal, met in verdicts.items())
