"""The settings of a running broker, its loggers and its groups take effect."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from confluent_kafka import KafkaError

from harness import segments
from harness.cluster import Cluster
from harness.codec import Message
from harness.command import Highwater
from harness.effects import SETTINGS
from harness.lab import Lab
from harness.link import Link
from harness.live_settings import LiveSettings, Resource
from harness.rdkafka import Writer, create_partition
from harness.waiting import PATIENCE_S, wait_for

pytestmark = pytest.mark.only_on("highwater")

UNKNOWN_MEMBER_ID, INVALID_CONFIG = 25, 40
SESSION, HEARTBEAT = "consumer.session.timeout.ms", "consumer.heartbeat.interval.ms"


@pytest.fixture(scope="module")
def cluster(module_lab: Lab) -> Cluster:
    settings = {
        **SETTINGS,
        "group.consumer.min.session.timeout.ms": 500,
        "group.consumer.min.heartbeat.interval.ms": 100,
        "log.cleaner.backoff.ms": 3_600_000,
        "log.retention.check.interval.ms": 200,
    }
    return module_lab.start_cluster(brokers=1, controllers=1, settings=settings)


def settings_of(cluster: Cluster, kind: Resource, name: str | int) -> LiveSettings:
    return LiveSettings(cluster.nodes[1].address, kind, name)


@pytest.fixture
def broker(cluster: Cluster) -> Iterator[LiveSettings]:
    settings = settings_of(cluster, Resource.BROKER, 1)
    yield settings
    own = (name for name, it in settings.describe().items() if it["config_source"] == 2)
    settings.change(dict.fromkeys(own))


def events(cluster: Cluster) -> str:
    command = Highwater(Path(), ("--bootstrap-server", cluster.bootstrap))
    return command.succeeds("events").decode()


def heartbeat(cluster: Cluster, group: str, member: str, epoch: int = 0) -> Message:
    fields = {"group_id": group, "member_id": member, "member_epoch": epoch}
    joining = {"rebalance_timeout_ms": 60_000, "subscribed_topic_names": [], "topic_partitions": []}

    def ask() -> Message:
        with closing(Link(cluster.nodes[1].address, "member")) as link:
            link.ask("FindCoordinator", 3, key=group)
            return link.ask("ConsumerGroupHeartbeat", 1, **fields, **joining)

    return wait_for("the coordinator", ask, lambda it: it["error_code"] not in (14, 15, 16))


def members(cluster: Cluster, group: str) -> int | None:
    with closing(Link(cluster.nodes[1].address, "observer")) as link:
        [described] = link.ask("ConsumerGroupDescribe", 0, group_ids=[group])["groups"]
    return None if described["error_code"] else len(described["members"])


def test_one_brokers_default_outranks_the_clusters(cluster: Cluster, broker: LiveSettings) -> None:
    create_partition(cluster, "sized", [1])

    def failures() -> list[int]:
        writer = Writer(cluster, "sized")
        writer.send(["x" * 3000])
        assert writer.producer.flush(PATIENCE_S) == 0
        return [failure.code() for failure in writer.failures]

    broker.change({"message.max.bytes": 2000})
    assert failures() == [KafkaError.MSG_SIZE_TOO_LARGE]
    described = settings_of(cluster, Resource.TOPIC, "sized").describe()["max.message.bytes"]
    assert (described["value"], described["config_source"]) == ("2000", 2)
    broker.change({"message.max.bytes": None})
    assert failures() == []
    assert "--entity-default" in broker.refusal({"min.insync.replicas": 1})


def test_a_shorter_backoff_wakes_the_cleaner(cluster: Cluster, broker: LiveSettings) -> None:
    compacted = {"cleanup.policy": "compact", "max.compaction.lag.ms": "1"}
    create_partition(cluster, "compacted", [1], compacted)
    writer = Writer(cluster, "compacted")
    writer.send(map(str, range(50)), key="same")
    writer.assert_all_written()
    replica = cluster.replica(1, "compacted")
    assert segments.record_count(replica) == 50

    broker.change({"log.cleaner.backoff.ms": 50, "log.cleaner.dedupe.buffer.size": 1 << 20})
    wait_for("compaction", lambda: segments.record_count(replica), lambda count: count == 1)


def test_producers_are_forgotten_sooner(cluster: Cluster, broker: LiveSettings) -> None:
    create_partition(cluster, "idle", [1])
    writer = Writer(cluster, "idle", {"enable.idempotence": "true"})
    writer.send(["once"])
    writer.assert_all_written()

    def producers() -> int:
        with closing(Link(cluster.nodes[1].address, "observer")) as link:
            asked = [{"name": "idle", "partition_indexes": [0]}]
            [topic] = link.ask("DescribeProducers", 0, topics=asked)["topics"]
        return len(topic["partitions"][0]["active_producers"])

    assert producers() == 1
    broker.change({"producer.id.expiration.ms": 1})
    wait_for("the producer to be forgotten", producers, lambda count: count == 0)


@pytest.mark.parametrize("name", ["max.connections", "listener.name.plaintext.max.connections"])
def test_the_limit_on_connections_changes(
    cluster: Cluster, broker: LiveSettings, name: str
) -> None:
    with ExitStack() as open_links:

        def is_let_in() -> bool:
            link = open_links.enter_context(closing(Link(cluster.nodes[1].address, "crowd")))
            return bool(link.ask("Metadata", 1, topics=[])["outcome"] == "answered")

        admin = open_links.enter_context(closing(Link(cluster.nodes[1].address, "admin")))

        def set_limit(count: int) -> None:
            configs = [{"name": name, "value": str(count)}]
            resources = [{"resource_type": 4, "resource_name": "1", "configs": configs}]
            [result] = admin.ask("IncrementalAlterConfigs", 1, resources=resources)["responses"]
            assert result["error_code"] == 0, result

        assert is_let_in()
        set_limit(2)
        assert not is_let_in()
        set_limit(100)
        assert is_let_in()
    assert "let nobody in" in broker.refusal({"max.connections": 0})


def test_a_thread_count_is_stored_and_said_to_have_no_effect(broker: LiveSettings) -> None:
    broker.change({"log.cleaner.threads": 2})
    assert broker.value("log.cleaner.threads") == "2"
    assert "whole number" in broker.refusal({"num.io.threads": "many"})
    assert "cannot change" in broker.refusal({"socket.send.buffer.bytes": 1})


def test_a_logger_changes_what_is_written(cluster: Cluster) -> None:
    loggers, requests = settings_of(cluster, Resource.LOGGERS, 1), "kafka.request.logger"

    def send_as(client: str) -> None:
        with closing(Link(cluster.nodes[1].address, client)) as link:
            link.ask("Metadata", 1, topics=[])

    assert loggers.try_change({requests: "DEBUG"}, validate_only=True) == (0, "")
    assert "does not exist" in loggers.refusal({requests: "DEBUG", "kafka.colour": "INFO"})
    assert "must be one of" in loggers.refusal({requests: "LOUD"})
    send_as("too-early")
    loggers.change({requests: "DEBUG"})
    assert (loggers.value(requests), loggers.value("root")) == ("DEBUG", "INFO")
    send_as("while\nlogged")
    loggers.change({requests: None})
    send_as("too-late")
    loggers.change({"root": "INFO"})

    log = wait_for("the last line", cluster.nodes[1].log, lambda it: '{"root": "INFO"}' in it)
    assert '"while\\nlogged"' in log
    assert "too-early" not in log
    assert "too-late" not in log
    assert f'loggers are now {{"{requests}": "DEBUG"}}' in events(cluster)


def test_a_controllers_loggers_change_through_its_own_listener(cluster: Cluster) -> None:
    loggers = LiveSettings(cluster.nodes[101].address, Resource.LOGGERS, 101)
    loggers.change({"org.apache.kafka": "DEBUG"})
    assert loggers.value("org.apache.kafka.raft") == "DEBUG"
    assert settings_of(cluster, Resource.LOGGERS, 1).value("org.apache.kafka.raft") == "INFO"
    loggers.change({"org.apache.kafka": None})


def test_a_groups_settings_are_checked(cluster: Cluster) -> None:
    group = settings_of(cluster, Resource.GROUP, "checked")
    wrong: list[tuple[dict[str, object], str]] = [
        ({SESSION: 60_001}, "group.consumer.max.session.timeout.ms"),
        ({HEARTBEAT: 99}, "group.consumer.min.heartbeat.interval.ms"),
        ({SESSION: 5000}, f"greater than {HEARTBEAT}"),
        ({SESSION: "soon"}, "whole number"),
        ({"consumer.session.timeout": 1}, f"did you mean {SESSION}"),
        ({"share.isolation.level": "read_committed"}, "share groups"),
    ]
    for changes, cause in wrong:
        code, message = group.try_change(changes)
        assert code == INVALID_CONFIG
        assert cause in message
    assert group.value(SESSION) == "45000"
    assert "512 bytes" in settings_of(cluster, Resource.GROUP, "g" * 513).refusal({SESSION: 9000})


def test_a_group_has_its_own_times_and_keeps_them_through_restarts(cluster: Cluster) -> None:
    hasty = settings_of(cluster, Resource.GROUP, "hasty")
    hasty.change({HEARTBEAT: 200})
    assert heartbeat(cluster, "usual", "a")["heartbeat_interval_ms"] == 5000
    assert heartbeat(cluster, "hasty", "a")["heartbeat_interval_ms"] == 200
    assert hasty.describe()[HEARTBEAT]["config_source"] == 8
    assert "the group settings of hasty are now" in events(cluster)

    # This member's session began at 45 s, so only a coordinator that reloads it ends it early.
    hasty.change({SESSION: 600})
    cluster.stop(1)
    cluster.kill(101)
    cluster.start(101, 1)
    began = time.monotonic()
    wait_for("the session to end", lambda: members(cluster, "hasty"), lambda count: count == 0)
    assert time.monotonic() - began < 40
    assert wait_for("the other", lambda: members(cluster, "usual"), lambda it: it is not None) == 1
    assert heartbeat(cluster, "hasty", "a", epoch=1)["error_code"] == UNKNOWN_MEMBER_ID

    heartbeat(cluster, "hasty", "b")
    wait_for("a new session to end", lambda: members(cluster, "hasty"), lambda count: count == 0)
    assert time.monotonic() - began < 40
    hasty.change({SESSION: None, HEARTBEAT: None})
    assert heartbeat(cluster, "hasty", "c")["heartbeat_interval_ms"] == 5000


def test_nothing_that_the_first_release_would_pass_over_is_stored_at_its_level(lab: Lab) -> None:
    cluster = lab.start_cluster(brokers=1, controllers=1, settings={"initial.feature.level": 0})
    for kind, owner, name in (
        (Resource.GROUP, "early", SESSION),
        (Resource.BROKER, "", "log.cleaner.backoff.ms"),
        (Resource.BROKER, "1", "message.max.bytes"),
        (Resource.BROKER, "1", "listener.name.plaintext.max.connections"),
    ):
        assert "highwater upgrade" in settings_of(cluster, kind, owner).refusal({name: 50_000})
    settings_of(cluster, Resource.BROKER, "").change({"message.max.bytes": 50_000})
    settings_of(cluster, Resource.BROKER, 1).change({"max.connections.per.ip": 50_000})


@pytest.mark.slow
def test_kafka_configs_changes_loggers_and_groups(cluster: Cluster, lab: Lab) -> None:
    tools = lab.stock_tools(cluster)
    for entity, change in (
        (("broker-loggers", "--entity-name", "1"), "kafka.log.LogCleaner=DEBUG"),
        (("groups", "--entity-name", "by-tool"), f"{SESSION}=50000"),
    ):
        tools.run("configs", "--entity-type", *entity, "--alter", "--add-config", change)
        assert change in tools.run("configs", "--entity-type", *entity, "--describe")
