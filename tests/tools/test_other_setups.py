"""Nodes start and serve with the settings that Kafka ships, and with those of its Docker images.

Only the hosts, ports and directories differ from what their users write.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import Consumer, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from harness.certificates import Authority
from harness.child import Child
from harness.command import Highwater
from harness.ports import LOOPBACK, free_ports
from harness.secured import AUTHORIZER, write_properties
from harness.waiting import PATIENCE_S, wait_for

pytestmark = pytest.mark.only_on("highwater")

Values = dict[str, str]

APACHE = {
    "CLUSTER_ID": "aGlnaHdhdGVyLW9yYWNsZQ",
    "KAFKA_CONTROLLER_LISTENER_NAMES": "CONTROLLER",
    "KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR": "1",
    "KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS": "0",
    "KAFKA_TRANSACTION_STATE_LOG_MIN_ISR": "1",
    "KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR": "1",
    "KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR": "1",
    "KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR": "1",
}
CONFLUENT = {
    "KAFKA_JMX_PORT": "9101",
    "KAFKA_JMX_HOSTNAME": "localhost",
    "KAFKA_CONFLUENT_LICENSE_TOPIC_REPLICATION_FACTOR": "1",
    "KAFKA_CONFLUENT_BALANCER_TOPIC_REPLICATION_FACTOR": "1",
    "KAFKA_METRIC_REPORTERS": "io.confluent.metrics.reporter.ConfluentMetricsReporter",
    "KAFKA_LOG4J_LOGGERS": "kafka.controller=INFO,state.change.logger=INFO",
    "KAFKA_TOOLS_LOG4J_LOGLEVEL": "ERROR",
}
SHIPPED = {
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,"
    "SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL",
    "num.network.threads": "3",
    "num.io.threads": "8",
    "socket.send.buffer.bytes": "102400",
    "socket.receive.buffer.bytes": "102400",
    "socket.request.max.bytes": "104857600",
    "num.partitions": "1",
    "num.recovery.threads.per.data.dir": "2",
    "offsets.topic.replication.factor": "1",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "log.retention.hours": "168",
    "log.segment.bytes": "1073741824",
    "log.retention.check.interval.ms": "300000",
}
# Only so that the tests are quick.
QUICK = {"KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS": "1", "KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS": "0"}


@pytest.fixture(autouse=True)
def _no_hand_over(highwater: Highwater) -> Iterator[None]:
    yield
    highwater.kill_all()


def start(highwater: Highwater, variables: Mapping[str, str], *file: Path) -> Child:
    return highwater.start("server", *file, variables={**QUICK, **variables})


def assert_serves(
    nodes: list[Child], port: int, brokers: int, client: Values | None = None
) -> None:
    """One cluster of so many brokers takes a record, and a group reads it."""
    settings: dict[str, str | int] = {"bootstrap.servers": f"{LOOPBACK}:{port}", "log_level": 0}
    settings |= {"reconnect.backoff.max.ms": 100, **(client or {})}
    admin = AdminClient({**settings})

    def broker_count() -> int:
        for node in nodes:
            assert node.exit_code() is None, node.stderr.read_text()
        try:
            return len(admin.list_topics(timeout=0.5).brokers)
        except KafkaException:
            return 0

    wait_for(f"{brokers} brokers", broker_count, lambda count: count == brokers)
    producer = Producer(settings)
    producer.produce("greetings", b"hello")
    assert producer.flush(PATIENCE_S) == 0
    reading = {"group.id": "readers", "auto.offset.reset": "earliest", "fetch.wait.max.ms": 10}
    with closing(Consumer({**settings, **reading})) as consumer:
        consumer.subscribe(["greetings"])
        message = consumer.poll(PATIENCE_S)
        assert message
        assert message.value() == b"hello"
    for node in nodes:
        assert "unknown setting" not in node.stderr.read_text()


@pytest.mark.parametrize("files", [["server"], ["controller", "broker"]], ids="+".join)
def test_the_files_that_kafka_ships(highwater: Highwater, tmp_path: Path, files: list[str]) -> None:
    port, quorum = free_ports(2)
    broker, controller = f"PLAINTEXT://localhost:{port}", f"CONTROLLER://localhost:{quorum}"
    shapes = {
        "server": ("broker,controller", 1, f"PLAINTEXT://:{port},CONTROLLER://:{quorum}"),
        "controller": ("controller", 1, f"CONTROLLER://:{quorum}"),
        "broker": ("broker", 2, broker),
    }
    advertised = {"server": f"{broker},{controller}", "controller": controller, "broker": broker}
    nodes = []
    for name in files:
        roles, node, listeners = shapes[name]
        own = {
            "process.roles": roles,
            "node.id": str(node),
            "controller.quorum.bootstrap.servers": f"localhost:{quorum}",
            "listeners": listeners,
            "advertised.listeners": advertised[name],
            "log.dirs": str(tmp_path / name),
            **({"inter.broker.listener.name": "PLAINTEXT"} if "broker" in roles else {}),
        }
        file = write_properties(tmp_path / f"{name}.properties", SHIPPED | own)
        nodes.append(start(highwater, {}, file))
    assert_serves(nodes, port, 1)


class Stores:
    """An authority, a node's key store, and a client with a certificate."""

    PASSWORD = "opens-the-store"

    def __init__(self, directory: Path) -> None:
        self.authority = Authority(directory / "authority")
        self.node, own = self.authority.issue("/CN=node"), self.authority.issue("/CN=client", [])
        self.client = {
            "security.protocol": "SSL",
            "ssl.ca.location": str(self.authority.certificate),
            "ssl.certificate.location": str(own.certificate),
            "ssl.key.location": str(own.key),
        }

    def as_in_apaches_image(self) -> Values:
        """A whole path takes the place of one under /etc/kafka/secrets."""
        password = self.node.key.with_name("password")
        password.write_text(f"{self.PASSWORD}\n")
        return {
            "KAFKA_SSL_KEYSTORE_FILENAME": str(self.node.pkcs12(self.PASSWORD)),
            "KAFKA_SSL_KEYSTORE_CREDENTIALS": str(password),
            "KAFKA_SSL_KEY_CREDENTIALS": str(password),
            "KAFKA_SSL_TRUSTSTORE_FILENAME": str(self.authority.certificate),
            "KAFKA_SSL_TRUSTSTORE_CREDENTIALS": str(password),
            "KAFKA_SSL_CLIENT_AUTH": "required",
            "KAFKA_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM": "",
            "KAFKA_SECURITY_PROTOCOL": "SSL",
        }


