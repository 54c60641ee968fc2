"""Passwords on the wire: who gets in, who does not, and what a client can cost before it has."""

import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka.admin import AdminClient

from harness import logins, web
from harness.child import run
from harness.lab import Lab
from harness.link import CLOSED, Link
from harness.logins import Exchange, LoginRefusedError, SaslCluster, plain, scram
from harness.waiting import PATIENCE_S, wait_for
from harness.wire import OPEN, Access, Api, connect, string

pytestmark = pytest.mark.only_on("highwater")

SCRAM = "SCRAM-SHA-256"
ODD_NAME = "a=b,ü\tc"
UNSUPPORTED_MECHANISM, ILLEGAL_STATE, FAILED = 33, 34, 58


@pytest.fixture(scope="module")
def node(module_lab: Lab) -> SaslCluster:
    users = [(SCRAM, "ann"), ("SCRAM-SHA-512", "ann"), (SCRAM, ODD_NAME)]
    settings = {
        "listener.name.plaintext.sasl.enabled.mechanisms": f"PLAIN,{SCRAM},SCRAM-SHA-512",
        "sasl.scram.users": ",".join(
            f'{mechanism}=[name="{user}",password="{logins.password_of(user)}"]'
            for mechanism, user in users
        ),
    }
    return logins.start_sasl_cluster(module_lab, ["ann"], settings, combined=True, http=True)


def is_served(node: SaslCluster, access: Access) -> bool:
    with closing(Link(node.address, "test", access)) as link:
        return link.ask("Metadata", 12, topics=[]) is not CLOSED


def refusal(node: SaslCluster, access: Access) -> LoginRefusedError:
    with pytest.raises(LoginRefusedError) as raised:
        connect(node.address, access)
    return raised.value


def is_closed(connection: socket.socket) -> bool:
    try:
        return connection.recv(1) == b""
    except ConnectionResetError:
        return True


@pytest.mark.parametrize("version", [0, 1])
def test_each_mechanism_logs_in_after_either_handshake(node: SaslCluster, version: int) -> None:
    assert is_served(node, plain("ann", version=version))
    assert is_served(node, scram("ann", version=version))
    assert is_served(node, scram(ODD_NAME, mechanism=SCRAM, version=version))


def test_librdkafka_logs_in_whichever_way_it_writes_its_nonce(node: SaslCluster) -> None:
    for mechanism in ("PLAIN", SCRAM, "SCRAM-SHA-512"):
        settings = {
            "bootstrap.servers": node.address,
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": mechanism,
            "sasl.username": "ann",
            "sasl.password": logins.password_of("ann"),
        }
        assert list(AdminClient(dict(settings)).list_topics(timeout=PATIENCE_S).brokers) == [1]
        options = [f"-X{name}={value}" for name, value in settings.items()]
        assert "1 brokers" in run(["kcat", "-L", *options]).stdout


def test_an_unknown_user_is_told_what_a_wrong_password_is_and_as_late(node: SaslCluster) -> None:
    for mechanism in (plain, scram):
        began = time.monotonic()
        wrong, unknown = (refusal(node, mechanism(user, "a-guess")) for user in ("ann", "a-typo"))
        assert time.monotonic() - began >= 0.2
        assert (wrong.code, wrong.message) == (FAILED, unknown.message)
        with pytest.raises(ConnectionError):
            connect(node.address, mechanism("ann", "a-guess", version=0))

    def salt() -> bytes:
        with connect(node.address, OPEN) as connection:
            return Exchange(connection, SCRAM).say(logins.scram_first("a-typo")).split(b",")[1]

    assert salt() == salt()
    log = wait_for("the cause", node.nodes[1].log, lambda log: "the user is unknown" in log)
    assert 'the password of "ann" is wrong' in log
    assert not any(secret in log for secret in ("a-guess", "a-typo", "-secret"))
    metrics = web.Metrics(node.urls[1])
    assert metrics.get("logins_total", mechanism="SCRAM-SHA-512", outcome="refused") == 3


def test_cve_2017_12610_nobody_acts_as_another_user(node: SaslCluster) -> None:
    for mechanism, message in (
        ("PLAIN", b"admin\0ann\0ann-secret"),
        (SCRAM, b"n,a=admin,n=ann,r=x"),
    ):
        with connect(node.address, OPEN) as connection:
            exchange = Exchange(connection, mechanism)
            with pytest.raises(LoginRefusedError, match="authorization id"):
                exchange.say(message)
            assert is_closed(connection)


