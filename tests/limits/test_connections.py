"""However many clients stall, the broker stays within its memory and serves the rest."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress

import pytest

from harness import messages
from harness.messages import MIB, Error, Key, frame, int32
from harness.peer import QUICK_S, Peer, create_topic
from harness.processes import ProcessNode
from harness.waiting import wait_for
from harness.wire import string
from limits.capped import DESCRIPTORS, MEMORY_BYTES

API_VERSIONS = frame(Key.API_VERSIONS, 0, b"")
CROWD = 200


@pytest.fixture
def peers() -> Iterator[ExitStack]:
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="module")
def megabyte() -> bytes:
    return messages.batch(messages.record(bytes(MIB - 99)))


def test_connections_past_half_the_descriptors_are_closed_until_others_leave(
    broker: ProcessNode, peers: ExitStack
) -> None:
    crowd = [peers.enter_context(Peer(broker.address)) for _ in range(DESCRIPTORS)]
    served = [peer for peer in crowd if peer.ask(API_VERSIONS)]
    assert DESCRIPTORS // 2 - 5 < len(served) < DESCRIPTORS // 2
    wait_for("the refusals to be logged", broker.log, lambda log: "refusing connections" in log)

    def is_served() -> bool:
        with Peer(broker.address) as peer:
            return peer.ask(API_VERSIONS) is not None

    peers.close()
    wait_for("a new connection to be served", is_served, within_s=QUICK_S)


@pytest.mark.parametrize(("size", "sent"), [(100 * MIB, 100), (100 * MIB, 50_000), (MIB, 50_000)])
def test_half_sent_frames_keep_out_no_request_of_any_size(
    broker: ProcessNode, peers: ExitStack, megabyte: bytes, size: int, sent: int
) -> None:
    topic = f"after{size}-{sent}"
    create_topic(broker.address, topic)
    for _ in range(CROWD):
        peers.enter_context(Peer(broker.address)).socket.sendall(int32(size) + bytes(sent))

    with Peer(broker.address, timeout_s=2 * QUICK_S) as peer:
        for batches in (1, 20):
            outcomes = peer.produce(messages.produce(topic, [(0, megabyte)] * batches))
            assert {error for error, _ in outcomes} == {Error.NONE}


def test_frames_that_are_nearly_whole_cannot_fill_the_memory(
    broker: ProcessNode, peers: ExitStack
) -> None:
    crowd = [peers.enter_context(Peer(broker.address)) for _ in range(2 * MEMORY_BYTES // 10**8)]
    nearly_whole = memoryview(int32(100 * MIB) + bytes(99 * MIB))
    sent = dict.fromkeys(crowd, 0)

    def send_more() -> str:
        for peer in crowd:
            peer.socket.setblocking(False)
            with suppress(BlockingIOError, ConnectionError):
                while sent[peer] < len(nearly_whole):
                    sent[peer] += peer.socket.send(nearly_whole[sent[peer] :])
        return broker.log()[before:]

    before = len(broker.log())
    wait_for("a stalled client to be dropped", send_more, lambda log: "it stalled" in log)


def test_clients_that_never_read_their_fetches_starve_no_consumer(
    broker: ProcessNode, peers: ExitStack, megabyte: bytes
) -> None:
    create_topic(broker.address, "backlog")
    with Peer(broker.address) as peer:
        peer.produce(messages.produce("backlog", [(0, megabyte)] * 60))
    everything = messages.fetch("backlog", [0], each_max=2**31 - 1)
    for _ in range(CROWD):
        peers.enter_context(Peer(broker.address)).socket.sendall(everything * 10)

    with Peer(broker.address) as peer:
        for _ in range(5):
            assert len(peer.fetch(everything)[0]) >= len(megabyte)


def test_clients_that_never_read_other_answers_are_dropped_when_memory_is_short(
    broker: ProcessNode, peers: ExitStack
) -> None:
    # The answer repeats the names, which are not those of topics.
    names = messages.array(string(f"{number:/<30000}") for number in range(270))
    request, before = frame(Key.METADATA, 1, names), len(broker.log())
    for _ in range(50):
        peers.enter_context(Peer(broker.address)).socket.sendall(request)
    wait_for("one to be dropped", lambda: "it stalled" in broker.log()[before:], within_s=QUICK_S)


def test_a_stream_of_bombs_leaves_time_for_other_clients(
    broker: ProcessNode, peers: ExitStack
) -> None:
    request = messages.produce("ordinary", [(0, messages.bomb("zstd"))])
    crowd = [peers.enter_context(Peer(broker.address, timeout_s=30)) for _ in range(2)]
    for peer in crowd:
        peer.socket.sendall(request * 8)
    assert all(peer.receive() for peer in crowd for _ in range(8))
