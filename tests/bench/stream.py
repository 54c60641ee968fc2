"""The client whose acknowledgements the failover benchmark times."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any, Self

from confluent_kafka import KafkaError, Message, Producer

from harness.network import Network

CLIENT_HOST = "client"
WRITE_INTERVAL_S = 0.01

CLIENT_SETTINGS: dict[str, Any] = {
    "acks": "all",
    "enable.idempotence": True,
    "linger.ms": 0,
    "socket.nagle.disable": True,
    "message.timeout.ms": 0,
    # librdkafka's defaults for these are up to a minute, which would hide any broker's speed.
    "request.timeout.ms": 400,
    "socket.timeout.ms": 500,
    "socket.connection.setup.timeout.ms": 1000,
    "retry.backoff.ms": 10,
    "retry.backoff.max.ms": 50,
    "reconnect.backoff.ms": 10,
    "reconnect.backoff.max.ms": 100,
    "topic.metadata.refresh.interval.ms": 100,
    "metadata.max.age.ms": 900_000,
    "enable.sparse.connections": False,
}

_VALUE = bytes(100)
_FLOW_S = 1.0


class Stream:
    """Writes at a steady rate, whether or not earlier writes have been acknowledged."""

    def __init__(self, bootstrap: str, topic: str, network: Network | None) -> None:
        self._acknowledgements: list[tuple[float, float]] = []
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(max_workers=1)
        self._writing = self._pool.submit(self._write, bootstrap, topic, network)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._pool.shutdown()
        self._writing.result()

    def has_flowed_since(self, moment: float) -> bool:
        """Whether writes begun after that moment have been acknowledged for a whole second."""
        if self._writing.done():
            self._writing.result()
        later = [(sent, at) for sent, at in self._acknowledgements[:] if sent > moment]
        return bool(later) and later[-1][0] - later[0][1] >= _FLOW_S

    def longest_gap_s(self, since: float, fault_at: float) -> float | None:
        """None if the writes have stopped and not resumed.

        A write that the fault caught on its way does not count: its acknowledgement could split an
        outage in two without showing that the partition takes writes.
        """
        times = [at for sent, at in self._acknowledgements[:] if not sent < fault_at < at]
        if time.monotonic() - times[-1] > _FLOW_S:
            return None
        return max(later - earlier for earlier, later in pairwise(times) if later > since)

    def _write(self, bootstrap: str, topic: str, network: Network | None) -> None:
        if network:
            network.move_thread_to(CLIENT_HOST)
        logger = logging.getLogger(topic)
        producer = Producer({**CLIENT_SETTINGS, "bootstrap.servers": bootstrap, "logger": logger})
        while not self._stop.is_set():
            sent = time.monotonic()
            producer.produce(topic, _VALUE, partition=0, on_delivery=partial(self._settle, sent))
            while (left_s := sent + WRITE_INTERVAL_S - time.monotonic()) > 0:
                producer.poll(max(left_s, 0.001))
        producer.purge()
        producer.flush(0)

    def _settle(self, sent: float, error: KafkaError | None, _: Message) -> None:
        if error is None:
            self._acknowledgements.append((sent, time.monotonic()))
        else:
            assert self._stop.is_set(), f"a write failed for good: {error}"
