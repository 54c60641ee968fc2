"""Kafka's admin requests need the same rights on a controller's listener as on a broker's."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from harness.child import run
from harness.codec import Message
from harness.lab import Lab
from harness.link import CLOSED, Link
from harness.logins import ADMIN, plain
from harness.rights.answers import errors
from harness.secured import AUTHORIZER, TlsCluster, start_tls_cluster
from harness.systems import kafka_tool
from harness.waiting import wait_for
from harness.wire import Access

pytestmark = pytest.mark.only_on("highwater")

TOPIC_DENIED, CLUSTER_DENIED = 29, 31
TOPIC, CLUSTER, LITERAL, ALLOW, ALTER, DESCRIBE = 2, 4, 3, 3, 7, 8


def acl(user: str, operation: int) -> Message:
    on = {"resource_type": CLUSTER, "resource_name": "kafka-cluster"}
    right = {"operation": operation, "permission_type": ALLOW, "resource_pattern_type": LITERAL}
    return {"principal": f"User:{user}", "host": "*", **on, **right}


ANY_ACL = {"resource_type_filter": 1, "pattern_type_filter": 1, "operation": 1}
ANY_ACL |= {"permission_type": 1}
SETTING = {"resource_type": TOPIC, "resource_name": "orders"}
REFUSED: list[tuple[str, int, Message, int]] = [
    ("DescribeCluster", 2, {"endpoint_type": 2}, CLUSTER_DENIED),
    ("DescribeQuorum", 2, {}, CLUSTER_DENIED),
    ("DescribeAcls", 3, ANY_ACL, CLUSTER_DENIED),
    ("CreateAcls", 3, {"creations": [acl("nobody", ALTER)]}, CLUSTER_DENIED),
    ("DeleteAcls", 3, {"filters": [ANY_ACL]}, CLUSTER_DENIED),
    ("UpdateFeatures", 2, {}, CLUSTER_DENIED),
    ("UnregisterBroker", 0, {"broker_id": 1}, CLUSTER_DENIED),
    ("AddRaftVoter", 0, {"voter_id": 102}, CLUSTER_DENIED),
    ("RemoveRaftVoter", 0, {"voter_id": 101}, CLUSTER_DENIED),
    ("AlterPartitionReassignments", 0, {}, CLUSTER_DENIED),
    ("AlterConfigs", 2, {"resources": [SETTING]}, TOPIC_DENIED),
    ("ListPartitionReassignments", 0, {}, CLUSTER_DENIED),
    ("DescribeUserScramCredentials", 0, {}, CLUSTER_DENIED),
    ("CreateTopics", 7, {"topics": [{"name": "orders"}]}, TOPIC_DENIED),
    ("DeleteTopics", 5, {"topic_names": ["orders"]}, TOPIC_DENIED),
    ("DescribeConfigs", 4, {"resources": [SETTING]}, TOPIC_DENIED),
    ("IncrementalAlterConfigs", 1, {"resources": [SETTING]}, TOPIC_DENIED),
]


@pytest.fixture(scope="module")
def secured(module_lab: Lab) -> TlsCluster:
    settings = {"authorizer.class.name": AUTHORIZER, "super.users": f"User:{ADMIN}"}
    users = ["nobody", "operator"]
    cluster = start_tls_cluster(module_lab, settings, users=users, brokers=1, controllers=1)
    cluster.stop(1)
    return cluster


def ask(cluster: TlsCluster, user: str | None, api: str, version: int, request: Message) -> Message:
    tls = cluster.access.tls
    access = replace(plain(user), tls=tls) if user else Access(tls)
    with closing(Link(cluster.nodes[101].address, "client", access)) as link:
        return link.ask(api, version, **request)


def test_a_user_without_rights_is_refused_and_one_without_a_login_is_cut_off(
    secured: TlsCluster,
) -> None:
    for api, version, request, error in REFUSED:
        assert {*errors(ask(secured, "nobody", api, version, request))} == {error}, api
    assert ask(secured, None, "DescribeCluster", 2, {"endpoint_type": 2}) == CLOSED


def test_finding_the_controllers_takes_alter_and_a_change_names_its_author(
    secured: TlsCluster,
) -> None:
    for operation, expected in [(DESCRIBE, CLUSTER_DENIED), (ALTER, 0)]:
        creations = {"creations": [acl("operator", operation)]}
        assert not errors(ask(secured, ADMIN, "CreateAcls", 3, creations))
        answer = ask(secured, "operator", "DescribeCluster", 2, {"endpoint_type": 2})
        assert answer["error_code"] == expected

    creations = {"creations": [acl("auditor", DESCRIBE)]}
    assert not errors(ask(secured, "operator", "CreateAcls", 3, creations))
    wait_for(
        "the change's event in the log",
        lambda: [line for line in secured.nodes[101].log().splitlines() if "auditor" in line],
        lambda lines: any("User:operator" in line for line in lines),
    )


@pytest.mark.slow
def test_kafka_acls_adds_lists_and_removes(secured: TlsCluster) -> None:
    def acls(*arguments: str) -> str:
        way = ("--bootstrap-controller", secured.nodes[101].address)
        command: list[str | Path] = [
            kafka_tool("acls"),
            *way,
            "--command-config",
            secured.client_file,
        ]
        return run([*command, *arguments]).stdout

    right = ("--allow-principal", "User:reader", "--operation", "Read", "--topic", "orders")
    acls("--add", *right)
    assert "User:reader" in acls("--list")
    acls("--remove", "--force", *right)
    assert "User:reader" not in acls("--list")
