"""TLS on every listener: who gets in, what each mistake is told, and certificates that change."""

import json
import re
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

from harness import REPOSITORY, changes, probe, web
from harness.certificates import DAY_S, Authority
from harness.cluster import Settings
from harness.command import Highwater
from harness.lab import Lab
from harness.link import Link
from harness.logins import start_sasl_cluster
from harness.ports import LOOPBACK
from harness.rdkafka import Member, Writer, create_partition
from harness.secured import (
    AUTHORIZER,
    TlsCluster,
    add_settings,
    lay_out_tls_cluster,
    start_tls_cluster,
    stores,
    write_properties,
)
from harness.waiting import PATIENCE_S, wait_for
from harness.wire import OPEN, Access, Api, Connection, connect

pytestmark = pytest.mark.only_on("highwater")

SMALL: Settings = {"offsets.topic.num.partitions": 1, "group.initial.rebalance.delay.ms": 0}


def commands(cluster: TlsCluster, directory: Path) -> Highwater:
    options = ("--bootstrap-server", cluster.bootstrap, "--command-config", cluster.client_file)
    return Highwater(directory, options)


def shown(address: str, access: Access) -> bytes | None:
    with connect(address, access) as connection:
        assert isinstance(connection, ssl.SSLSocket)
        return connection.getpeercert(binary_form=True)


def with_https(lab: Lab, settings: Settings | None = None) -> tuple[TlsCluster, str]:
    cluster = lay_out_tls_cluster(lab, settings, http=True)
    url = cluster.urls[1].replace("http:", "https:")
    add_settings(cluster.processes[1], {"http.listener": url})
    return cluster, url


@pytest.fixture(scope="module")
def node(module_lab: Lab) -> TlsCluster:
    return start_tls_cluster(module_lab, SMALL)


def test_every_command_takes_a_clients_file(node: TlsCluster, tmp_path: Path) -> None:
    highwater = commands(node, tmp_path)
    highwater.succeeds("topics", "create", "orders", "--partitions", 1)
    large = b"".join(b"%d%s\n" % (number, b"x" * 100_000) for number in range(30))
    highwater.succeeds("produce", "orders", stdin=large)
    assert (
        highwater.succeeds("consume", "orders", "--from-beginning", "--max-messages", 30) == large
    )
    for words in (
        "health",
        "events",
        "groups",
        "transactions list",
        "set-aside",
        "upgrade --status",
    ):
        highwater.succeeds(*words.split())
    assert f"--command-config {node.client_file}" in highwater.succeeds("explain").decode()

    bare = Highwater(tmp_path)
    listed = re.findall(r"(?m)^  ([a-z-]+)  ", bare.succeeds("--help").decode())
    for command in set(listed) - {"server", "cluster", "demo", "completions", "help"}:
        assert b"--command-config" in bare.succeeds(command, "--help"), command


def test_a_clients_file_may_name_the_brokers_and_be_saved_on_windows(
    node: TlsCluster, highwater: Highwater, tmp_path: Path
) -> None:
    text = f"{node.client_file.read_text()}bootstrap.servers=SSL://{node.bootstrap}"
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "saved").write_bytes(text.replace("\n", " \r\n").encode(encoding))
        highwater.succeeds("topics", "--command-config", tmp_path / "saved", "list")


