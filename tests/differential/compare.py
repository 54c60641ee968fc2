"""Finds the fields in which two transcripts differ."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from differential.client import Step, Transcript

_ABSENT = object()


@dataclass(frozen=True)
class Difference:
    step: Step
    path: str
    kafka: str
    highwater: str

    def __str__(self) -> str:
        step = self.step
        return (
            f"{step.api} {step.version}, '{step.label}' in {step.case}: {self.path} is "
            f"{self.kafka} in Kafka and {self.highwater} in Highwater"
        )


def differences(kafka: Transcript, highwater: Transcript) -> list[Difference]:
    return [
        found
        for step in sorted(kafka.keys() | highwater.keys())
        for found in _walk(step, "", kafka.get(step, _ABSENT), highwater.get(step, _ABSENT))
    ]


def _walk(step: Step, path: str, kafka: Any, highwater: Any) -> Iterator[Difference]:
    if kafka == highwater:
        return
    if not (isinstance(kafka, dict) and isinstance(highwater, dict)):
        yield Difference(step, path, _show(kafka), _show(highwater))
        return
    # Beside another verdict, the other fields differ as a matter of course.
    verdicts = [
        name for name in ("outcome", "error_code") if kafka.get(name) != highwater.get(name)
    ]
    for name in verdicts[:1] or sorted(kafka.keys() | highwater.keys()):
        values = kafka.get(name, _ABSENT), highwater.get(name, _ABSENT)
        yield from _walk(step, f"{path}/{name}", *values)


def _show(value: Any) -> str:
    if value is _ABSENT:
        return "absent"
    if isinstance(value, dict):
        return "present" if value else "[]"
    return value if isinstance(value, str) and value else json.dumps(value, default=repr)
