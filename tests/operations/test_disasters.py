"""Every procedure of docs/disasters.md, with `highwater` alone."""

import json
import shutil
import stat
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from harness.checked import checked_workload
from harness.command import Argument, Highwater
from harness.effects import consumer, numbered, overrides, read_and_commit, read_from_start, write
from harness.lab import Lab
from harness.processes import ProcessCluster
from harness.secured import start_tls_cluster
from harness.state import wait_for_full_isr, wait_for_live_leaders
from harness.systems import Highwater as System
from harness.waiting import wait_for
from harness.workload import TOPIC
from operations.quorum import (
    ask_json,
    await_voters,
    command,
    create,
    lay_out,
    lose_logs,
)

pytestmark = [pytest.mark.only_on("highwater"), pytest.mark.timeout(600)]

WITH_ACLS = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
}
RECORDS = numbered(20)


def recover(cluster: ProcessCluster, node: int, *options: Argument) -> Any:
    file = cluster.processes[node].properties
    return json.loads(Highwater(Path()).succeeds("recover", file, *options, "--yes", "--json"))


def from_brokers(cluster: ProcessCluster) -> tuple[str, str]:
    return ("--bootstrap-server", cluster.live_addresses[0])


def await_move(cluster: ProcessCluster) -> None:
    """Waits until the brokers that run have restarted themselves, and serve."""
    for broker in cluster.live_brokers:
        cluster.await_log(broker, "restarting: the quorum has been recovered")
    cluster.await_start(*cluster.live_brokers)


def fill(cluster: ProcessCluster, topic: str) -> None:
    options = ("--partitions", "1", "--config", "retention.ms=123456789")
    command(cluster).succeeds("topics", "create", topic, *options)
    wait_for_full_isr(cluster, topic)
    write(cluster, topic, RECORDS)


def assert_has_records(cluster: ProcessCluster, topic: str) -> None:
    wait_for_full_isr(cluster, topic)
    assert read_from_start(cluster, topic, len(RECORDS)) == RECORDS


def test_the_brokers_alone_bring_everything_back_after_every_controller_is_wiped(
    lab: Lab, highwater: Highwater, tmp_path: Path
) -> None:
    cluster = lay_out(lab, WITH_ACLS)
    cluster.start_all()
    create(cluster)
    fill(cluster, "ledger")
    with closing(consumer(cluster, "billing")) as member:
        read_and_commit(member, "ledger", 5)
    command(cluster).succeeds("acls", "add", "User:shop", "--producer", "--topic", "ledger")
    command(cluster).succeeds("users", "set", "shop", stdin=b"a long password\n")

    def kept() -> list[Any]:
        settings = overrides(cluster, 1, "topic", "ledger")
        return [settings, *(ask_json(cluster, name, "list") for name in ("acls", "users"))]

    before = kept()
    with checked_workload(cluster, tmp_path / "history.jsonl") as workload:
        lose_logs(cluster, *cluster.controllers)

        # The command dies while it waits for an answer, and a broker dies without a quorum.
        file = cluster.processes[102].properties
        highwater.start("recover", file, *from_brokers(cluster), "--yes").kill()
        cluster.kill(3)
        cluster.launch(3)
        cluster.await_log(3, "broker 3 listens")
        findings = recover(cluster, 102, *from_brokers(cluster), "--without-brokers", 3)
        assert (findings["recovered"], findings["acls"], findings["users"]) == (True, 3, 1)
        assert findings["source"].startswith("broker")

        cluster.launch(102)
        cluster.await_log(1, "restarting: the quorum has been recovered")
        cluster.kill(102)
        cluster.start(*cluster.controllers)
        await_move(cluster)
        await_voters(cluster, cluster.controllers)
        workload.await_writes_since(time.monotonic())

        assert kept() == before
        assert_has_records(cluster, "ledger")
        with closing(consumer(cluster, "billing")) as member:
            assert read_and_commit(member, "ledger", 1) == [RECORDS[5]]
        assert b"the quorum was recovered on controller 102" in command(cluster).succeeds("events")
        assert ask_json(cluster, "set-aside")["replicas"] == []
    assert cluster.unclean_elections() == []


