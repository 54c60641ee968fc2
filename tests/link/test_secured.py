"""A source that asks for TLS and a login, and its ACLs."""

from pathlib import Path

import pytest

from harness.command import Highwater
from harness.effects import numbered, write
from harness.lab import Lab
from harness.linking import ClusterLink, new_topic, values
from harness.logins import ADMIN, password_of
from harness.processes import ProcessCluster
from harness.rdkafka import commit_offset
from harness.secured import SCRAM, login, start_tls_cluster, stores, write_properties
from harness.waiting import wait_for

pytestmark = pytest.mark.only_on("highwater")

AUTHORIZER = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": f"User:{ADMIN}",
}


@pytest.mark.slow
def test_a_login_needs_only_to_read_and_stays_secret_and_acls_follow(
    lab: Lab, tmp_path: Path
) -> None:
    source = start_tls_cluster(lab, AUTHORIZER, users=["copier"])
    target = start_tls_cluster(lab, AUTHORIZER, users=[])
    ours = Highwater(tmp_path, ("--command-config", target.client_file))
    link = ClusterLink(ours, target, "old")
    theirs = ClusterLink(
        Highwater(tmp_path, ("--command-config", source.client_file)), source, ""
    ).command
    new_topic(source, "orders")
    write(source, "orders", numbered(3))
    for operation in ("read", "describe-configs"):
        theirs.succeeds("acls", "add", "User:copier", "--operation", operation, "--topic", "*")
    theirs.succeeds("acls", "add", "User:copier", "--operation", "describe", "--cluster")
    reader = ("User:alice", "--operation", "read", "--topic", "orders")
    theirs.succeeds("acls", "add", *reader)

    # The brokers never see this file.
    authority = tmp_path / "authority.pem"
    authority.write_bytes(source.authority.certificate.read_bytes())
    settings = {
        "security.protocol": "SASL_SSL",
        **stores(None, source.authority),
        "ssl.truststore.location": str(authority),
        "sasl.mechanism": SCRAM,
        "sasl.jaas.config": login(SCRAM, "copier"),
    }
    good = write_properties(tmp_path / "good", settings)
    good.write_bytes(b"\xef\xbb\xbf" + good.read_bytes().replace(b"\n", b"\r\n"))
    bad = write_properties(tmp_path / "bad", {**settings, "sasl.jaas.config": login(SCRAM, "eve")})
    here = ("--from", source.bootstrap)
    assert "TLS" in link.refusal("create", *here)
    refusal = link.refusal("create", *here, "--source-config", bad)
    assert password_of("eve") not in refusal

    link.create(source, "--source-config", good, "--acls")
    authority.unlink()
    target.stop(1)
    target.start(1)
    write(source, "orders", ["later"])
    link.await_copied("orders", 4)
    assert values(target, "orders") == [*numbered(3), "later"]

    assert b"alice" in link.command.succeeds("acls", "list")
    link.command.succeeds("acls", "add", "User:bob", *reader[1:])
    theirs.succeeds("acls", "remove", *reader)
    wait_for("the removal", lambda: b"alice" not in link.command.succeeds("acls", "list"))
    assert b"bob" in link.command.succeeds("acls", "list")

    commit_offset(source, "private", "orders", 1)
    assert 'group "private": the source denies' in link.refusal("promote", "--yes")

    events = link.command.succeeds("events").decode()
    assert any("created link old" in line and ADMIN in line for line in events.splitlines())
    for shown in (events, link.run("status", "--json"), target.nodes[1].log()):
        assert password_of("copier") not in shown


def test_a_client_certificate_is_read_where_the_command_runs(
    lab: Lab, highwater: Highwater, target: ProcessCluster, tmp_path: Path
) -> None:
    source = start_tls_cluster(lab)
    new_topic(source, "certified")
    write(source, "certified", numbered(3))
    store = source.admin.pkcs12("store-password")
    settings = {
        "security.protocol": "SSL",
        **stores(None, source.authority),
        "ssl.keystore.type": "PKCS12",
        "ssl.keystore.location": str(store),
        "ssl.keystore.password": "store-password",
    }
    link = ClusterLink(highwater, target, "certified")
    link.create(source, "--source-config", write_properties(tmp_path / "source", settings))
    link.await_copied("certified", 3)
    link.run("delete", "--yes")
