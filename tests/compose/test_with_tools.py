"""The image that has a shell and Apache Kafka's tools."""

import re
from pathlib import Path

import pytest

from harness import REPOSITORY, drivers, images
from harness.child import run
from harness.compose import ComposeCluster
from harness.lab import Lab
from harness.state import wait_for_full_isr

pytestmark = [pytest.mark.only_on("compose"), pytest.mark.slow, pytest.mark.timeout(900)]


def test_the_manuals_walkthrough_runs_in_the_brokers_containers(lab: Lab) -> None:
    manual = (REPOSITORY / "docs/deploying.md").read_text()
    section = manual.split("### Kafka's tools in the containers")[1]
    start, walkthrough = re.findall(r"(?ms)^```sh\n(.*?)^```$", section)[:2]
    assert "-f docker-compose.yml -f docker-compose.tools.yml up" in start

    images.stand_in("java")
    cluster = ComposeCluster(lab.new_directory(), "docker-compose.tools.yml")
    lab.adopt(cluster)
    cluster.start_all()
    printed = run(["sh", "-euc", walkthrough], timeout_s=300).stdout
    assert printed.splitlines() == ["Created topic greetings.", "hello"]

    # A clean stop shows that the script which starts the node passes the signal on.
    cluster.stop(1)
    cluster.start(1)
    wait_for_full_isr(cluster, "greetings")
    listing = ["kafka-topics.sh", "--bootstrap-server", "kafka1:9092", "--list"]
    assert "greetings" in cluster.compose("run", "--rm", "-T", "tools", *listing)


def test_testcontainers_starts_it_in_place_of_apache_kafka(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    # Without these, it would pull images.
    monkeypatch.setenv("TESTCONTAINERS_HOST_OVERRIDE", "127.0.0.1")
    monkeypatch.setenv("TESTCONTAINERS_RYUK_DISABLED", "true")
    monkeypatch.setenv("TESTCONTAINERS_CHECKS_DISABLE", "true")
    run([REPOSITORY / "scripts/ecosystem-programs", "testcontainers"], timeout_s=600)
    with images.built(tmp_path, "with-tools") as image:
        round_trip = drivers.ecosystem_java("testcontainers", "RoundTrip")
        record, *topics = run([*round_trip, image], timeout_s=300).stdout.splitlines()
    assert record == "hello"
    assert "greetings" in "\n".join(topics)