def test_backup_and_recover_refuse_what_would_do_harm(lab: Lab, tmp_path: Path) -> None:
    cluster = lay_out(lab, brokers=1)
    cluster.start_all()
    backup, other = tmp_path / "metadata.backup", tmp_path / "notes.txt"
    other.write_text("not a backup")
    assert "is not a backup" in command(cluster).fails("backup", other)
    assert "cannot write" in command(cluster).fails("backup", tmp_path / "nowhere" / "backup")
    for _ in range(2):
        assert ask_json(cluster, "backup", backup)["is_current"]
    copy = cluster.processes[1].data / "highwater.metadata"
    wait_for("the broker's copy", copy.exists)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (backup, copy)} == {0o600}

    def refusal(node: int, *options: Argument, stdin: bytes = b"yes\n") -> str:
        file = cluster.processes[node].properties
        result = Highwater(tmp_path).run("recover", file, *options, stdin=stdin)
        assert result.returncode == 1
        return result.stderr.decode()

    assert "is no controller" in refusal(1)
    assert "controller 101 is running" in refusal(101)
    cluster.stop(101)
    cluster.await_log(102, "leads the quorum")
    create(cluster)
    assert "has an active controller" in refusal(101)

    lose_logs(cluster, 102, 103)
    log = cluster.processes[101].data / "__cluster_metadata" / "quorum.log"
    intact = log.read_bytes()
    assert "--allow-stale" in command(cluster).fails("backup", backup)
    cluster.kill(1)
    assert "--without-brokers 1" in refusal(101)
    assert "nothing was changed" in refusal(101, "--without-brokers", 1, stdin=b"no\n")
    other.write_bytes(backup.read_bytes()[:-1])
    assert "is damaged" in refusal(101, "--backup", other)
    assert "found no metadata" in refusal(102)
    file = cluster.processes[101].properties
    other.write_text(f"{file.read_text()}\nlog.dirs=not-in-this-directory\n")
    assert "is a relative path" in Highwater(tmp_path).fails("recover", other)
    plan = Highwater(tmp_path).succeeds("recover", file, "--without-brokers", 1, "--dry-run")
    assert b"Broker 1 did not answer" in plan
    assert log.read_bytes() == intact


@pytest.mark.slow
def test_a_survivor_rebuilds_a_cluster_of_combined_nodes(lab: Lab, tmp_path: Path) -> None:
    cluster = lay_out(lab, combined=True, log_dirs=2)
    cluster.start_all()
    create(cluster)
    with checked_workload(cluster, tmp_path / "history.jsonl") as workload:
        lose_logs(cluster, 2, 3)
        cluster.stop(1)
        cluster.launch(2, 3)
        for node in (2, 3):
            cluster.await_log(node, "run `highwater recover`")

        findings = recover(cluster, 1)
        assert findings["answered_brokers"] == [1, 2, 3]
        assert Path(findings["old_log"]).exists()
        cluster.launch(1)
        await_move(cluster)
        await_voters(cluster, [1, 2, 3])
        workload.await_writes_since(time.monotonic())


@pytest.mark.slow
def test_topics_that_are_newer_than_the_backup_are_taken_back_in(lab: Lab, tmp_path: Path) -> None:
    cluster = lay_out(lab)
    cluster.start_all()
    create(cluster)
    fill(cluster, "earlier")
    command(cluster).succeeds("backup", tmp_path / "backup")
    fill(cluster, "later")
    with checked_workload(cluster, tmp_path / "history.jsonl", has_outage=True) as workload:
        lose_logs(cluster, *cluster.controllers)
        cluster.kill(*cluster.brokers)
        for broker in cluster.brokers:
            (cluster.processes[broker].data / "highwater.metadata").unlink()
        cluster.launch(*cluster.brokers)
        for broker in cluster.brokers:
            cluster.await_log(broker, "still waiting for the controller quorum")

        findings = recover(cluster, 101, "--backup", tmp_path / "backup")
        assert findings["source"] == "the backup"
        assert findings["adopted_topics"] == ["__consumer_offsets", "later"]
        cluster.start(*cluster.controllers)
        await_move(cluster)
        workload.await_writes_since(time.monotonic())
        for topic, retention_ms in (("earlier", "123456789"), ("later", "-1")):
            assert_has_records(cluster, topic)
            assert overrides(cluster, 1, "topic", topic)["retention.ms"] == retention_ms


