"""Each of Highwater's own calls needs a login and a right, on a broker and on a controller."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pytest

from harness import REPOSITORY
from harness.lab import Lab
from harness.link import advertised
from harness.logins import ADMIN, Exchange, plain
from harness.rights.admin import administering, guarded_cluster
from harness.rights.grants import Grant, Kind, Operation, Right
from harness.rights.state import changes, state
from harness.rights.target import CONTENT, SECRET, Target, hidden_target
from harness.wire import OPEN, Access
from security.calls import KEYS, NONE, SOME, Caller, Reply, signed, sized

pytestmark = pytest.mark.only_on("highwater")

BROKER, CONTROLLER = 1, 101

AS_NODE = Right(Operation.CLUSTER_ACTION, Kind.CLUSTER)
DESCRIBE = Right(Operation.DESCRIBE, Kind.CLUSTER)

Body = Callable[[Target], bytes]


def by_name(target: Target) -> bytes:
    return sized(target.topic.name) + signed(0)


def by_id(target: Target) -> bytes:
    return sized(target.topic.id) + signed(0)


class Command(NamedTuple):
    need: Right
    body: Body


OF_COMMANDS = {
    "TakeSurvey": Command(DESCRIBE, lambda _: NONE),
    "SurveyTransactions": Command(DESCRIBE, lambda _: NONE),
    "ReadHistory": Command(DESCRIBE, lambda _: bytes(2)),
    "DescribeUpgrade": Command(DESCRIBE, lambda _: b""),
    "ListControllers": Command(DESCRIBE, lambda _: b""),
    "ListSetAside": Command(DESCRIBE, lambda _: b""),
    # Whether another user may read the topic.
    "CheckAccess": Command(
        DESCRIBE, lambda it: SOME + sized("other") + NONE + b"\1\0" + sized(it.topic.name)
    ),
    "DescribeGroup": Command(Right(Operation.DESCRIBE, Kind.GROUP), lambda it: sized(it.group)),
    "SurveyBrokers": Command(DESCRIBE, lambda _: b""),
    "DescribeMoves": Command(DESCRIBE, lambda _: b""),
    # To decommission a broker that does not exist.
    "GiveOrder": Command(
        Right(Operation.ALTER, Kind.CLUSTER), lambda _: bytes(1) + signed(9) + NONE
    ),
    "DescribeLinks": Command(DESCRIBE, lambda _: NONE),
    # Each names a source that has no address, or a link that does not exist.
    "CreateLink": Command(
        Right(Operation.ALTER, Kind.CLUSTER), lambda _: bytes(1) + sized("old") + bytes(5)
    ),
    "CheckSource": Command(Right(Operation.ALTER, Kind.CLUSTER), lambda _: bytes(3)),
    "ChangeLink": Command(Right(Operation.ALTER, Kind.CLUSTER), lambda _: sized("old") + bytes(1)),
    "PromoteTopics": Command(
        Right(Operation.ALTER, Kind.CLUSTER), lambda _: sized("old") + bytes(3)
    ),
    "FindLosses": Command(Right(Operation.DESCRIBE, Kind.TOPIC), by_name),
    "GiveUp": Command(Right(Operation.DELETE, Kind.TOPIC), lambda it: by_name(it) + bytes(2)),
    "AbortHanging": Command(
        Right(Operation.ALTER, Kind.CLUSTER), lambda it: by_name(it) + signed(1) + NONE
    ),
}
BETWEEN_BROKERS: dict[str, Body] = {
    "ReadBatches": lambda it: by_id(it) + signed(0),
    "ReadStartState": lambda it: by_id(it) + signed(0),
    "ReadStartWithTransactions": lambda it: by_id(it) + signed(0),
    "ReadLeaderEpochs": lambda it: b"\1" + by_id(it),
    "CleanedUntil": lambda it: b"\1" + by_id(it),
    "ListHoldings": by_id,
    "Inspect": lambda _: NONE + bytes(1),
    "DescribeCondition": lambda _: b"",
    "InspectTransactions": lambda _: NONE,
    "InspectGroups": lambda _: NONE,
    "InspectUsage": lambda _: b"",
    "TakeInventory": lambda _: b"",
    "InspectLinks": lambda _: bytes(1),
    "FinishOffsets": lambda _: sized("old") + bytes(2),
    "FindOwners": lambda _: bytes(1),
    "InspectLogs": lambda _: b"",
    # The oldest record of partition 0.
    "ReadRecords": lambda it: sized(it.topic.id) + b"\1" + bytes(3) + b"\1" + sized(""),
    "ListOpenTransactions": lambda _: b"",
    "Relay": lambda _: signed(2) + sized(b"some incarnation") + bytes(2),
}
# The others are sent without a body: a controller checks the right before it reads one.
TO_CONTROLLERS: dict[str, Body] = {
    "DescribeCondition": lambda _: b"",
    "DescribeQuorum": lambda _: b"",
    "SurveyQuorum": lambda _: bytes(1),
    "FetchMetadata": lambda _: signed(2) + bytes(2),
    "AllocateProducerIds": lambda _: b"",
    "DeleteTopics": lambda it: b"\1\0" + sized(it.own_topic.name),
}


@pytest.fixture(scope="module")
def target(module_lab: Lab) -> Iterator[Target]:
    with administering(guarded_cluster(module_lab)) as admin:
        target = Target(admin, "asked", 0, hidden_target(admin))
        assert all([target.own_topic, target.group, target.writer, target.user])
        yield target


def body_of(name: str, target: Target) -> bytes:
    bodies = {name: it.body for name, it in OF_COMMANDS.items()} | BETWEEN_BROKERS | TO_CONTROLLERS
    return bodies[name](target) if name in bodies else NONE * 2 * (name == "Hello")


def users_with(target: Target, *grants: Grant) -> list[Access]:
    return [plain(user) for user in target.admin.grant(target.tag, grants).values()]


def caller(target: Target, node: int, access: Access) -> Caller:
    return Caller(target.admin.cluster.nodes[node].address, access)


@contextmanager
def nothing_changes(target: Target) -> Iterator[None]:
    before = state(target.admin, [target, target.hidden])
    yield
    target.admin.settle()
    assert not changes(before, state(target.admin, [target, target.hidden]))


def assert_hides(target: Target, reply: Reply) -> None:
    names = [kind.prefix(target.hidden.tag) for kind in Kind]
    for secret in (SECRET, CONTENT.encode(), *(name.encode() for name in names)):
        assert secret not in reply.body


def assert_refused(target: Target, name: str, reply: Reply, kind: Kind = Kind.CLUSTER) -> None:
    assert reply.outcome != "closed", name
    assert reply.error == kind.refusal, (name, reply)
    assert_hides(target, reply)


def test_every_call_to_a_broker_has_a_case() -> None:
    table = "".join(it.read_text() for it in (REPOSITORY / "crates/broker/src/api/table").iterdir())
    to_brokers = {name for name in KEYS if f"::<{name}>" in table}
    assert to_brokers == {"Hello", *OF_COMMANDS, *BETWEEN_BROKERS}


@pytest.mark.parametrize("node", [BROKER, CONTROLLER])
def test_no_call_is_answered_before_a_login(target: Target, node: int) -> None:
    half_a_login = Access(log_in=lambda connection: Exchange(connection, "PLAIN"))
    with nothing_changes(target):
        for name in KEYS:
            for access in (OPEN, half_a_login):
                with caller(target, node, access) as stranger:
                    assert stranger.call(name, body_of(name, target)) == Reply("closed"), name


@pytest.mark.parametrize("name", OF_COMMANDS)
def test_a_commands_call_needs_its_right_and_no_other(target: Target, name: str) -> None:
    need, body = OF_COMMANDS[name].need, body_of(name, target)
    *lacking, entitled = users_with(target, Grant(), Grant.all_but(need), Grant((need,)))
    with nothing_changes(target):
        for access in lacking:
            with caller(target, BROKER, access) as user:
                assert_refused(target, name, user.call(name, body), need.kind)

    with caller(target, BROKER, entitled) as user:
        reply = user.call(name, body)
    assert reply.outcome == "answered"
    assert not reply.body.startswith(tuple(SOME + signed(kind.refusal) for kind in Kind))
    assert_hides(target, reply)


@pytest.mark.parametrize(
    "name", ["TakeSurvey", "SurveyBrokers", "SurveyTransactions", "ReadHistory"]
)
def test_a_status_call_shows_only_the_names_that_its_user_may_describe(
    target: Target, name: str
) -> None:
    on_cluster, on_topic = users_with(target, Grant((DESCRIBE,)), Grant.all_but())
    for access, is_shown in ((on_cluster, False), (on_topic, True)):
        with caller(target, BROKER, access) as user:
            reply = user.call(name, body_of(name, target))
        assert (target.topic.name.encode() in reply.body) == is_shown
        assert is_shown or target.transactional_id.encode() not in reply.body
        assert_hides(target, reply)


@pytest.mark.parametrize("name", OF_COMMANDS)
def test_no_call_of_a_command_shows_a_password_to_a_super_user(target: Target, name: str) -> None:
    with caller(target, BROKER, plain(ADMIN)) as user:
        reply = user.call(name, body_of(name, target))
    assert reply.outcome == "answered"
    assert SECRET not in reply.body


@pytest.mark.parametrize("node", [BROKER, CONTROLLER])
def test_only_cluster_action_makes_a_user_a_node(target: Target, node: int) -> None:
    names = BETWEEN_BROKERS if node == BROKER else [name for name in KEYS if name != "Hello"]
    lacking = users_with(target, Grant(), Grant.all_but(AS_NODE))
    with nothing_changes(target):
        for name in names:
            for access in lacking:
                with caller(target, node, access) as user:
                    assert_refused(target, "Hello", user.greet_as_node(node))
                    reply = user.call(name, body_of(name, target))
                # A broker knows these calls only on the connection of a node.
                if node == BROKER:
                    assert reply == Reply("closed"), name
                else:
                    assert_refused(target, name, reply)


@pytest.mark.parametrize("node", [BROKER, CONTROLLER])
def test_a_node_is_answered_until_it_loses_cluster_action(target: Target, node: int) -> None:
    names = BETWEEN_BROKERS if node == BROKER else TO_CONTROLLERS
    doomed = Target(target.admin, target.tag, node, target.hidden)
    bodies = {name: body_of(name, doomed) for name in names}
    [access] = users_with(target, Grant((AS_NODE,)))
    with caller(target, node, access) as peer:
        assert peer.greet_as_node(node).outcome == "answered"
        for name, body in bodies.items():
            assert peer.call(name, body).outcome == "answered", name

        users_with(target, Grant.all_but(AS_NODE))
        with nothing_changes(target):
            for name in names:
                assert_refused(target, name, peer.call(name, body_of(name, target)))


def test_a_node_fetches_until_it_loses_cluster_action(target: Target) -> None:
    version = advertised(target.admin.cluster)["Fetch"][-1]
    topics = [{"topic_id": target.topic.id, "partitions": [{"partition_max_bytes": 1 << 20}]}]
    request = {"replica_state": {"replica_id": 2, "replica_epoch": 1}, "topics": topics}
    [access] = users_with(target, Grant((AS_NODE,)))
    with caller(target, BROKER, access) as peer:
        assert peer.greet_as_node(BROKER).outcome == "answered"
        assert peer.ask("Fetch", version, request).outcome == "answered"
        users_with(target, Grant.all_but(AS_NODE))
        assert peer.ask("Fetch", version, request) == Reply("closed")


FOR_CONTROLLERS_TOO = {
    *("CreateTopics", "DeleteTopics", "CreatePartitions", "ElectLeaders"),
    *("AlterPartitionReassignments", "ListPartitionReassignments"),
    *("DescribeConfigs", "AlterConfigs", "IncrementalAlterConfigs", "AlterClientQuotas"),
    *("DescribeAcls", "CreateAcls", "DeleteAcls"),
    *("DescribeUserScramCredentials", "AlterUserScramCredentials"),
    *("DescribeCluster", "DescribeQuorum", "UpdateFeatures", "UnregisterBroker"),
    *("AddRaftVoter", "RemoveRaftVoter", "UnregisterController"),
}


def test_a_controller_answers_only_admin_requests_and_only_after_a_login(target: Target) -> None:
    served = advertised(target.admin.cluster)
    for_logins = {"ApiVersions", "SaslHandshake", "SaslAuthenticate"}
    [logged_in] = users_with(target, Grant())
    for api in sorted(served.keys() - for_logins):
        for access in (OPEN, logged_in):
            with caller(target, CONTROLLER, access) as user:
                is_closed = user.ask(api, served[api][-1], {}) == Reply("closed")
            assert is_closed == (access is OPEN or api not in FOR_CONTROLLERS_TOO), api
