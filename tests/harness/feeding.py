"""Keeps an application supplied with input."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

_FEED_INTERVAL_S = 0.05


@contextmanager
def feeding(write: Callable[[int], None]) -> Iterator[list[int]]:
    """Calls `write` with 0, 1, 2 and so on while the block runs, and lists those numbers."""
    written: list[int] = []
    is_over = threading.Event()

    def feed() -> None:
        while not is_over.wait(_FEED_INTERVAL_S):
            write(len(written))
            written.append(len(written))

    with ThreadPoolExecutor(1) as pool:
        feeder = pool.submit(feed)
        try:
            yield written
        finally:
            is_over.set()
        feeder.result()
