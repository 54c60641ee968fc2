"""Runs the commands of docs/migrating.md as they are written, against Apache Kafka."""

import os
import re
import shlex
import signal
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest

from harness import REPOSITORY, drivers, probe
from harness.child import environment, run
from harness.command import Highwater
from harness.effects import numbered, write
from harness.lab import Lab
from harness.linking import ClusterLink, await_coordinator, new_topic, records, values
from harness.processes import ProcessCluster
from harness.rdkafka import commit_offset, committed_offset
from harness.systems import Kafka, highwater_binary
from harness.waiting import PATIENCE_S, wait_for
from harness.web import Metrics
from link.clusters import SMALL_JVM, start

pytestmark = pytest.mark.only_on("highwater")

TEXT = (REPOSITORY / "docs/migrating.md").read_text()
PREAMBLE = "Before you start"

# The page leaves the replication factors of MirrorMaker's own topics at 3.
ONE_REPLICA = "".join(
    f"{topic}replication.factor=1\\n"
    for topic in (
        "",
        "offset-syncs.topic.",
        "config.storage.",
        "offset.storage.",
        "status.storage.",
    )
)


class Page:
    def __init__(self, directory: Path, addresses: dict[str, str]) -> None:
        _, *parts = re.split(r"(?m)^## (.*)\n", TEXT)
        blocks = (re.findall(r"(?ms)^```sh\n(.*?)^```$", section) for section in parts[1::2])
        titled = zip(parts[::2], blocks, strict=True)
        self._scripts = {title: "".join(code) for title, code in titled if code}
        self.not_run = set(self._scripts) - {PREAMBLE}
        self._directory = directory
        self._shells: list[int] = []

        (directory / "highwater").symlink_to(highwater_binary())
        run([REPOSITORY / "scripts/ecosystem-programs", "mirror"], timeout_s=600)
        java = drivers.ecosystem_java("mirror", "org.apache.kafka.connect.mirror.MirrorMaker")
        mirror = directory / "connect-mirror-maker.sh"
        mirror.write_text(
            f'#!/bin/sh\nprintf \'{ONE_REPLICA}\' >>"$1"\nexec {shlex.join(map(str, java))} "$@"\n'
        )
        mirror.chmod(0o755)
        path = f"{directory}{os.pathsep}{os.environ['PATH']}"
        self._variables = environment({**addresses, "PATH": path})

    def run(self, title: str) -> str:
        self.not_run.discard(title)
        shell = subprocess.Popen(
            ["sh", "-euc", self._scripts[PREAMBLE] + self._scripts[title]],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            cwd=self._directory,
            env=self._variables,
            start_new_session=True,
        )
        self._shells.append(shell.pid)
        output, _ = shell.communicate(timeout=2 * PATIENCE_S)
        print(f"## {title}\n{output}")
        assert shell.returncode == 0, output
        return output

    def close(self) -> None:
        """Ends what the last section has left running."""
        with suppress(ProcessLookupError, IndexError):
            os.killpg(self._shells.pop(), signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_every_command_has_the_effect_that_the_page_says(
    lab: Lab, highwater: Highwater, tmp_path: Path
) -> None:
    kafka, ours, standby = start(lab, system=Kafka(variables=SMALL_JVM)), start(lab), start(lab)
    new_topic(kafka, "orders")
    write(kafka, "orders", numbered(10))
    await_coordinator(kafka, "billing")
    commit_offset(kafka, "billing", "orders", 4)
    addresses = {"KAFKA": kafka.bootstrap, "BROKERS": ours.bootstrap, "STANDBY": standby.bootstrap}
    with closing(Page(tmp_path, addresses)) as page:
        assert "would copy 1 topic with 1 partition" in page.run("Check what carries over")
        page.run("Start the copy")
        page.run("Change your mind")
        assert probe.partitions(ours.bootstrap, "orders") == []

        page.run("Start the copy")
        assert "billing" in page.run("Move")
        assert records(ours, "orders") == records(kafka, "orders")
        assert committed_offset(ours, "billing", "orders") == 4

        page.run("Keep a way back")

        def after_a_test_record() -> list[str]:
            write(ours, "orders", ["test"])
            return values(kafka, "orders")

        wait_for("MirrorMaker", after_a_test_record, lambda it: "test" in it, within_s=600)
        write(ours, "orders", ["new"])
        back = wait_for("the way back", lambda: values(kafka, "orders"), lambda it: "new" in it)
        assert [value for value in back if value != "test"] == [*numbered(10), "new"]
        page.close()

        expected = records(ours, "orders")
        page.run("Keep a standby")
        ClusterLink(highwater, standby, "primary").await_copied("orders", len(expected))
        ours.kill(1)
        assert "may be missing" in page.run("Fail over to the standby")
        write(standby, "orders", ["taken over"])
        assert records(standby, "orders")[:-1] == expected
        assert page.not_run == set()


def test_every_metric_that_replaces_one_of_kafkas_exists(target: ProcessCluster) -> None:
    scraped = Metrics(target.urls[1]).names
    # Some appear only once there is something to count.
    pages = (page for page in REPOSITORY.glob("docs/**/*.md") if page.stem != "migrating")
    described = "".join(page.read_text() for page in pages)
    named = set(re.findall(r"`((?:highwater|process)_\w+)`", TEXT))
    assert len(named) > 25
    assert {name for name in named - scraped if f"`{name}" not in described} == set()
