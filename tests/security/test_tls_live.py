"""A running broker changes its stores when asked to, and shows settings only with the rights."""

import socket
import ssl
import threading
from contextlib import closing, suppress
from pathlib import Path

import pytest

from harness import logins
from harness.certificates import DAY_S, Authority, Issued
from harness.command import Highwater
from harness.lab import Lab
from harness.link import Link
from harness.live_settings import LiveSettings, Resource
from harness.ports import LOOPBACK
from harness.secured import AUTHORIZER, NODE_SUBJECT, TlsCluster, start_tls_cluster
from harness.waiting import wait_for
from harness.wire import Access, connect

pytestmark = pytest.mark.only_on("highwater")

SSL = "listener.name.plaintext.ssl"
PASSWORD = "store-hunter2"
GROUP_REFUSED, CLUSTER_REFUSED = 30, 31


@pytest.fixture(scope="module")
def cluster(module_lab: Lab) -> TlsCluster:
    rights = {"authorizer.class.name": AUTHORIZER, "super.users": "User:CN=node;User:CN=admin"}
    return start_tls_cluster(module_lab, rights)


@pytest.fixture
def broker(cluster: TlsCluster) -> LiveSettings:
    return LiveSettings(cluster.bootstrap, Resource.BROKER, 1)


def command(cluster: TlsCluster, file: Path | None = None) -> Highwater:
    options = ("--bootstrap-server", cluster.bootstrap)
    return Highwater(Path(), (*options, "--command-config", file or cluster.client_file))


def shown(cluster: TlsCluster) -> bytes | None:
    with connect(cluster.bootstrap, cluster.access) as connection:
        assert isinstance(connection, ssl.SSLSocket)
        return connection.getpeercert(binary_form=True)


def key_store(issued: Issued, password: str = PASSWORD) -> dict[str, object]:
    return {
        f"{SSL}.keystore.type": "PKCS12",
        f"{SSL}.keystore.location": issued.pkcs12(PASSWORD),
        f"{SSL}.keystore.password": password,
    }


def all_that_health_receives(cluster: TlsCluster) -> bytes:
    """Has the command talk through a relay, which ends its TLS and keeps the broker's bytes."""
    received = bytearray()

    def copy(source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError), source.makefile("rb") as requests, target.makefile("rb") as answers:
            while size := requests.read(4):
                target.sendall(size + requests.read(int.from_bytes(size)))
                size = answers.read(4)
                answer = size + answers.read(int.from_bytes(size))
                received.extend(answer)
                source.sendall(answer)

    def serve(relay: socket.socket) -> None:
        with suppress(OSError):
            while True:
                with relay.accept()[0] as client, connect(cluster.bootstrap) as server:
                    copy(client, server)

    with socket.create_server((LOOPBACK, 0)) as relay:
        threading.Thread(target=serve, args=(relay,), daemon=True).start()
        Highwater(Path()).run(
            "health", "--bootstrap-server", f"{LOOPBACK}:{relay.getsockname()[1]}"
        )
        relay.shutdown(socket.SHUT_RDWR)
    return bytes(received)


def test_a_bad_store_is_refused_and_nothing_changes(
    cluster: TlsCluster, broker: LiveSettings, tmp_path: Path
) -> None:
    before, issue = shown(cluster), cluster.authority.issue
    stranger = Authority(tmp_path / "stranger", "stranger")
    wrong: list[tuple[dict[str, object], str]] = [
        (key_store(issue(NODE_SUBJECT), "wrong-hunter2"), "password"),
        (key_store(issue(NODE_SUBJECT, valid_s=(-2 * DAY_S, -DAY_S))), "expired"),
        (key_store(issue("/CN=another")), "ssl.allow.dn.changes"),
        (key_store(stranger.issue(NODE_SUBJECT)), "the other nodes would find"),
        ({f"{SSL}.truststore.location": stranger.certificate}, "the other nodes would find"),
        ({f"{SSL}.keystore.location": tmp_path / "missing"}, "cannot be read"),
        ({f"{SSL}.client.auth": "none"}, "cannot change while the cluster runs"),
        ({"ssl.keystore.password": PASSWORD}, "only for one listener"),
        ({"listener.name.other.ssl.key.password": PASSWORD}, "one of the broker's listeners"),
    ]
    for changes, cause in wrong:
        message = broker.refusal({**changes, "max.connections": 777})
        assert cause in message
        assert "hunter2" not in message
    defaults = LiveSettings(cluster.bootstrap, Resource.BROKER, "")
    assert "--entity-name" in defaults.refusal({f"{SSL}.key.password": PASSWORD})

    assert broker.try_change(key_store(issue(NODE_SUBJECT)), validate_only=True) == (0, "")
    assert shown(cluster) == before
    assert [name for name, it in broker.describe().items() if it["config_source"] == 2] == []