def test_cve_2024_56128_a_proof_cannot_be_replayed_or_given_another_nonce(
    node: SaslCluster,
) -> None:
    first, password = logins.scram_first("ann"), logins.password_of("ann")
    with connect(node.address, OPEN) as connection:
        exchange = Exchange(connection, SCRAM)
        overheard, expected = logins.scram_proof(SCRAM, password, first, exchange.say(first))
        assert exchange.say(overheard) == expected

    for is_replay in (True, False):
        with connect(node.address, OPEN) as connection:
            exchange = Exchange(connection, SCRAM)
            padded, _ = logins.scram_proof(SCRAM, password, first, exchange.say(first), b"x")
            with pytest.raises(LoginRefusedError, match="nonce"):
                exchange.say(overheard if is_replay else padded)


def test_messages_out_of_order_get_kafkas_errors(node: SaslCluster) -> None:
    with connect(node.address, OPEN) as connection:
        with pytest.raises(LoginRefusedError) as raised:
            Exchange(connection, "GSSAPI")
        assert raised.value.args == (UNSUPPORTED_MECHANISM, f"PLAIN,{SCRAM},SCRAM-SHA-512")
        assert is_closed(connection)

    with closing(Link(node.address, "test", OPEN)) as link:
        early = link.ask("SaslAuthenticate", 2, auth_bytes=b"\0ann\0ann-secret")
        assert (early["error_code"], link.receive_nothing()) == (ILLEGAL_STATE, CLOSED)
        assert link.ask("SaslHandshake", 1, mechanism="PLAIN")["error_code"] == 0
        assert link.ask("Metadata", 12, topics=[]) is CLOSED

    with closing(Link(node.address, "test", plain("ann"))) as link:
        assert link.ask("SaslHandshake", 1, mechanism="PLAIN")["error_code"] == ILLEGAL_STATE
        assert link.ask("Metadata", 12, topics=[]) is not CLOSED

    assert not is_served(node, OPEN)
    wait_for("the cause", node.nodes[1].log, lambda log: "sent Metadata without a login" in log)


def test_cve_2022_34917_and_2026_111108_claims_before_a_login_take_no_memory(
    node: SaslCluster,
) -> None:
    def peak_kib() -> int:
        status = Path(f"/proc/{node.processes[1].child.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0])

    def frame(api: Api, version: int, body: bytes, size: int | None = None) -> bytes:
        message = struct.pack(">hhi", api, version, 1) + string("test") + body
        return struct.pack(">i", size or len(message)) + message

    huge = b"\xff\xff\xff\xff\x07"
    claims = [
        frame(Api.API_VERSIONS, 0, b"", size=(16 << 10) + 1),
        frame(Api.SASL_HANDSHAKE, 1, b"", size=8 << 20),
        frame(Api.PRODUCE, 9, b"", size=100 << 20),
        frame(Api.API_VERSIONS, 3, huge),
        frame(Api.API_VERSIONS, 3, b"\0" + huge),
        frame(Api.API_VERSIONS, 3, b"\0\2a\2b" + huge),
        frame(Api.SASL_AUTHENTICATE, 1, b"\x7f\xff\xff\xff"),
        frame(Api.SASL_AUTHENTICATE, 2, b"\0\1" + huge),
    ]
    before = peak_kib()
    for claim in claims * 10:
        with connect(node.address, OPEN) as connection:
            connection.sendall(claim)
            assert is_closed(connection), claim
    with connect(node.address, OPEN) as connection:
        Exchange(connection, "PLAIN", version=0)
        connection.sendall(frame(Api.PRODUCE, 0, b"", size=(16 << 10) + 1))
        assert is_closed(connection)
    assert peak_kib() - before < 16 << 10


def test_a_flood_of_failures_is_logged_at_a_bounded_rate_and_shuts_nobody_out(
    node: SaslCluster,
) -> None:
    def guess(_: int) -> int:
        return refusal(node, plain("admin", "a-guess")).code

    with ThreadPoolExecutor(50) as pool:
        codes = pool.map(guess, range(300))
        assert is_served(node, plain("admin"))
        assert list(codes) == [FAILED] * 300
    refused = 'the password of "admin" is wrong'
    node.await_log(1, refused)
    assert node.nodes[1].log().count(refused) < 50


def test_no_setting_shows_a_password(node: SaslCluster) -> None:
    resource = {"resource_type": 4, "resource_name": "1", "configuration_keys": None}
    with closing(Link(node.address, "test")) as link:
        answer = link.ask("DescribeConfigs", 4, resources=[resource], include_synonyms=True)
    [users] = (it for it in answer["results"][0]["configs"] if it["name"] == "sasl.scram.users")
    assert (users["value"], users["is_sensitive"]) == (None, True)
    assert [synonym["value"] for synonym in users["synonyms"]] == [None]
    assert "-secret" not in str(answer)