def test_both_ends_name_the_cause_of_each_common_mistake(
    node: TlsCluster, highwater: Highwater, tmp_path: Path
) -> None:
    ours, theirs = node.authority, Authority(tmp_path / "theirs", "theirs")
    admin, expired = node.admin.key_store, ours.issue("/CN=old", valid_s=(-2 * DAY_S, -DAY_S))

    def error(settings: Settings) -> str:
        file = write_properties(tmp_path / "client", {"security.protocol": "SSL", **settings})
        return highwater.fails(
            "health", "--bootstrap-server", node.bootstrap, "--command-config", file
        )

    mistakes: list[tuple[Settings, str, str]] = [
        (
            {"security.protocol": "PLAINTEXT"},
            "the port speaks TLS",
            "speaks plaintext to a TLS port",
        ),
        (stores(None, ours), "requires a certificate", "showed no certificate"),
        (stores(admin, theirs), "was not issued by an authority", "does not trust the authority"),
        (
            stores(theirs.issue("/CN=admin").key_store, ours),
            "does not trust the authority",
            "was not issued by an authority",
        ),
        (stores(expired.key_store, ours), "our certificate has expired", "certificate expired at"),
    ]
    for settings, for_the_client, for_the_operator in mistakes:
        assert for_the_client in error(settings)
        node.await_log(1, for_the_operator)

    assert "is a setting of librdkafka" in error(node.client)
    assert "security.protocol must be" in error({"security.protocol": "TLS"})
    assert "cannot read" in highwater.fails("health", "--command-config", tmp_path / "absent")
    by_name = node.bootstrap.replace(LOOPBACK, "localhost")
    wrong_host = highwater.fails("ready", by_name, "--command-config", node.client_file)
    assert f"certificate is for {LOOPBACK}, the name node, and not for localhost" in wrong_host


def test_a_plaintext_port_says_so_and_explain_lists_it_if_others_can_reach_it(
    lab: Lab, node: TlsCluster, highwater: Highwater
) -> None:
    cluster = lay_out_tls_cluster(lab)
    process, everywhere = cluster.processes[1], "PLAINTEXT://0.0.0.0:"
    listeners = re.findall(r"(?m)^listeners=(.*)", process.properties.read_text())[0]
    opened = {
        "listeners": listeners.replace(f"PLAINTEXT://{LOOPBACK}:", everywhere),
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:SSL",
    }
    add_settings(process, opened)
    cluster.launch(1)
    wait_for("the node to be ready", lambda: probe.answers(process.address, OPEN))

    error = highwater.fails("ready", process.address, "--command-config", node.client_file)
    assert "the port speaks plaintext, and we spoke TLS" in error
    cluster.await_log(1, "it speaks TLS to a plaintext port")

    explained = highwater.succeeds("explain", "--bootstrap-server", process.address).decode()
    assert (
        "RISK: open listener\n  The listener PLAINTEXT of node 1 is not on a loopback" in explained
    )
    assert "CONTROLLER" not in explained
    highwater.succeeds("health", "--bootstrap-server", process.address)


def test_a_certificates_subject_is_mapped_to_the_user_that_has_the_rights(lab: Lab) -> None:
    rules = "RULE:^CN=(.*?),O=shop$/$1/L,RULE:^CN=(node|admin)$/$1/"
    rights = {"authorizer.class.name": AUTHORIZER, "super.users": "User:node;User:admin;User:ann"}
    cluster = start_tls_cluster(lab, {"ssl.principal.mapping.rules": rules, **rights})

    def describe_as(subject: str) -> object:
        access = Access(cluster.authority.context(cluster.authority.issue(subject, [])))
        with closing(Link(cluster.bootstrap, "test", access)) as link:
            answer = link.ask("DescribeLogDirs", 3, topics=None)
        return answer.get("error_code", answer["outcome"])

    assert describe_as("/O=shop/CN=Ann") == 0
    assert describe_as("/O=shop/CN=Bob") == 31
    assert describe_as("/CN=ann") == "closed"
    cluster.await_log(1, "no rule of ssl.principal.mapping.rules matches CN=ann")


