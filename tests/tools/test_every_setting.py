"""Walks Kafka's own lists of the settings of brokers and clients."""

from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import pytest

from harness import REPOSITORY
from harness.child import run
from harness.cluster import Cluster
from harness.command import Highwater
from harness.lab import Lab
from harness.live_settings import LiveSettings, Resource
from harness.processes import ProcessCluster
from harness.secured import write_properties
from harness.systems import Highwater as System

pytestmark = pytest.mark.only_on("highwater")

# Kafka has no default for these, or the test's own cluster needs another value.
SAMPLES = {"replica.selector.class": "org.apache.kafka.common.replica.LeaderSelector"}
SAMPLES_BY_TYPE = {"INT": "10000000", "LONG": "10000000"}

# What Kafka can change on a running broker, and Highwater reads only from its file.
ONLY_IN_A_FILE = [
    "config.providers",
    "listener.security.protocol.map",
    "listeners",
    "sasl.*",
    "ssl.cipher.suites",
    "ssl.client.auth",
    "ssl.enabled.protocols",
    "ssl.endpoint.identification.algorithm",
    "ssl.protocol",
]
# Those of features that it lacks, and of Java classes.
ABSENT = [
    "cordoned.log.dirs",
    "errors.deadletterqueue.*",
    "follower.fetch.last.tiered.offset.enable",
    "group.share.*",
    "group.streams.*",
    "log.cleaner.io.max.bytes.per.second",
    "metric.reporters",
    "principal.builder.class",
    "remote.*",
    "share.*",
    "ssl.*manager.algorithm",
    "ssl.engine.factory.class",
    "ssl.provider",
    "ssl.secure.random.implementation",
]
# These change only with a listener's prefix, which the security suite tests.
STORES = ["ssl.keystore.*", "ssl.truststore.*", "ssl.key.password"]


@dataclass(frozen=True)
class Setting:
    owner: str
    name: str
    type: str
    default: str

    @property
    def sample(self) -> str:
        return self.default or SAMPLES.get(self.name) or SAMPLES_BY_TYPE.get(self.type, "")


@pytest.fixture(scope="module")
def settings() -> list[Setting]:
    jars, source = REPOSITORY / "target/kafka/libs/*", Path(__file__).with_name("ListSettings.java")
    listed = run(["java", "-XX:TieredStopAtLevel=1", "-cp", jars, source]).stdout
    return [Setting(*line.split("\t")) for line in listed.splitlines()]


@pytest.fixture(scope="module")
def cluster(module_lab: Lab, settings: list[Setting]) -> Cluster:
    """One node whose file begins with every setting that a Kafka broker has."""
    cluster = ProcessCluster(System(), module_lab.new_directory(), brokers=1, combined=True)
    module_lab.adopt(cluster)
    every = [f"{it.name}={it.sample}\n" for it in settings if it.owner != "client"]
    assert len(every) > 300
    file = cluster.processes[1].properties
    file.write_text("".join(every) + file.read_text())
    cluster.start_all()
    return cluster


def test_a_node_knows_every_setting_of_a_kafka_broker(cluster: Cluster) -> None:
    cluster.await_log(1, "is ready")
    log = cluster.nodes[1].log().splitlines()
    assert [line for line in log if "unknown setting" in line or "no setting" in line] == []
    assert any("have no effect on Highwater" in line for line in log)


def test_what_kafka_changes_live_changes_here_or_is_refused_with_the_reason(
    cluster: Cluster, settings: list[Setting]
) -> None:
    defaults = LiveSettings(cluster.nodes[1].address, Resource.BROKER, "")
    live = [it for it in settings if it.owner == "live"]
    assert len(live) > 80
    surprises = []
    for setting in live:
        code, message = defaults.try_change({setting.name: setting.sample}, validate_only=True)
        if any(fnmatch(setting.name, it) for it in STORES):
            is_expected = "only for one listener" in message
        elif any(fnmatch(setting.name, it) for it in ONLY_IN_A_FILE + ABSENT):
            is_expected = "cannot change while the cluster runs" in message
        else:
            is_expected = code == 0
        if not is_expected:
            surprises.append((setting.name, message))
    assert surprises == []


def test_only_a_name_that_no_java_client_has_gets_a_warning(
    cluster: Cluster, settings: list[Setting], highwater: Highwater, tmp_path: Path
) -> None:
    every = {it.name: it.default for it in settings if it.owner == "client"}
    assert len(every) > 100
    own = {"bootstrap.servers": cluster.bootstrap, "ssl.truststore.locaton": "secret-place"}
    file = write_properties(tmp_path / "client.properties", every | own)
    result = highwater.run("topics", "list", "--command-config", file)
    assert result.returncode == 0, result.stderr
    assert result.stderr.decode().splitlines() == [
        f"warning: {file}: unknown setting ssl.truststore.locaton is ignored "
        "(did you mean ssl.truststore.location?)"
    ]
