"""Crowds of clients that ask for more than a broker can give. Each runs in a process of its own:

    python -m chaos.loads NAME SECONDS ADDRESS

It prints how many answers it got, and fails if it got none.
"""

import asyncio
import os
import resource
import sys
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from confluent_kafka import Consumer

from limits import messages
from limits.messages import NULL_ARRAY, Key

BULK_TOPIC = "bulk"
"""One partition, which the broker at ADDRESS leads."""

MANY_TOPICS = [f"many-{number}" for number in range(1000)]
CONNECTIONS_MAX = 900

_GZIP = 1
_CONSUMERS = 200


async def _ask_again_and_again(address: str, request: bytes, answers: list[int]) -> None:
    host, port = address.rsplit(":", 1)
    while True:
        with suppress(OSError, asyncio.IncompleteReadError):
            reader, writer = await asyncio.open_connection(host, int(port))
            try:
                while True:
                    writer.write(request)
                    await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
                    answers[0] += 1
            finally:
                writer.close()
        await asyncio.sleep(0.2)


def _crowd(connections: int, request: Callable[[], bytes], seconds: float, address: str) -> int:
    """Keeps one request in flight on each connection, and reconnects if it is closed."""
    answers, frame = [0], request()

    async def run() -> None:
        clients = (_ask_again_and_again(address, frame, answers) for _ in range(connections))
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*clients), seconds)

    asyncio.run(run())
    return answers[0]


def _inflating() -> bytes:
    """A sound batch of about 12 KB that decompresses to 10 MB."""
    records = zlib.compress(messages.record(bytes(10**7)), wbits=31)
    return messages.produce(BULK_TOPIC, [(0, messages.batch(records, _GZIP))])


def _too_large() -> bytes:
    return messages.produce(BULK_TOPIC, [(0, messages.bomb("gzip"))])


def _wide() -> bytes:
    batches = [(0, messages.batch(messages.record(b"")))] + [(1, b"")] * 199_000
    return messages.produce(BULK_TOPIC, batches)


def _all_metadata() -> bytes:
    return messages.frame(Key.METADATA, 1, NULL_ARRAY)


def _idle_fetch() -> bytes:
    return messages.fetch(MANY_TOPICS[0], [0], wait_ms=2000)


def _joins(seconds: float, address: str) -> int:
    """Consumers of one group, which all subscribe to one pattern. Counts their assignments."""
    deadline, assignments = time.monotonic() + seconds, []
    settings = {
        "bootstrap.servers": address,
        "group.id": f"crowd-{os.getpid()}",
        "group.protocol": "consumer",
        "log_level": 0,
    }
    consumers = [Consumer(dict(settings)) for _ in range(_CONSUMERS)]
    for consumer in consumers:
        consumer.subscribe(["^many-.*"], on_assign=lambda _, given: assignments.append(given))
    while time.monotonic() < deadline:
        for consumer in consumers:
            consumer.poll(0)
        time.sleep(0.1)
    # The consumers must outlive this call, since closing each would take long.
    _LEFT_RUNNING.extend(consumers)
    return len(assignments)


_LEFT_RUNNING: list[Consumer] = []

LOADS: dict[str, Callable[[float, str], int]] = {
    "inflating": partial(_crowd, 600, _inflating),
    "too-large": partial(_crowd, 60, _too_large),
    "joins": _joins,
    "wide": partial(_crowd, 30, _wide),
    "metadata": partial(_crowd, 300, _all_metadata),
    "connections": partial(_crowd, CONNECTIONS_MAX + 200, _idle_fetch),
}


def main() -> None:
    name, seconds, address = sys.argv[1:]
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    answers = LOADS[name](float(seconds), address)
    print(answers, flush=True)
    os._exit(not answers)


if __name__ == "__main__":
    main()
