"""Conditions with deadlines. Each failure reports the last thing that was seen."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PATIENCE_S = 60.0
"""The deadline where no time is promised. It suits Apache Kafka on a busy machine."""

_POLL_INTERVAL_S = 0.05


def wait_for(
    what: str,
    observe: Callable[[], T],
    accept: Callable[[T], bool] = bool,
    *,
    within_s: float = PATIENCE_S,
    since: float | None = None,
) -> T:
    """Returns the first accepted observation that is complete by the deadline.

    The deadline counts from `since`, a reading of `time.monotonic`, or else from now.
    """
    started = time.monotonic() if since is None else since
    while True:
        seen = observe()
        elapsed_s = time.monotonic() - started
        if elapsed_s > within_s:
            raise AssertionError(
                f"expected {what} within {within_s:g} s; at {elapsed_s:.1f} s saw {seen!r}"
            )
        if accept(seen):
            return seen
        time.sleep(_POLL_INTERVAL_S)


def assert_stays(
    what: str, observe: Callable[[], T], accept: Callable[[T], bool] = bool, *, for_s: float
) -> None:
    """Requires every observation during the next `for_s` seconds to be accepted."""
    started = time.monotonic()
    while True:
        elapsed_s = time.monotonic() - started
        seen = observe()
        if not accept(seen):
            raise AssertionError(
                f"expected {what} for {for_s:g} s; at {elapsed_s:.1f} s saw {seen!r}"
            )
        if elapsed_s >= for_s:
            return
        time.sleep(_POLL_INTERVAL_S)