@pytest.mark.parametrize(
    ("controllers", "brokers", "has_tls"),
    [
        pytest.param([1], [1], True, id="single node, SSL"),
        pytest.param([1, 2, 3], [4, 5, 6], False, id="isolated, plaintext"),
        pytest.param([1], [1], False, id="single node, plaintext", marks=pytest.mark.slow),
        pytest.param([1, 2, 3], [1, 2, 3], False, id="combined, plaintext", marks=pytest.mark.slow),
        pytest.param([1, 2, 3], [1, 2, 3], True, id="combined, SSL", marks=pytest.mark.slow),
        pytest.param([1, 2, 3], [4, 5, 6], True, id="isolated, SSL", marks=pytest.mark.slow),
    ],
)
def test_the_examples_of_apaches_image(
    highwater: Highwater, tmp_path: Path, controllers: list[int], brokers: list[int], has_tls: bool
) -> None:
    inner, outer = ("SSL-INTERNAL", "SSL") if has_tls else ("PLAINTEXT", "PLAINTEXT_HOST")
    protocol, stores = ("SSL", Stores(tmp_path)) if has_tls else ("PLAINTEXT", None)
    free = free_ports(9)
    quorum = {node: free.pop() for node in controllers}
    ports = {node: {inner: free.pop(), outer: free.pop()} for node in brokers}
    of_brokers = {
        "KAFKA_LISTENER_SECURITY_PROTOCOL_MAP": (
            f"CONTROLLER:PLAINTEXT,{inner}:{protocol},{outer}:{protocol}"
        ),
        "KAFKA_INTER_BROKER_LISTENER_NAME": inner,
        **(stores.as_in_apaches_image() if stores else CONFLUENT),
    }
    voters = ",".join(f"{node}@localhost:{port}" for node, port in quorum.items())

    def variables(node: int) -> Values:
        own = ports.get(node, {})
        bound = own | ({"CONTROLLER": quorum[node]} if node in quorum else {})
        roles = ["broker"] * (node in ports) + ["controller"] * (node in quorum)
        advertised = ",".join(f"{name}://localhost:{port}" for name, port in own.items())
        return {
            **APACHE,
            "KAFKA_NODE_ID": str(node),
            "KAFKA_PROCESS_ROLES": ",".join(roles),
            "KAFKA_CONTROLLER_QUORUM_VOTERS": voters,
            "KAFKA_LISTENERS": ",".join(f"{name}://:{port}" for name, port in bound.items()),
            "KAFKA_LOG_DIRS": str(tmp_path / f"data{node}"),
            "KAFKA_INTER_BROKER_LISTENER_NAME": "PLAINTEXT",
            **({**of_brokers, "KAFKA_ADVERTISED_LISTENERS": advertised} if own else {}),
        }

    nodes = [start(highwater, variables(node)) for node in {*controllers, *brokers}]
    assert_serves(nodes, ports[brokers[0]][outer], len(brokers), stores.client if stores else None)


