"""The default image under `docker run`."""

import re
from collections.abc import Iterator
from contextlib import closing

import pytest

from harness import images
from harness.command import Highwater
from harness.images import Running
from harness.waiting import wait_for

pytestmark = pytest.mark.only_on("compose")

MIB = 1 << 20


@pytest.fixture(scope="module")
def image(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    with images.built(tmp_path_factory.mktemp("image"), "highwater") as name:
        yield name


def test_with_no_settings_it_serves_on_a_published_port(image: str, highwater: Highwater) -> None:
    with closing(Running(["--publish=127.0.0.1:9092:9092", image])) as node:
        wait_for("the node to be ready", node.is_ready)
        highwater.succeeds("produce", "orders", stdin=b"hello\n")
        read = node.exec("highwater", "consume", "orders", "--from-beginning", "--max-messages=1")
        assert read.stdout == "hello\n"
        assert "memory limit" not in node.log()


def test_commands_avoid_a_listener_that_is_advertised_for_the_host(image: str) -> None:
    variables = {
        "LISTENERS": "HOST://:9092,INSIDE://:19092,CONTROLLER://:9093",
        "ADVERTISED_LISTENERS": "HOST://localhost:29092,INSIDE://localhost:19092",
        "INTER_BROKER_LISTENER_NAME": "INSIDE",
        "LOG_DIRS": "/tmp/logs",
    }
    options = [f"--env=KAFKA_{name}={value}" for name, value in variables.items()]
    with closing(Running([*options, "--user=1234", image])) as node:
        wait_for("the node to be ready", node.is_ready)
        node.exec("highwater", "produce", "orders", stdin="hello\n")


def test_budgets_follow_the_memory_limit_unless_they_are_set(image: str) -> None:
    def lowered(*options: str) -> dict[str, int]:
        with closing(Running(["--memory=256m", *options, image])) as node:
            wait_for("the node to be ready", node.is_ready)
            log = wait_for("the log of its start", node.log, lambda log: "is ready" in log)
            found = re.findall(r"(\S+) is lowered to (\d+),", log)
        return {name: int(value) for name, value in found}

    cleaner = {"log.cleaner.dedupe.buffer.size": 16 * MIB}
    assert lowered() == {"queued.max.request.bytes": 32 * MIB, **cleaner}
    assert lowered("--env=KAFKA_QUEUED_MAX_REQUEST_BYTES=100000000") == cleaner
