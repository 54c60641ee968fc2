"""Secures a running plaintext cluster with the settings of docs/security/tls.md, under load."""

import itertools
import re
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from harness import REPOSITORY, logins, probe, systems
from harness.certificates import Authority
from harness.checked import checked_workload
from harness.command import Highwater
from harness.lab import Lab
from harness.ports import LOOPBACK, free_ports
from harness.processes import ProcessCluster
from harness.rdkafka import Member, Writer, create_topic
from harness.secured import SCRAM, add_settings, login, stores, write_properties
from harness.wire import OPEN, usual_access
from harness.workload import PARTITIONS, TOPIC

pytestmark = pytest.mark.only_on("highwater")

SETTINGS = {"offsets.topic.num.partitions": 1, "group.initial.rebalance.delay.ms": 0}
WRITE_INTERVAL_S = 0.02


def rounds() -> list[str]:
    page = (REPOSITORY / "docs/security/tls.md").read_text()
    procedure = page.split("## Secure a running cluster")[1].split("\n## ")[0]
    return re.findall(r"(?ms)^```properties\n(.*?)^```$", procedure)


class Site:
    """Puts its own addresses, files and passwords in place of the page's."""

    def __init__(self, cluster: ProcessCluster, directory: Path) -> None:
        self._cluster = cluster
        self.old = {node: process.address for node, process in cluster.nodes.items()}
        ports = (f"{LOOPBACK}:{port}" for port in free_ports(2 * len(self.old)))
        unused = (address for address in ports if address not in self.old.values())
        self.new = dict(zip(self.old, unused, strict=False))
        self.authority = Authority(directory / "authority")
        self._key_store = self.authority.issue("/CN=node").key_store
        self._highwater = Highwater(directory, ("--bootstrap-server", cluster.bootstrap))
        java = {"security.protocol": "SASL_SSL", **stores(None, self.authority)}
        java |= {"sasl.mechanism": SCRAM, "sasl.jaas.config": login(SCRAM, "admin")}
        self._client_file = write_properties(directory / "client.properties", java)

    def roll(self, block: str) -> None:
        for node in (*self._cluster.controllers, *self._cluster.brokers):
            self._highwater.succeeds("health", "--wait")
            self._highwater.succeeds("can-stop", node)
            self._cluster.stop(node)
            add_settings(self._cluster.processes[node], self._settings(block, node))
            self._cluster.start(node)
        self._highwater.succeeds("health", "--wait")

    def move_clients(self) -> None:
        """From now on the test itself uses only the new listeners."""
        options = ("--command-config", self._client_file)
        access = replace(logins.scram("admin"), tls=self.authority.context())
        for node, process in self._cluster.processes.items():
            process.address, usual_access[self.new[node]] = self.new[node], access
            process.system = systems.Highwater(ready_options=options)
        self._highwater.options = ("--bootstrap-server", self._cluster.bootstrap, *options)
        self._cluster.client = {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(self.authority.certificate),
            "sasl.mechanism": SCRAM,
            "sasl.username": "admin",
            "sasl.password": logins.password_of("admin"),
        }

    def may_a_stranger_read(self) -> bool:
        answer = self._highwater.run("can-i", "read", "topic", "old", "--as", "User:stranger")
        assert not answer.stderr, answer.stderr
        return answer.returncode == 0

    def forget(self) -> None:
        for address in self.new.values():
            usual_access.pop(address, None)

    def _settings(self, block: str, node: int) -> dict[str, str]:
        role = "broker" if node in self._cluster.brokers else "controller"
        sections = re.findall(r"(?m)^# (?:Every|Each) (\w+).*\n((?:.+\n)*)", block)
        text = "".join(lines for whose, lines in sections if whose in ("node", role))
        for written, own in {
            "HOST:9092": self.old[node],
            "HOST:9093": self.old[node],
            "HOST:9094": self.new[node],
            "HOST:9095": self.new[node],
            **{f"c{voter}:9095": self.new[voter] for voter in self._cluster.controllers},
            "/etc/highwater/node.pem": str(self._key_store),
            "/etc/highwater/ca.pem": str(self.authority.certificate),
        }.items():
            text = text.replace(written, own)
        lines = re.sub(r"\\\n *", "", text).splitlines()
        return dict(line.split("=", 1) for line in lines if line)


@contextmanager
def plaintext_writes(cluster: ProcessCluster, values: list[str]) -> Iterator[None]:
    writer, stop = Writer(cluster, "old", {"enable.idempotence": True}), threading.Event()

    def write() -> None:
        for number in itertools.count():
            values.append(str(number))
            writer.send(values[-1:])
            if stop.wait(WRITE_INTERVAL_S):
                return

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            yield
        finally:
            stop.set()
        writing.result()
    writer.assert_all_written()


@pytest.mark.slow
def test_four_rounds_of_restarts_lose_no_record_and_fence_no_running_broker(
    lab: Lab, tmp_path: Path
) -> None:
    cluster = lab.start_cluster(settings=SETTINGS)
    assert isinstance(cluster, ProcessCluster)
    create_topic(cluster, TOPIC, len(PARTITIONS))
    create_topic(cluster, "old")
    site, (add, switch, close, deny) = Site(cluster, tmp_path), rounds()
    written: list[str] = []

    with ExitStack() as until_the_end:
        until_the_end.callback(site.forget)
        with plaintext_writes(cluster, written):
            site.roll(add)
            site.move_clients()
            until_the_end.enter_context(checked_workload(cluster, tmp_path / "history.jsonl"))
            site.roll(switch)
        site.roll(close)
        assert site.may_a_stranger_read()
        site.roll(deny)
        assert not site.may_a_stranger_read()

        assert not any(probe.answers(address, OPEN) for address in site.old.values())
        with Member(cluster, "old", "audit") as member:
            assert member.read(len(written)) == written
        logs = "".join(node.log() for node in cluster.nodes.values())
        assert (
            re.findall(r".*(?:although it is running| refused 127|unclean election).*", logs) == []
        )
        assert re.findall(r".*left the ISR: no fetch.*", logs) == []
