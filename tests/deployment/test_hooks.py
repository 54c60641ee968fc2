"""What a pod runs before it stops, with the file of addresses that the image names."""

import time
from pathlib import Path

import pytest

from harness.command import Highwater
from harness.lab import Lab
from harness.processes import ProcessCluster
from harness.rdkafka import create_topic
from harness.state import wait_for_partitions
from harness.systems import Highwater as System


def test_can_stop_waits_until_its_own_node_can_be_spared(
    lab: Lab, highwater: Highwater, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    variables = {"HIGHWATER_ADDRESS_FILE": str(tmp_path / "addresses")}
    cluster = ProcessCluster(System(), lab.new_directory(), controllers=1)
    cluster.processes[2].system = System(variables=variables)
    lab.adopt(cluster)
    cluster.start_all()
    create_topic(cluster, "orders")
    cluster.stop(1)
    wait_for_partitions(cluster, "orders", "two in its ISR", lambda state: state.isr == {2, 3})
    assert highwater.run("can-stop").returncode == 2

    monkeypatch.setenv(*variables.popitem())
    hook = highwater.start("can-stop", "--wait", 60)
    started = time.monotonic()
    refused = highwater.run("can-stop", "--wait", 1)
    assert time.monotonic() - started >= 1
    assert (refused.returncode, b"orders-0" in refused.stdout) == (1, True)
    assert hook.exit_code() is None

    monkeypatch.undo()
    cluster.start(1)
    assert hook.wait() == 0