def test_a_renewed_certificate_is_shown_on_every_port_and_a_bad_one_changes_nothing(
    lab: Lab, tmp_path: Path
) -> None:
    cluster, url = with_https(lab)
    cluster.renew(valid_s=(-90 * DAY_S, 5.5 * DAY_S))
    cluster.start_all()
    highwater, text = commands(cluster, tmp_path), cluster.processes[1].properties.read_text()
    ports = [cluster.bootstrap, *re.findall(r"(?:CONTROLLER|https)://([\d.:]+)", text)]

    def metrics() -> web.Metrics:
        return web.Metrics(url, cluster.authority.context())

    assert b"The certificate CN=node of node 1 expires in 5 d" in highwater.succeeds("health")
    assert metrics().get("certificate_expires_soon", channel="HTTP", subject="CN=node") == 1
    for file in ("config/alerts.yml", "docs/security/tls.md"):
        named = re.findall(r"highwater_(?:certificate|tls)_\w+", (REPOSITORY / file).read_text())
        assert set() < set(named) <= metrics().names

    with Connection(cluster.bootstrap) as older:
        renewed = cluster.renew().der
        wait_for("no warning", lambda: metrics().get("certificate_expires_soon") == 0)
        assert [shown(port, cluster.access) for port in ports] == [renewed] * 3
        assert b"certificate" not in highwater.succeeds("health")

        cluster.key_store.write_text("half a file")
        wait_for("five refusals", lambda: metrics().get("tls_store_refused") == 5)
        assert [shown(port, cluster.access) for port in ports] == [renewed] * 3
        assert b"was refused, and the old one is in use" in highwater.succeeds("health")
        kept = "the listener PLAINTEXT: kept the old store"
        cluster.await_log(1, kept)
        assert cluster.nodes[1].log().count(kept) == 1
        assert older.call(Api.API_VERSIONS, 0, b"").int16() == 0

    with pytest.raises(Exception, match=r"\\x15|\x15|reset|closed"):
        web.request(url, "/metrics")
    assert metrics().get("tls_failed_handshakes_total", listener="HTTP") == 1


def test_a_renewal_may_change_the_subject_and_the_hosts_if_that_is_allowed(lab: Lab) -> None:
    allowed = {
        f"listener.name.plaintext.ssl.allow.{what}.changes": "true" for what in ("dn", "san")
    }
    cluster = lay_out_tls_cluster(lab, allowed)
    cluster.authority.issue("/CN=node").key_store.replace(cluster.key_store)
    cluster.start_all()

    renamed = cluster.authority.issue("/CN=renamed", [LOOPBACK])
    renamed.key_store.replace(cluster.key_store)
    wait_for("the new one", lambda: shown(cluster.bootstrap, cluster.access) == renamed.der)
    cluster.await_log(
        1, "CONTROLLER: kept the old store, since the new certificate is for CN=renamed"
    )


def test_a_clients_own_certificate_in_the_trust_store_vouches_for_no_other(
    lab: Lab, tmp_path: Path
) -> None:
    ann = Authority(tmp_path / "ann", "ann", is_authority=False)
    own = {"listener.name.plaintext.ssl.truststore.location": str(ann.certificate)}
    cluster = lay_out_tls_cluster(lab, own)
    cluster.launch(1)

    as_ann = Access(cluster.authority.context(ann.own))
    wait_for("ann to be let in", lambda: probe.answers(cluster.bootstrap, as_ann))
    as_admin = Access(cluster.authority.context(ann.issue("/CN=admin")))
    assert not probe.answers(cluster.bootstrap, as_admin)
    cluster.await_log(1, "the client's certificate was not issued by an authority")


@pytest.mark.parametrize("protocol", ["SSL", "SASL_PLAINTEXT"])
def test_a_killed_broker_is_fenced_without_waiting_for_its_session(lab: Lab, protocol: str) -> None:
    patient = {"broker.session.timeout.ms": 600_000}
    cluster = (
        start_tls_cluster(lab, patient, brokers=2, controllers=1)
        if protocol == "SSL"
        else start_sasl_cluster(lab, settings=patient, brokers=2)
    )
    cluster.kill(2)
    wait_for(
        "the fencing", lambda: "broker 2 is fenced: its process is gone" in cluster.nodes[101].log()
    )
    cluster.start(2)


def test_health_tells_of_a_controllers_certificate_and_fails_for_an_expired_one(
    lab: Lab, tmp_path: Path
) -> None:
    cluster = lay_out_tls_cluster(lab, brokers=1, controllers=1, http=True)
    expired = cluster.authority.issue("/CN=page", valid_s=(-9 * DAY_S, -2.5 * DAY_S))
    https = cluster.urls[101].replace("http:", "https:")
    own = {
        "http.listener": https,
        "listener.name.http.ssl.keystore.location": str(expired.key_store),
    }
    add_settings(cluster.processes[101], own)
    cluster.start_all()

    result = commands(cluster, tmp_path).run("health", "--json")
    (problem,) = json.loads(result.stdout)["problems"]
    assert result.returncode == 1
    assert problem.startswith("The certificate CN=page of node 101 expired 2 d")


