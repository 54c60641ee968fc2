"""A cluster with HTTP on, and the commands that ask it."""

import json
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode

from harness import web
from harness.cluster import Settings
from harness.command import Argument, Highwater
from harness.lab import Lab
from harness.link import Link
from harness.processes import ProcessCluster
from harness.waiting import wait_for


class Watched:
    def __init__(
        self,
        lab: Lab,
        *,
        brokers: int = 3,
        controllers: int = 1,
        settings: Settings | None = None,
        own_settings: Mapping[int, Settings] | None = None,
    ) -> None:
        cluster = lab.start_cluster(
            brokers=brokers,
            controllers=controllers,
            settings=settings,
            own_settings=own_settings,
            http=True,
        )
        assert isinstance(cluster, ProcessCluster)
        self.cluster = cluster
        self.command.succeeds("health", "--wait")

    @classmethod
    def of(cls, cluster: ProcessCluster) -> Self:
        """For a running cluster of a shape that the lab does not make."""
        watched = cls.__new__(cls)
        watched.cluster = cluster
        return watched

    @property
    def command(self) -> Highwater:
        """For commands that run in the foreground, against the live brokers."""
        return Highwater(Path(), ("--bootstrap-server", self.cluster.bootstrap))

    @property
    def bare_command(self) -> Highwater:
        """For commands that name their own broker."""
        return Highwater(Path())

    def text(self, *arguments: Argument, code: int = 0) -> str:
        result = self.command.run(*arguments)
        assert result.returncode == code, (result.stdout + result.stderr).decode()
        return result.stdout.decode()

    def json(self, *arguments: Argument, code: int = 0) -> Any:
        return json.loads(self.text(*arguments, "--json", code=code))

    def page(self, node: int, query: str = "") -> Any:
        """What the node's page is drawn from."""
        status, body = web.request(self.cluster.urls[node], f"/page.json?{query}")
        assert status == 200, body
        return json.loads(body)

    def view(self, node: int, view: str, /, **query: str | int) -> Any:
        """What one view of the node's console is drawn from."""
        path = f"/console/{view}.json?{urlencode(query)}"
        status, body = web.request(self.cluster.urls[node], path)
        assert status == 200, body
        return json.loads(body)

    def append(self, topic: str, records: bytes, *, partition: int = 0, leader: int = 1) -> None:
        """Writes one batch just as it is."""
        data = [{"name": topic, "partition_data": [{"index": partition, "records": records}]}]
        with closing(Link(self.cluster.nodes[leader].address, "watched")) as link:
            answer = link.ask("Produce", 9, acks=-1, timeout_ms=30_000, topic_data=data)
        assert answer["responses"][0]["partition_responses"][0]["error_code"] == 0, answer

    def events(self, *topic: str) -> list[Any]:
        return [json.loads(line) for line in self.text("events", *topic, "--json").splitlines()]

    def create(self, topic: str, replicas: str, *configs: str) -> None:
        options = (word for config in configs for word in ("--config", config))
        self.text("topics", "create", topic, "--replica-assignment", replicas, *options)
        self.partition(topic, "healthy")

    def write(self, topic: str, *values: str, acks: str = "all") -> None:
        lines = "".join(f"{value}\n" for value in values).encode()
        self.command.succeeds("produce", topic, "--acks", acks, stdin=lines)

    def partition(self, topic: str, status: str | None = None) -> Any:
        """What `explain` says of the topic's first partition, once it has this status."""
        return wait_for(
            f"{topic} to be {status}",
            lambda: self.json("explain", topic)["partitions"][0],
            lambda partition: status in (None, partition["status"]),
        )
