"""Kafka Connect with an exactly-once source, which is applications/CountingSource.java."""

import json
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import pytest

from exactly_once.storm import INSTANCES, RECOVERY_S, SETTINGS, Application, storm
from harness import drivers
from harness.child import Command
from harness.cluster import Cluster
from harness.lab import Lab
from harness.output import PARTITIONS, final
from harness.ports import LOOPBACK, free_ports
from harness.waiting import PATIENCE_S, wait_for

TASKS = 4
WORKER = {
    "group.id": "connect",
    "exactly.once.source.support": "enabled",
    "config.storage.topic": "connect-configs",
    "offset.storage.topic": "connect-offsets",
    "offset.storage.partitions": 3,
    "status.storage.topic": "connect-status",
    "key.converter": "org.apache.kafka.connect.storage.StringConverter",
    "value.converter": "org.apache.kafka.connect.storage.StringConverter",
    "plugin.discovery": "service_load",
    "heartbeat.interval.ms": 200,
    "session.timeout.ms": 6000,
    "scheduled.rebalance.max.delay.ms": 0,
}
CONNECTOR = {
    "connector.class": "CountingSource",
    "tasks.max": TASKS,
    "exactly.once.support": "required",
    "transaction.boundary": "interval",
    "transaction.boundary.interval.ms": 500,
}


class Workers(Application):
    def __init__(self, cluster: Cluster, directory: Path) -> None:
        super().__init__(cluster, directory, "numbers")
        self._addresses = [f"{LOOPBACK}:{port}" for port in free_ports(len(INSTANCES))]

    def command(self, instance: int) -> Command:
        listener = f"http://{self._addresses[instance]}"
        settings = {**WORKER, "bootstrap.servers": self.bootstrap, "listeners": listener}
        properties = self.directory / f"worker{instance}.properties"
        properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        return [*drivers.java("org.apache.kafka.connect.cli.ConnectDistributed"), properties]

    def owns(self, instance: int) -> Callable[[str], bool]:
        status = self._try(instance, "GET", "status") or {"tasks": []}
        assert not [task for task in status["tasks"] if task["state"] == "FAILED"], status
        ids = {
            f"connect-counter-{task['id']}"
            for task in status["tasks"]
            if (task["state"], task["worker_id"]) == ("RUNNING", self._addresses[instance])
        }
        return lambda transactional_id: transactional_id in ids

    def call(self, method: str, path: str, body: object = None) -> Any:
        """Asks about the connector, until the workers have started or rebalanced."""
        return wait_for(
            f"a worker to accept {method} {path}",
            lambda: self._try(0, method, path, body),
            lambda answer: answer is not None,
            within_s=RECOVERY_S,
        )

    def _try(self, instance: int, method: str, path: str, body: object = None) -> Any:
        self.committed()
        connection = HTTPConnection(self._addresses[instance], timeout=PATIENCE_S)
        with suppress(OSError), closing(connection):
            text, headers = json.dumps(body) if body else None, {"Content-Type": "application/json"}
            connection.request(method, f"/connectors/counter/{path}", text, headers)
            response = connection.getresponse()
            if response.status < 300:
                return json.loads(response.read() or "{}")
        return None


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_source_connector_writes_each_record_once_through_kills(lab: Lab, tmp_path: Path) -> None:
    cluster = lab.start_cluster(controllers=1, settings=SETTINGS)
    with closing(Workers(cluster, tmp_path)) as workers:
        for instance in INSTANCES:
            workers.launch(instance)
        workers.call("PUT", "config", CONNECTOR)
        storm(cluster, [workers])

        workers.call("PUT", "pause")
        wait_for(
            "every task to pause",
            lambda: [task["state"] for task in workers.call("GET", "status")["tasks"]],
            lambda states: states == ["PAUSED"] * TASKS,
            within_s=RECOVERY_S,
        )
        # A paused task keeps its transaction open, and a stopped one commits it.
        workers.call("PUT", "stop")
        output = final(cluster, workers.output)
        stored = workers.call("GET", "offsets")["offsets"]

    ends = {each["partition"]["task"]: each["offset"]["next"] for each in stored}
    assert len(ends) == TASKS
    for index, values in enumerate(output.partitions):
        by_task = sorted(values, key=lambda value: value.split()[0])
        assert by_task == [
            f"{task} {n}" for task in sorted(ends) for n in range(index, ends[task], PARTITIONS)
        ]