def test_a_mounted_file_is_completed_by_variables(highwater: Highwater, tmp_path: Path) -> None:
    port, quorum = free_ports(2)
    in_file = {
        **SHIPPED,
        "process.roles": "broker",
        "advertised.listeners": f"PLAINTEXT://localhost:{port}",
        "log.dirs": str(tmp_path / "data"),
    }
    write_properties(tmp_path / "server.properties", in_file)
    variables = {
        "KAFKA_MOUNTED_CONF_DIR": str(tmp_path),
        "KAFKA_NODE_ID": "1",
        "KAFKA_PROCESS_ROLES": "broker,controller",
        "KAFKA_CONTROLLER_QUORUM_VOTERS": f"1@localhost:{quorum}",
        "KAFKA_LISTENERS": f"PLAINTEXT://:{port},CONTROLLER://:{quorum}",
    }
    assert_serves([start(highwater, variables)], port, 1)
    assert (tmp_path / "data/greetings-0").is_dir()


def test_three_nodes_of_bitnamis_are_one_cluster_with_its_logins_and_its_acls(
    highwater: Highwater, tmp_path: Path
) -> None:
    stores, certs = Stores(tmp_path), tmp_path / "config/certs"
    certs.mkdir(parents=True)
    for name, file in {
        "keystore.pem": stores.node.certificate,
        "keystore.key": stores.node.key,
        "truststore.pem": stores.authority.certificate,
    }.items():
        (certs / f"kafka.{name}").write_text(file.read_text())
    ports = free_ports(9)
    quorum, inner, outer = (ports[first::3] for first in range(3))
    shared = {
        "KAFKA_CFG_PROCESS_ROLES": "controller,broker",
        "KAFKA_CFG_CONTROLLER_QUORUM_VOTERS": ",".join(
            f"{node}@localhost:{port}" for node, port in enumerate(quorum)
        ),
        "KAFKA_KRAFT_CLUSTER_ID": "abcdefghijklmnopqrstuv",
        "KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP": (
            "CONTROLLER:SASL_PLAINTEXT,INTERNAL:SASL_PLAINTEXT,CLIENT:SASL_SSL"
        ),
        "KAFKA_CFG_CONTROLLER_LISTENER_NAMES": "CONTROLLER",
        "KAFKA_CFG_INTER_BROKER_LISTENER_NAME": "INTERNAL",
        "KAFKA_CFG_SASL_MECHANISM_CONTROLLER_PROTOCOL": "PLAIN",
        "KAFKA_CFG_SASL_MECHANISM_INTER_BROKER_PROTOCOL": "PLAIN",
        "KAFKA_CFG_AUTHORIZER_CLASS_NAME": AUTHORIZER,
        "KAFKA_CFG_SUPER_USERS": "User:quorum;User:broker;User:ann",
        "KAFKA_CONTROLLER_USER": "quorum",
        "KAFKA_CONTROLLER_PASSWORD": "quorum-secret",
        "KAFKA_INTER_BROKER_USER": "broker",
        "KAFKA_INTER_BROKER_PASSWORD": "broker-secret",
        "KAFKA_CLIENT_LISTENER_NAME": "CLIENT",
        "KAFKA_CLIENT_USERS": "ann,bob",
        "KAFKA_CLIENT_PASSWORDS": "ann-secret,bob-secret",
        "KAFKA_TLS_TYPE": "PEM",
        "KAFKA_MOUNTED_CONF_DIR": str(certs.parent),
    }

    def own(node: int) -> Values:
        listeners = f"INTERNAL://localhost:{inner[node]},CLIENT://localhost:{outer[node]}"
        return {
            "KAFKA_CFG_NODE_ID": str(node),
            "KAFKA_CFG_LISTENERS": f"{listeners},CONTROLLER://localhost:{quorum[node]}",
            "KAFKA_CFG_ADVERTISED_LISTENERS": listeners,
            "KAFKA_CFG_LOG_DIRS": str(tmp_path / f"data{node}"),
        }

    def login(user: str, password: str, mechanism: str = "PLAIN") -> Values:
        account = {"sasl.mechanism": mechanism, "sasl.username": user, "sasl.password": password}
        return stores.client | account | {"security.protocol": "SASL_SSL"}

    def failure(client: Values) -> str:
        errors: list[object] = []
        settings = {"bootstrap.servers": f"{LOOPBACK}:{outer[0]}", "error_cb": errors.append}
        producer = Producer({**settings, **client, "log_level": 0})
        producer.produce("greetings", b"no", on_delivery=lambda error, _: errors.append(error))
        wait_for("a failure", lambda: (producer.poll(0.05), errors)[1])
        producer.purge()
        return str(errors[0])

    nodes = [start(highwater, shared | own(node)) for node in range(3)]
    assert_serves(nodes, outer[0], 3, login("ann", "ann-secret", "SCRAM-SHA-256"))
    assert "TOPIC_AUTHORIZATION_FAILED" in failure(login("bob", "bob-secret"))
    assert "_AUTHENTICATION" in failure(login("user", "bitnami"))
    assert not any("-secret" in node.stderr.read_text() for node in nodes)


