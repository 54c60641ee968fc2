"""Negotiation and framing, and the requests that describe the cluster."""

from differential.client import ELECTIONS, MISSING, Client, elect
from differential.script import FOLLOWED, OFFSETS_TOPIC, Stage, case
from harness.codec import Message, schema

_FUTURE_VERSION = 99


@case("ApiVersions")
def negotiating(client: Client) -> None:
    software = {"client_software_name": "test", "client_software_version": "1.0"}
    client.ask("ordinary", "ApiVersions", software)
    if client.level >= 3:
        client.ask("bad software name", "ApiVersions", software | {"client_software_name": "a b"})
        client.ask("no software name", "ApiVersions", {})
    if client.level >= 5:
        cluster_id = client.call("DescribeCluster", {})["cluster_id"]
        for label, meant in {
            "ordinary, naming the node": {"cluster_id": cluster_id, "node_id": 1},
            "other node": {"cluster_id": cluster_id, "node_id": 2},
            "other cluster": {"cluster_id": "other", "node_id": 1},
            "only a node": {"node_id": 1},
            "only a cluster": {"cluster_id": cluster_id},
        }.items():
            client.ask(label, "ApiVersions", software | meant, who=label)


@case()
def framing(client: Client) -> None:
    link = client.link()

    def send(label: str, api: str, version: int, body: bytes, key: int | None = None) -> None:
        client.note(
            label, api, link.receive(api, version, link.send(api, version, body, key)), version
        )

    for api, versions in client.served.items():
        request = schema(f"{api}Request")
        send("version from the future", api, _FUTURE_VERSION, b"")
        if versions[0] > 0:
            send("retired version", api, versions[0] - 1, request.encode(versions[0] - 1, {}))
        send("cut request", api, versions[-1], request.encode(versions[-1], {})[:-1])
    send("unknown API", "Metadata", 0, b"", key=999)
    send("bytes after the request", "Metadata", 1, bytes(4) + b"!")
    send("array longer than the request", "Metadata", 1, (1000).to_bytes(4))
    send("unknown tag", "DescribeCluster", 0, bytes([0, 1, 77, 1, 0]))


@case("Metadata", stage=Stage.ALONE)
def all_topics(client: Client) -> None:
    client.ask("empty list", "Metadata", {"topics": []})
    if client.level >= 1:
        client.ask("null list", "Metadata", {"topics": None})
    client.ask("all topics", "DescribeTopicPartitions", {})


@case("Metadata")
def metadata(client: Client) -> None:
    topic = client.create([[1, 2], [2, 1]])
    named, by_id = {"name": topic.name}, {"name": None, "topic_id": topic.id}

    def ask(label: str, *topics: Message, **fields: bool) -> None:
        client.ask(
            label, "Metadata", {"topics": topics, "allow_auto_topic_creation": False, **fields}
        )

    ask("by name", named, {"name": OFFSETS_TOPIC})
    ask("name twice", named, named)
    ask(
        "operations",
        named,
        include_topic_authorized_operations=True,
        include_cluster_authorized_operations=True,
    )
    illegal = [{"name": name} for name in ("", "..", "a/b", "x" * 250)]
    ask("illegal names", *illegal)
    ask("illegal names to create", *illegal, allow_auto_topic_creation=True)
    ask("no topic", {"name": client.name("-absent")}, include_topic_authorized_operations=True)
    ask("created by asking", {"name": client.name("-new")}, allow_auto_topic_creation=True)
    client.await_topic(client.name("-new"))
    if client.level >= 10:
        ask("by id", by_id)
        ask(
            "unknown id",
            {"name": None, "topic_id": MISSING.id},
            include_topic_authorized_operations=True,
        )
        ask("id beside a name", by_id, {"name": OFFSETS_TOPIC})
        ask("neither name nor id", {"name": None})


@case("DescribeTopicPartitions")
def paging(client: Client) -> None:
    first = client.create([[1, 2], [2, 1], [1, 2]], name=client.name("a")).name
    second = client.create([[2]], name=client.name("b")).name

    def ask(
        label: str, *names: str, limit: int = 2000, cursor: tuple[str, int] | None = None
    ) -> None:
        request = {
            "topics": [{"name": name} for name in names],
            "response_partition_limit": limit,
            "cursor": cursor and {"topic_name": cursor[0], "partition_index": cursor[1]},
        }
        client.ask(label, "DescribeTopicPartitions", request)

    ask("out of order and twice", second, first, second, OFFSETS_TOPIC)
    ask("no topic", MISSING.name, "a/b", first)
    for limit in range(-1, 5):
        ask(f"limit {limit}", first, second, limit=limit)
    for index in (-1, 0, 2, 3, 9):
        ask(f"cursor at {index}", first, second, cursor=(first, index))
    ask("cursor at the second topic", first, second, cursor=(second, 0))
    ask("cursor at another topic", first, cursor=(second, 0))


@case("DescribeCluster")
def describing(client: Client) -> None:
    client.ask("ordinary", "DescribeCluster", {})
    client.ask("operations", "DescribeCluster", {"include_cluster_authorized_operations": True})
    for kind in (0, 2, 3):
        client.ask(f"endpoint type {kind}", "DescribeCluster", {"endpoint_type": kind})


@case("ElectLeaders", stage=Stage.ALONE)
def electing(client: Client) -> None:
    topic = client.topic(FOLLOWED)
    for name, kind in ELECTIONS.items():
        client.ask(f"{name}, not needed", "ElectLeaders", elect(kind, topic, 0))
        client.ask(f"{name}, everywhere", "ElectLeaders", elect(kind, None))
    requests = {
        "no topic": elect(0, MISSING, 0),
        "no partition": elect(0, topic, 9, -1),
        "partition twice": elect(0, topic, 0, 0),
        "no partitions": elect(0, topic),
        "nothing": {"topic_partitions": []},
        "unknown election type": elect(9, topic, 0),
    }
    for label, request in requests.items():
        client.ask(label, "ElectLeaders", request)


@case("DescribeQuorum")
def quorum(client: Client) -> None:
    def log(name: str, *indexes: int) -> Message:
        return {"topic_name": name, "partitions": [{"partition_index": n} for n in indexes]}

    requests = {
        "the metadata log": [log("__cluster_metadata", 0)],
        "another partition": [log("__cluster_metadata", 1)],
        "two partitions": [log("__cluster_metadata", 0, 1)],
        "another topic": [log(MISSING.name, 0)],
        "nothing": [],
    }
    for label, topics in requests.items():
        client.ask(label, "DescribeQuorum", {"topics": topics})


@case("AddRaftVoter")
def adding_a_voter(client: Client) -> None:
    """Kafka's quorum is static here, so both are asked only what neither would do."""
    listeners = [{"name": "CONTROLLER", "host": "localhost", "port": 1}]
    voter = {"voter_id": 9, "voter_directory_id": b"some directory's", "listeners": listeners}
    request = {"cluster_id": None, "timeout_ms": 10_000, **voter}
    client.ask("another cluster", "AddRaftVoter", {**request, "cluster_id": "another"})
    client.ask("negative", "AddRaftVoter", {**request, "voter_id": -1})
    client.ask("no listener", "AddRaftVoter", {**request, "listeners": []})


@case("RemoveRaftVoter")
def removing_a_voter(client: Client) -> None:
    voter = {"cluster_id": None, "voter_id": 9, "voter_directory_id": b"some directory's"}
    client.ask("another cluster", "RemoveRaftVoter", {**voter, "cluster_id": "another"})
    client.ask("negative", "RemoveRaftVoter", {**voter, "voter_id": -1})