def test_a_new_key_store_is_used_at_once_kept_and_never_shown(
    cluster: TlsCluster, broker: LiveSettings
) -> None:
    first, new = shown(cluster), cluster.authority.issue(NODE_SUBJECT, [LOOPBACK])
    with closing(Link(cluster.bootstrap, "stays")) as link:
        link.ask("Metadata", 1, topics=[])
        broker.change({**key_store(new), "max.connections": 4321})
        assert shown(cluster) == new.der
        assert link.ask("Metadata", 1, topics=[])["outcome"] == "answered"

    described = broker.describe()
    password = described[f"{SSL}.keystore.password"]
    assert (password["value"], password["is_sensitive"], password["config_source"]) == (None, 1, 2)
    assert described[f"{SSL}.keystore.location"]["value"] == str(new.key.with_suffix(".p12"))
    events = command(cluster).succeeds("events").decode()
    [event] = (line for line in events.splitlines() if "listeners are now" in line)
    assert "User:CN=admin" in event
    status = all_that_health_receives(cluster)
    assert b"4321" in status
    for seen in (str(described), events, cluster.nodes[1].log(), status.decode("latin-1")):
        assert PASSWORD not in seen

    # The new file is followed as the old one was.
    renewed = cluster.authority.issue(NODE_SUBJECT, [LOOPBACK])
    renewed.pkcs12(PASSWORD).replace(new.key.with_suffix(".p12"))
    wait_for("the renewed file", lambda: shown(cluster) == renewed.der)
    cluster.kill(1)
    cluster.start(1)
    assert shown(cluster) == renewed.der

    broker.change(dict.fromkeys([*key_store(new), "max.connections"]))
    assert shown(cluster) == first


def test_a_store_that_is_gone_at_a_restart_is_reported_and_taken_up_when_it_is_back(
    cluster: TlsCluster, broker: LiveSettings
) -> None:
    first, new = shown(cluster), cluster.authority.issue(NODE_SUBJECT, [LOOPBACK])
    changes = key_store(new)
    broker.change(changes)
    cluster.stop(1)
    new.key.with_suffix(".p12").unlink()
    cluster.start(1)
    assert shown(cluster) == first
    cluster.await_log(1, "kept the old stores in spite of its settings")
    assert b"store" in command(cluster).run("health").stdout

    new.pkcs12(PASSWORD)
    wait_for("the store to be taken up", lambda: shown(cluster) == new.der)
    broker.change(dict.fromkeys(changes))


def test_a_new_trust_store_lets_another_authoritys_clients_in(
    cluster: TlsCluster, broker: LiveSettings, tmp_path: Path
) -> None:
    other = Authority(tmp_path / "other", "other")
    access = Access(cluster.authority.context(other.issue(f"/CN={logins.ADMIN}", [])))

    def is_let_in() -> bool:
        with suppress(OSError), closing(Link(cluster.bootstrap, "new", access)) as link:
            return bool(link.ask("Metadata", 1, topics=[])["outcome"] == "answered")
        return False

    both = cluster.authority.certificate.read_text() + other.certificate.read_text()
    changes = {f"{SSL}.truststore.location": "", f"{SSL}.truststore.certificates": both}
    assert not is_let_in()
    broker.change(changes)
    assert is_let_in()
    broker.change(dict.fromkeys(changes))
    assert not is_let_in()


def test_loggers_and_groups_settings_need_their_rights(cluster: TlsCluster, tmp_path: Path) -> None:
    ann = cluster.authority.issue("/CN=ann", [])
    access, timeout = Access(cluster.authority.context(ann)), {"consumer.session.timeout.ms": 50000}
    loggers = LiveSettings(cluster.bootstrap, Resource.LOGGERS, 1, access)
    hers, his = (
        LiveSettings(cluster.bootstrap, Resource.GROUP, it, access) for it in ("hers", "his")
    )
    grant = ("acls", "add", "User:CN=ann", "--operation")
    command(cluster).succeeds(*grant, "AlterConfigs", "--group", "hers")
    command(cluster).succeeds(*grant, "Describe", "--cluster")

    hers.change(timeout)
    assert hers.value("consumer.session.timeout.ms") == "50000"
    assert his.try_change(timeout)[0] == his.try_describe()["error_code"] == GROUP_REFUSED
    assert loggers.try_change({"root": "OFF"})[0] == CLUSTER_REFUSED
    assert loggers.try_describe()["error_code"] == CLUSTER_REFUSED
    assert LiveSettings(cluster.bootstrap, Resource.LOGGERS, 1).value("root") == "INFO"

    LiveSettings(cluster.bootstrap, Resource.GROUP, "secret-group").change(timeout)
    file = tmp_path / "ann.properties"
    file.write_text(cluster.client_file.read_text() + f"ssl.keystore.location={ann.key_store}\n")
    events = command(cluster, file).succeeds("events").decode()
    assert "the group settings of hers are now" in events
    assert "secret-group" not in events


@pytest.mark.slow
def test_kafka_configs_changes_a_key_store(cluster: TlsCluster, lab: Lab) -> None:
    tools, new = lab.stock_tools(cluster), cluster.authority.issue(NODE_SUBJECT, [LOOPBACK])
    broker = ("--command-config", str(cluster.client_file), "--broker", "1")
    changes = ",".join(f"{name}={value}" for name, value in key_store(new).items())
    tools.run("configs", *broker, "--alter", "--add-config", changes)
    assert shown(cluster) == new.der
    assert f"{SSL}.keystore.password=null sensitive=true" in tools.run(
        "configs", *broker, "--describe"
    )