def test_a_node_that_expects_others_does_not_start_alone(
    highwater: Highwater, tmp_path: Path
) -> None:
    variables = {
        "KAFKA_CFG_ZOOKEEPER_CONNECT": "zookeeper:2181",
        "KAFKA_LOG_DIRS": str(tmp_path / "a"),
    }
    node = start(highwater, variables)
    assert node.wait() == 1
    assert node.stderr.read_text().startswith("error: KAFKA_CFG_ZOOKEEPER_CONNECT: ")
    assert not (tmp_path / "a").exists()


def test_every_line_of_a_json_log_is_an_object_to_the_last(highwater: Highwater) -> None:
    variables = {
        "HIGHWATER_LOG_FORMAT": "json",
        "KAFKA_LOG4J_LOGGERS": 'kafka."odd"\n=INFO',
        "KAFKA_NUM_PARTITIONS": "many",
    }
    node = start(highwater, variables)
    assert node.wait() == 1
    warning, error = map(json.loads, node.stderr.read_text().splitlines())
    assert set(warning) == set(error) == {"time", "level", "logger", "message"}
    assert (warning["level"], error["level"]) == ("WARN", "ERROR")
    assert 'kafka."odd" does not exist' in warning["message"]
    assert error["message"].startswith("KAFKA_NUM_PARTITIONS: ")


def test_kafkas_variables_set_the_levels_of_a_json_log(
    highwater: Highwater, tmp_path: Path
) -> None:
    port, quorum = free_ports(2)
    variables = {
        "HIGHWATER_LOG_FORMAT": "json",
        "KAFKA_LOG4J_ROOT_LOGLEVEL": "WARN",
        "KAFKA_LOG4J_LOGGERS": "state.change.logger=INFO",
        "KAFKA_LISTENERS": f"PLAINTEXT://{LOOPBACK}:{port},CONTROLLER://{LOOPBACK}:{quorum}",
        "KAFKA_LOG_DIRS": str(tmp_path / "data"),
    }
    node = start(highwater, variables)
    wait_for("the broker to serve", lambda: "is serving" in node.stderr.read_text())
    node.terminate()
    assert node.wait() == 0
    lines = list(map(json.loads, node.stderr.read_text().splitlines()))
    assert {it["logger"] for it in lines if it["level"] == "INFO"} == {"state.change.logger"}
