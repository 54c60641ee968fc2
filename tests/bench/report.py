"""The failover benchmark's tables."""

import math
from collections.abc import Callable, Sequence
from statistics import median

from bench.events import EVENTS, kill
from bench.markdown import table
from bench.stream import LIBRARIES, TUNED
from bench.trial import Try

_TITLES = {
    "highwater": "Highwater",
    "kafka": "Kafka 4.4, defaults",
    "kafka-tuned": "Kafka 4.4, tuned",
}

Cell = list[Try]
"""The tries of one event on one system."""


def for_docs(tries: Sequence[Try]) -> str:
    """The tables of docs/recovery.md."""
    order = f"{' / '.join(LIBRARIES)} as medians, and in brackets the worst try of any"
    return _sections(
        tries,
        {
            f"Producers with default settings: {order}": lambda it: _defaults(it, "producer"),
            f"Consumers with default settings: {order}": lambda it: _defaults(it, "consumer"),
            "The tuned producer: median / worst": lambda it: _spread(_gaps(it, TUNED)),
        },
    )


def details(tries: Sequence[Try]) -> str:
    """Where the time goes, and whether Highwater meets its targets."""
    kills = [done for done in tries if EVENTS[done.event].fault is kill]
    replaced = "Until another broker reports the new leader or ISR: median / worst"
    restarted = "From a killed broker's launch until it is in the ISR again: median / worst"
    sections = [
        _sections(tries, {replaced: lambda it: _times([done.replaced_s for done in it])}),
        _sections(kills, {restarted: lambda it: _times([done.restart_s for done in it])}),
        _targets(tries),
    ]
    return "\n".join(filter(None, sections))


def _cell(tries: Sequence[Try], system: str, event: str) -> Cell:
    return [done for done in tries if (done.system, done.event) == (system, event)]


def _sections(tries: Sequence[Try], summaries: dict[str, Callable[[Cell], str]]) -> str:
    systems = [system for system in _TITLES if any(done.system == system for done in tries)]
    events = [event for event in EVENTS.values() if any(it.event == event.name for it in tries)]
    sections = []
    for title, summarize in summaries.items():
        rows = [["Event", *(_TITLES[system] for system in systems)]]
        for event in events:
            cells = (_cell(tries, system, event.name) for system in systems)
            rows.append([event.title, *(summarize(cell) if cell else "Not run" for cell in cells)])
        sections.append(f"{title}, in seconds.\n\n{table(rows)}\n")
    return "\n".join(sections) if events else ""


def _gaps(cell: Cell, client: str) -> list[float]:
    return [done.gap_s(client) for done in cell if client in done.gaps_s]


def _seconds(value: float) -> str:
    return "Never" if value == math.inf else f"{value:.2f}" if value < 10 else f"{value:.0f}"


def _spread(values: list[float]) -> str:
    if min(values) == math.inf:
        return _seconds(math.inf)
    return f"{_seconds(median(values))} / {_seconds(max(values))}"


def _times(values: list[float | None]) -> str:
    return _spread([math.inf if value is None else value for value in values])


def _defaults(cell: Cell, role: str) -> str:
    gaps = [_gaps(cell, f"{library} {role}") for library in LIBRARIES]
    if min(map(min, gaps)) == math.inf:
        return _seconds(math.inf)
    medians = " / ".join(_seconds(median(values)) for values in gaps)
    return f"{medians} ({_seconds(max(map(max, gaps)))})"


def _targets(tries: Sequence[Try]) -> str:
    """A target is for the median, which must also be below tuned Kafka's."""
    rows = [["Event", "Client", "Target", "Median / worst", "Verdict", "Ahead of tuned Kafka"]]
    for event in EVENTS.values():
        ours, theirs = (_cell(tries, it, event.name) for it in ("highwater", "kafka-tuned"))
        targets = {TUNED: event.target_s}
        if event.default_target_s:
            targets |= {f"{library} producer": event.default_target_s for library in LIBRARIES}
        for client, target_s in targets.items():
            if gaps := _gaps(ours, client):
                verdict = "met" if median(gaps) <= target_s else "MISSED"
                rivals = _gaps(theirs, client)
                ahead = ("yes" if median(gaps) < median(rivals) else "NO") if rivals else "not run"
                rows.append([event.title, client, f"{target_s:g}", _spread(gaps), verdict, ahead])
    return f"Highwater's targets, in seconds.\n\n{table(rows)}\n" if len(rows) > 1 else ""
