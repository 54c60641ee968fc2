"""Crowds of clients that ask for more than a broker can give. Each runs in a process of its own:

    python -m chaos.loads NAME ADDRESS

It goes on until it has had an answer and its standard input has ended, and then prints how many
answers it got.
"""

import asyncio
import itertools
import os
import resource
import struct
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from confluent_kafka import Consumer

from harness import messages
from harness.messages import NULL_ARRAY, Key
from harness.waiting import wait_for
from harness.wire import string

BULK_TOPIC = "bulk"
"""One partition, which the broker at ADDRESS leads."""

IDLE_TOPIC = "idle"
"""The same, and never written to. A fetch that any other broker leads would not wait."""

MANY_TOPICS = [f"many-{number}" for number in range(1000)]
CONNECTIONS_MAX = 900

_GZIP = 1
_BACKOFF_S = 0.2
_CONSUMERS = 200
_TRANSACTORS = 200
_TRANSACTION_TIMEOUT_MS = 10_000


@dataclass
class Tally:
    answers: int = 0

    def count(self, *_: object) -> None:
        self.answers += 1


async def _ask_again_and_again(address: str, request: bytes, tally: Tally) -> None:
    host, port = address.rsplit(":", 1)
    while True:
        with suppress(OSError, asyncio.IncompleteReadError):
            reader, writer = await asyncio.open_connection(host, int(port))
            try:
                while True:
                    writer.write(request)
                    await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
                    tally.count()
            finally:
                writer.close()
        await asyncio.sleep(_BACKOFF_S)


def _crowd(connections: int, request: Callable[[], bytes], address: str, tally: Tally) -> None:
    """Keeps one request in flight on each connection, and reconnects if it is closed."""
    frame = request()

    async def run() -> None:
        clients = (_ask_again_and_again(address, frame, tally) for _ in range(connections))
        await asyncio.gather(*clients)

    asyncio.run(run())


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
    return messages.fetch(IDLE_TOPIC, [0], wait_ms=2000)


def _joins(address: str, tally: Tally) -> None:
    """Consumers of one group, which all subscribe to one pattern. Counts their assignments."""
    settings = {
        "bootstrap.servers": address,
        "group.id": f"crowd-{os.getpid()}",
        "group.protocol": "consumer",
        "log_level": 0,
    }
    consumers = [Consumer(dict(settings)) for _ in range(_CONSUMERS)]
    for consumer in consumers:
        consumer.subscribe(["^many-.*"], on_assign=tally.count)
    while True:
        for consumer in consumers:
            consumer.poll(0)
        time.sleep(0.1)


async def _never_commit(address: str, ids: Iterator[str], tally: Tally) -> None:
    """Writes one record under each id that the broker coordinates. Aborts half, abandons half."""
    host, port = address.rsplit(":", 1)
    reader, writer = await asyncio.open_connection(host, int(port))

    async def ask(request: bytes) -> bytes:
        writer.write(request)
        return await reader.readexactly(int.from_bytes(await reader.readexactly(4)))

    # The first lookup of a coordinator creates the topic of the transactions.
    await ask(messages.frame(Key.FIND_COORDINATOR, 1, string("any") + b"\1"))
    for name in ids:
        timeout = messages.int32(_TRANSACTION_TIMEOUT_MS)
        answer = await ask(messages.frame(Key.INIT_PRODUCER_ID, 0, string(name) + timeout))
        error, producer_id, epoch = struct.unpack(">8xhqh", answer)
        if error:
            await asyncio.sleep(_BACKOFF_S)
            continue

        who = string(name) + struct.pack(">qh", producer_id, epoch)
        partitions = messages.array([string(BULK_TOPIC) + messages.array([messages.int32(0)])])
        await ask(messages.frame(Key.ADD_PARTITIONS_TO_TXN, 0, who + partitions))
        batch = messages.batch(messages.record(b""), transactional=(producer_id, epoch))
        answer = await ask(messages.produce(BULK_TOPIC, [(0, batch)], transactional_id=name))
        if struct.unpack(">h28x", answer[-30:]) == (0,):
            tally.count()
        if producer_id % 2:
            await ask(messages.frame(Key.END_TXN, 0, who + b"\0"))


def _transactions(address: str, tally: Tally) -> None:
    """Every transaction has a new id. Counts the records that they write."""
    ids = (f"crowd-{os.getpid()}-{number}" for number in itertools.count())

    async def run() -> None:
        await asyncio.gather(*(_never_commit(address, ids, tally) for _ in range(_TRANSACTORS)))

    asyncio.run(run())


LOADS: dict[str, Callable[[str, Tally], None]] = {
    "inflating": partial(_crowd, 600, _inflating),
    "too-large": partial(_crowd, 60, _too_large),
    "joins": _joins,
    "wide": partial(_crowd, 30, _wide),
    "metadata": partial(_crowd, 300, _all_metadata),
    "transactions": _transactions,
    "connections": partial(_crowd, CONNECTIONS_MAX + 200, _idle_fetch),
}


def main() -> None:
    name, address = sys.argv[1:]
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    tally = Tally()
    crowd = threading.Thread(target=LOADS[name], args=(address, tally), daemon=True)
    crowd.start()
    sys.stdin.read()
    wait_for("an answer", lambda: tally.answers)
    print(tally.answers, flush=True)
    os._exit(not crowd.is_alive())  # An ordinary exit would wait for each consumer to leave.


if __name__ == "__main__":
    main()
