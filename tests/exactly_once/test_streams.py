"""Kafka Streams with exactly_once_v2. The application is applications/PaidOrders.java."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import pytest

from exactly_once.storm import INSTANCES, SETTINGS, Application, storm
from harness import drivers
from harness.child import Command
from harness.feeding import feeding
from harness.lab import Lab
from harness.output import PARTITIONS, SHORT_WAITS, final, read
from harness.rdkafka import Writer, create_topic

CUSTOMERS = 4
ORDER_INTERVAL_MS = 50
WINDOW_MS = 1000


class PaidOrders(Application):
    def command(self, instance: int) -> Command:
        return [*drivers.java("PaidOrders"), self.bootstrap, self._state(instance)]

    def owns(self, instance: int) -> Callable[[str], bool]:
        """Streams names its producers after an id that it keeps with its state."""
        kept = self._state(instance) / "paid-orders/kafka-streams-process-metadata"
        if not kept.exists() or not (text := kept.read_text()):
            return lambda _: False
        return lambda transactional_id: json.loads(text)["processId"] in transactional_id

    def _state(self, instance: int) -> Path:
        return self.directory / f"state{instance}"


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_join_and_a_windowed_count_are_exact_through_kills(lab: Lab, tmp_path: Path) -> None:
    cluster = lab.start_cluster(controllers=1, settings=SETTINGS)
    for topic in ("orders", "payments", "paid"):
        create_topic(cluster, topic, PARTITIONS)
    settings = {**SHORT_WAITS, "enable.idempotence": True}
    orders, payments = Writer(cluster, "orders", settings), Writer(cluster, "payments", settings)
    start_ms = int(time.time() * 1000)

    def customer(order: int) -> str:
        return f"customer{order % CUSTOMERS}"

    def time_ms(order: int) -> int:
        return start_ms + order * ORDER_INTERVAL_MS

    def is_paid(order: int) -> bool:
        return order % 5 != 0

    def write(order: int) -> None:
        key, partition, at_ms = str(order), order % PARTITIONS, time_ms(order)
        orders.send([customer(order)], key=key, partition=partition, timestamp_ms=at_ms)
        if is_paid(order):
            payments.send([f"payment{order}"], key=key, partition=partition, timestamp_ms=at_ms)

    with closing(PaidOrders(cluster, tmp_path, "counts")) as application:
        for instance in INSTANCES:
            application.launch(instance)
        with feeding(write) as written:
            storm(cluster, [application])
        orders.assert_all_written()
        payments.assert_all_written()
        paid = list(filter(is_paid, written))
        application.await_committed(len(paid))
        counts = final(cluster, application.output).values()

    joined = read(cluster, "paid").values()
    assert sorted(joined) == sorted(f"{customer(order)} payment{order}" for order in paid)

    steps = defaultdict(list)
    for name, window_ms, count in map(str.split, counts):
        steps[name, int(window_ms)].append(int(count))
    totals = Counter((customer(order), time_ms(order) // WINDOW_MS * WINDOW_MS) for order in paid)
    assert steps == {window: list(range(1, total + 1)) for window, total in totals.items()}
