"""Controllers are added and removed while clients work, with `highwater` or Kafka's tool."""

import json
import re
import shutil
import time
from pathlib import Path

import pytest

from harness.checked import checked_workload
from harness.command import Highwater
from harness.lab import Lab
from harness.processes import ProcessCluster
from harness.secured import add_settings
from operations.quorum import (
    ask_json,
    await_voters,
    command,
    create,
    lay_out,
    use_bootstrap_servers,
)

pytestmark = [pytest.mark.only_on("highwater"), pytest.mark.timeout(600)]


def trial(lab: Lab, brokers: int = 3) -> ProcessCluster:
    """Every file names only controller 101. Controllers 102 and 103 run, and wait to be added."""
    cluster = lay_out(lab, brokers=brokers)
    use_bootstrap_servers(cluster, [101])
    cluster.start(101, *cluster.brokers)
    cluster.launch(102, 103)
    for node in (102, 103):
        cluster.await_log(node, "`highwater controllers add` makes it one")
    return cluster


def add(cluster: ProcessCluster, node: int) -> tuple[str | int, ...]:
    return ("controllers", "add", node, cluster.nodes[node].address, "--yes")


def test_one_controller_grows_to_three_and_is_replaced_under_kills(
    lab: Lab, highwater: Highwater, tmp_path: Path
) -> None:
    cluster = trial(lab)
    create(cluster)
    with checked_workload(cluster, tmp_path / "history.jsonl") as workload:
        assert b"An even number" in command(cluster).succeeds(*add(cluster, 102))

        # The command and the active controller die as soon as the change is accepted.
        adding = highwater.start(*add(cluster, 103), "--bootstrap-server", cluster.bootstrap)
        cluster.await_log(101, "the controllers are now [101, 102, 103]")
        adding.kill()
        cluster.kill(101)
        cluster.start(101)
        await_voters(cluster, [101, 102, 103])

        # Its file names only itself, as when it founded the cluster.
        cluster.kill(101)
        shutil.rmtree(cluster.processes[101].data)
        cluster.start(101)
        # If nobody calls it in time, it founds a cluster first, and then gives that up.
        cluster.await_log(101, "this controller is blank, and rejoins the cluster")
        await_voters(cluster, [101, 102, 103])

        cluster.kill(101)
        left = ask_json(cluster, "controllers", "remove", 101, "--yes")
        assert [each["id"] for each in left["controllers"]] == [102, 103]
        cluster.kill(1)
        cluster.start(1)
        command(cluster).succeeds("health", "--wait")
        workload.await_writes_since(time.monotonic())
        events = command(cluster).succeeds("events").decode()
        assert "controller 101 is removed; the controllers are now [102, 103]" in events


def test_a_change_that_cannot_work_names_its_cause_and_changes_nothing(lab: Lab) -> None:
    cluster = trial(lab, brokers=1)
    highwater, nodes = command(cluster), cluster.nodes
    cluster.kill(103)
    for arguments, cause in [
        (("add", 101, nodes[101].address), "already a voter"),
        (("add", 103, nodes[103].address), "Start it with an empty directory"),
        (("add", 104, nodes[102].address), "reached node 102 in place of node 104"),
        (("add", 1, nodes[1].address), "not a controller's listener"),
        (("add", 104, "0.0.0.0:9093"), "Give the host and the port"),
        (("remove", 102), "no controller 102"),
        (("remove", 101), "only voter"),
    ]:
        assert cause in highwater.fails("controllers", *arguments, "--yes")
    assert "not changed" in highwater.fails(*add(cluster, 102)[:-1], stdin=b"no\n")
    assert "--json needs --yes" in highwater.fails(*add(cluster, 102)[:-1], "--json")
    await_voters(cluster, [101])


@pytest.mark.slow
def test_a_list_of_voters_can_name_the_new_controllers_first(lab: Lab) -> None:
    cluster = lay_out(lab, brokers=1)
    first = cluster.processes[101]
    shipped = first.properties.read_text()
    add_settings(first, {"controller.quorum.voters": f"101@{first.address}"})
    cluster.start(101, 1)
    cluster.stop(101)
    first.properties.write_text(shipped)
    cluster.start(101)

    cluster.launch(102, 103)
    for node in (102, 103):
        cluster.await_log(node, "makes it one")
        command(cluster).succeeds(*add(cluster, node))
    active = await_voters(cluster, cluster.controllers)["active"]
    command(cluster).succeeds("controllers", "remove", active, "--yes")
    await_voters(cluster, [node for node in cluster.controllers if node != active])


@pytest.mark.slow
def test_three_controllers_found_a_cluster_from_their_addresses_alone(lab: Lab) -> None:
    cluster = lay_out(lab, brokers=1)
    use_bootstrap_servers(cluster, cluster.controllers)
    cluster.start_all()
    cluster.kill(await_voters(cluster, cluster.controllers)["active"])
    create(cluster)


@pytest.mark.slow
def test_kafkas_tool_adds_and_removes_a_controller(lab: Lab) -> None:
    cluster = trial(lab, brokers=1)
    tools, file = lab.stock_tools(cluster), str(cluster.processes[102].properties)
    assert "Added controller 102" in tools.run(
        "metadata-quorum", "--command-config", file, "add-controller"
    )
    status = tools.run("metadata-quorum", "describe", "--status")
    [voters] = re.findall(r"(?m)^CurrentVoters:\s+(.*)$", status)
    directories = {voter["id"]: voter["directoryId"] for voter in json.loads(voters)}
    assert list(directories) == [101, 102]

    remove = ("remove-controller", "--controller-id", "101", "--controller-directory-id")
    assert "has the directory" in tools.failure("metadata-quorum", *remove, directories[102])
    tools.run("metadata-quorum", *remove, directories[101])
    await_voters(cluster, [102])
    # The file that the tool read does not make the directory look like Kafka's.
    cluster.stop(102)
    cluster.start(102)
