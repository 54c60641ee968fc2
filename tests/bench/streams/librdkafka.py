"""librdkafka's part in the failover benchmark, as ../stream.py describes.

With the argument `tuned` it is only a producer, with short timeouts.
"""

import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaError, Message, Producer

TUNED_SETTINGS: dict[str, Any] = {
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

Role = Callable[[dict[str, Any], str, float, threading.Event], None]


def tell(line: str) -> None:
    sys.stdout.buffer.write(f"{line}\n".encode())
    sys.stdout.buffer.flush()


def write(settings: dict[str, Any], topic: str, interval_s: float, stop: threading.Event) -> None:
    def settle(sent: float, error: KafkaError | None, _: Message) -> None:
        tell(f"{topic} failed {error}" if error else f"{topic} producer {sent} {time.time()}")

    producer = Producer(settings)
    while not stop.is_set():
        sent = time.time()
        producer.produce(topic, _VALUE, partition=0, on_delivery=partial(settle, sent))
        while (left_s := sent + interval_s - time.time()) > 0:
            producer.poll(max(left_s, 0.001))
    producer.purge()
    producer.flush(0)


def read(settings: dict[str, Any], topic: str, _: float, stop: threading.Event) -> None:
    consumer = Consumer({**settings, "group.id": f"{topic}-librdkafka"})
    consumer.subscribe([topic])
    while not stop.is_set():
        message = consumer.poll(0.1)
        if message is not None and not message.error():
            now = time.time()
            tell(f"{topic} consumer {now} {now}")
    consumer.close()


def main(is_tuned: bool) -> None:
    roles: list[Role] = [write] if is_tuned else [write, read]
    stop = threading.Event()
    for line in sys.stdin:
        stop.set()
        if words := line.split():
            bootstrap, topic, interval_ms = words
            settings = {**(TUNED_SETTINGS if is_tuned else {}), "bootstrap.servers": bootstrap}
            stop = threading.Event()
            for role in roles:
                arguments = (settings, topic, int(interval_ms) / 1000, stop)
                threading.Thread(target=role, args=arguments, daemon=True).start()


if __name__ == "__main__":
    main(sys.argv[1:] == ["tuned"])