@pytest.mark.slow
def test_a_broker_and_a_controller_that_were_down_join_later(lab: Lab, tmp_path: Path) -> None:
    cluster = lay_out(lab)
    cluster.start_all()
    create(cluster)
    with checked_workload(cluster, tmp_path / "history.jsonl") as workload:
        cluster.kill(1, 103)
        lose_logs(cluster, 101, 102)
        findings = recover(cluster, 101, *from_brokers(cluster), "--without-brokers", 1)
        assert (findings["waiting_partitions"], findings["answered_brokers"]) == ([], [2, 3])
        cluster.start(101)
        await_move(cluster)
        wait_for_live_leaders(cluster, TOPIC)
        workload.await_writes_since(time.monotonic())

        cluster.start(1, 102, 103)
        await_voters(cluster, cluster.controllers)
        assert list(cluster.processes[103].data.glob("__cluster_metadata/quorum.log.before-*"))
    assert cluster.unclean_elections() == []


@pytest.mark.slow
def test_wiped_controllers_that_founded_an_empty_cluster_give_it_up(lab: Lab) -> None:
    cluster = lay_out(lab)
    cluster.start_all()
    fill(cluster, "ledger")
    lose_logs(cluster, *cluster.controllers)
    cluster.start(*cluster.controllers)

    cluster.stop(101)
    recover(cluster, 101, *from_brokers(cluster))
    cluster.start(101)
    await_move(cluster)
    await_voters(cluster, cluster.controllers)
    assert_has_records(cluster, "ledger")


@pytest.mark.slow
def test_a_broker_whose_program_was_replaced_on_disk_still_restarts(
    lab: Lab, tmp_path: Path
) -> None:
    cluster = lay_out(lab, brokers=1)
    program = Path(shutil.copy(System().binary, tmp_path))
    cluster.processes[1].system = System(binary=program)
    cluster.start_all()
    program.unlink()
    program.symlink_to(System().binary)
    lose_logs(cluster, *cluster.controllers)

    recover(cluster, 101, *from_brokers(cluster))
    cluster.start(101)
    await_move(cluster)
    command(cluster).succeeds("topics", "create", "ledger")


@pytest.mark.slow
def test_a_cluster_with_tls_is_recovered_with_the_controllers_own_certificate(lab: Lab) -> None:
    cluster = start_tls_cluster(lab, brokers=1, controllers=3, combined=False)
    highwater = Highwater(Path(), ("--command-config", cluster.client_file))
    through = ("--bootstrap-server", cluster.bootstrap)
    highwater.succeeds("topics", "create", "ledger", *through)
    highwater.succeeds("produce", "ledger", *through, stdin=b"paid\n")
    lose_logs(cluster, *cluster.controllers)

    recover(cluster, 101, *from_brokers(cluster))
    cluster.start(*cluster.controllers)
    await_move(cluster)
    highwater.succeeds("health", "--wait", *through)
    read = highwater.succeeds(
        "consume", "ledger", "--from-beginning", "--max-messages", 1, *through
    )
    assert read == b"paid\n"


@pytest.mark.slow
def test_a_cold_copy_of_the_whole_cluster_starts_at_other_addresses(lab: Lab) -> None:
    original = lay_out(lab)
    original.start_all()
    fill(original, "ledger")
    # So that the metadata holds the controllers' addresses.
    command(original).succeeds("controllers", "remove", 103, "--yes")
    original.stop(*original.brokers)
    original.stop(*original.controllers)

    copy = lay_out(lab)
    for node, process in original.processes.items():
        shutil.copytree(process.data, copy.processes[node].data)
    copy.start(101, 102, *copy.brokers)
    assert_has_records(copy, "ledger")
    listed = await_voters(copy, [101, 102])["controllers"]
    assert [each["address"] for each in listed] == [copy.nodes[it].address for it in (101, 102)]
    assert copy.unclean_elections() == []