def test_a_broker_that_the_others_cannot_shake_hands_with_is_not_taken_for_dead(
    lab: Lab, tmp_path: Path
) -> None:
    quick = {"leader.isolation.time.max.ms": 400, "replica.lag.time.max.ms": 3000, **SMALL}
    cluster = lay_out_tls_cluster(lab, quick, brokers=3, controllers=2)
    # Nobody can connect to broker 3, which can connect to everybody.
    misnamed = cluster.authority.issue("/CN=node", ["elsewhere.test"]).key_store
    add_settings(
        cluster.processes[3], {"listener.name.plaintext.ssl.keystore.location": str(misnamed)}
    )
    cluster.start(1, 2, 101, 102)
    cluster.processes[3].launch()
    complaint = f"cannot connect to {cluster.nodes[3].address}, although it is running"
    for broker in (1, 2):
        cluster.await_log(broker, f"{complaint}: the server's certificate is for elsewhere.test")

    # A new active controller probes the brokers, and a killed one is found at once.
    active = probe.active_controller(cluster.nodes[1].address)
    assert active
    cluster.stop(active)
    cluster.start(active)
    create_partition(cluster, "orders", [2, 1, 3])
    cluster.kill(2)
    writer = Writer(cluster, "orders", {"log_level": 0})
    writer.send(["paid"])
    writer.assert_all_written()

    events = commands(cluster, tmp_path).succeeds("events").decode()
    assert re.findall(r"broker (\d) (?:is|was) fenced", events) == ["2"], events
    assert probe.unfenced_brokers(cluster.nodes[1].address) == {1, 3}
    assert cluster.nodes[1].log().count(complaint) == 1
    assert "broker 3 does not answer" not in cluster.nodes[1].log()


def client_hello() -> bytes:
    sent = ssl.MemoryBIO()
    client = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), sent, server_hostname=LOOPBACK)
    with suppress(ssl.SSLWantReadError):
        client.do_handshake()
    return sent.read()


def test_a_flood_of_handshakes_stops_no_write_and_changes_no_isr(lab: Lab) -> None:
    cluster = start_tls_cluster(lab, SMALL, brokers=2, controllers=1)
    create_partition(cluster, "orders", [1, 2])
    before = changes.partition_changes(cluster)
    hello, stop, signed = client_hello(), threading.Event(), []

    def flood(node: int) -> None:
        """Has the node sign, and leaves."""
        host, port = cluster.nodes[node].address.rsplit(":", 1)
        while not stop.is_set():
            with socket.create_connection((host, int(port)), PATIENCE_S) as connection:
                connection.sendall(hello)
                signed.append(connection.recv(1) == b"\x16")

    with ThreadPoolExecutor(90) as pool:
        floods = pool.map(flood, [1, 2, 101] * 30)
        try:
            wait_for("the flood to begin", lambda: len(signed) > 200)
            writer = Writer(cluster, "orders")
            writer.send([str(number) for number in range(1000)])
            writer.assert_all_written()
            wait_for("the flood to go on", lambda: len(signed) > 1500)
        finally:
            stop.set()
        list(floods)
    assert all(signed)
    assert (changes.fencings(cluster), changes.partition_changes(cluster)) == ([], before)


def test_records_pass_between_brokers_and_to_a_group_with_logins_on_every_listener(
    lab: Lab,
) -> None:
    cluster = start_tls_cluster(lab, SMALL, brokers=3, combined=True, users=["ann"])
    create_partition(cluster, "orders", [1, 2, 3])
    values = [f"{number}{'x' * 200_000}" for number in range(10)]
    writer = Writer(cluster, "orders", cluster.client_as("ann"))
    writer.send(values)
    writer.assert_all_written()

    cluster.kill(1)
    with Member(cluster, "orders", "billing", cluster.client_as("ann")) as member:
        assert member.read(len(values)) == values
    cluster.start(1)
