"""Where a node's logins come from, and what keeps it from starting."""

import hashlib
from base64 import b64encode
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from harness import logins
from harness.command import Highwater
from harness.lab import Lab
from harness.link import Link
from harness.logins import ADMIN, SaslCluster, plain
from harness.secured import SCRAM, add_settings, login
from harness.tokens import token_settings
from harness.waiting import PATIENCE_S, wait_for
from harness.wire import connect

pytestmark = pytest.mark.only_on("highwater")

PROVIDERS = "org.apache.kafka.common.config.provider"
OF_BROKER, OF_CONTROLLER = (
    f"listener.name.{name}.plain.sasl.jaas.config" for name in ("plaintext", "controller")
)


def test_logins_come_from_a_jaas_file_and_from_providers_and_only_at_the_start(
    lab: Lab, tmp_path: Path
) -> None:
    own = {"username": ADMIN, "password": "admin-secret"}
    module = logins.jaas("PLAIN", {**own, "user_admin": "admin-secret"})
    jaas_file = tmp_path / "jaas.conf"
    jaas_file.write_text(f"// Nodes\r\nKafkaServer {{\r\n  {module} \r\n}};", "utf-16")
    (tmp_path / "secrets").write_text("\ufeffann=ann-secret\r\n")
    (tmp_path / "bob").write_text("bob-secret\n")
    accounts = {
        "user_admin": "${env:ADMIN_PASSWORD}",
        "user_ann": f"${{file:{tmp_path}/secrets:ann}}",
        "user_bob": f"${{dir:{tmp_path}:bob}}",
    }
    settings = {
        OF_CONTROLLER: "",
        OF_BROKER: logins.jaas("PLAIN", {**own, **accounts}),
        "config.providers": "file,dir,env",
        "config.providers.file.class": f"{PROVIDERS}.FileConfigProvider",
        "config.providers.dir.class": f"{PROVIDERS}.DirectoryConfigProvider",
        "config.providers.env.class": f"{PROVIDERS}.EnvVarConfigProvider",
    }
    node = SaslCluster(lab, [], settings, combined=True)
    node.system.variables["KAFKA_OPTS"] = f"-Xmx1G -Djava.security.auth.login.config={jaas_file}"
    node.system.variables["ADMIN_PASSWORD"] = "admin-secret"
    node.start_all()
    for user in ("ann", "bob"):
        connect(node.address, plain(user)).close()

    # CVE-2026-112375
    with closing(Link(node.address, "test")) as link:
        for name in ("log.retention.ms", "ssl.keystore.location", "config.providers"):
            edit = {"name": name, "value": accounts["user_ann"]}
            resource = {"resource_type": 4, "resource_name": "", "configs": [edit]}
            [answer] = link.ask("IncrementalAlterConfigs", 1, resources=[resource])["responses"]
            assert answer["error_code"]
            assert "-secret" not in answer["error_message"]
    log = node.nodes[1].log()
    assert "-secret" not in log
    assert "is ignored" not in log


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"sasl.enabled.mechanisms": "PLAIN,GSSAPI"}, "Highwater has no Kerberos"),
        ({"sasl.mechanism.controller.protocol": ""}, "controller.protocol is not set"),
        ({"delegation.token.secret.key": "a-secret"}, "no delegation tokens"),
        ({OF_BROKER: 'PlainLoginModule required user_a="a-secret"'}, "end with a semicolon"),
        ({OF_BROKER: "${env:JAAS}"}, "add that to config.providers"),
        ({"sasl.server.callback.handler.class": "com.example.Ldap"}, "cannot run Java classes"),
        ({"sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER"}, "needs sasl.oauthbearer.jwks"),
        (
            {"sasl.enabled.mechanisms": "OAUTHBEARER", **token_settings("file:/nowhere")},
            'the JWKS "/nowhere" cannot be read',
        ),
        (
            {
                "sasl.enabled.mechanisms": SCRAM,
                "sasl.mechanism.controller.protocol": SCRAM,
                "listener.name.controller.scram-sha-512.sasl.jaas.config": login(SCRAM, ADMIN),
            },
            "sasl.scram.users must have",
        ),
    ],
)
def test_a_node_that_cannot_check_or_make_its_logins_does_not_start(
    lab: Lab, highwater: Highwater, settings: dict[str, str], cause: str
) -> None:
    node = SaslCluster(lab, [], settings, brokers=2, combined=True).processes[1]
    error = highwater.fails("server", node.properties)
    assert cause in error
    assert "-secret" not in error
    assert not node.data.exists()


def test_a_secret_that_is_wrapped_without_backslashes_is_not_logged(
    lab: Lab, highwater: Highwater
) -> None:
    cluster = SaslCluster(lab, combined=True)
    node = cluster.processes[1]
    usual = node.properties.read_text()
    key = "-----BEGIN PRIVATE KEY-----\nMIGHsecret+/AgEA\nMBsecretMG==\n-----END PRIVATE KEY-----\n"
    node.properties.write_text(f"{usual}ssl.keystore.key={key}")
    assert "end each line but the last" in highwater.fails("server", node.properties)

    node.properties.write_text(f"{usual}ssl.keystore.key=\n{key}")
    cluster.start_all()
    cluster.await_log(1, "lack its backslash")
    assert "secret" not in node.log().replace(str(node.properties.parent), "")


def test_a_broker_with_a_wrong_password_says_so_once_and_joins_when_it_is_right(lab: Lab) -> None:
    cluster = SaslCluster(lab)
    broker, told = cluster.processes[1], 'cannot log in as "admin" with PLAIN: the user name'
    add_settings(broker, {OF_CONTROLLER: login("PLAIN", ADMIN).replace("-secret", "-guess")})
    cluster.launch(1, 101)
    refused = 'the password of "admin" is wrong'
    wait_for("three attempts", cluster.nodes[101].log, lambda log: log.count(refused) >= 3)
    cluster.await_log(1, told)
    assert broker.log().count(f"although it is running: {told}") == 1

    cluster.kill(1)
    add_settings(broker, {OF_CONTROLLER: login("PLAIN", ADMIN)})
    cluster.start(1)


def test_the_page_asks_for_a_login_once_it_has_accounts(lab: Lab) -> None:
    settings = {
        "listener.name.http.plain.sasl.jaas.config": logins.jaas("PLAIN", {"user_scraper": "a:b"}),
        "sasl.scram.users": f"{SCRAM}=[name=first,password=first-secret]",
    }
    node = logins.start_sasl_cluster(lab, [], settings, combined=True, http=True)
    salted = hashlib.pbkdf2_hmac("sha256", b"ann-secret", b"salt", 4096)
    stored = {"name": "ann", "mechanism": 1, "iterations": 4096, "salt": b"salt"}
    with closing(Link(node.address, "test")) as link:
        link.ask("AlterUserScramCredentials", 0, upsertions=[{**stored, "salted_password": salted}])

    def status(pair: str | None, path: str = "/metrics") -> int:
        headers = {"Authorization": f"Basic {b64encode(pair.encode()).decode()}"} if pair else {}
        with closing(HTTPConnection(urlsplit(node.urls[1]).netloc, timeout=PATIENCE_S)) as page:
            page.request("GET", path, headers=headers)
            return page.getresponse().status

    assert {*map(status, ("scraper:a:b", "first:first-secret", "ann:ann-secret"))} == {200}
    wrong = (None, "scraper:a", "ann:", "ann:first-secret", "admin:admin-secret", "no colon")
    assert {*map(status, wrong)} == {401}
    assert status(None, "/readyz") == 200
