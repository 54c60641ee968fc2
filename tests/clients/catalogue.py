"""The clients under test, and what each can do. drivers/README.md has the commands."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import REPOSITORY
from harness.child import Command
from harness.segments import CODECS

_SOURCES = Path(__file__).parent / "drivers"
_BUILT = REPOSITORY / "target/clients"
_KAFKA = REPOSITORY / "target/kafka"


@dataclass(frozen=True)
class Client:
    name: str
    driver: Command
    toolchain: tuple[str, ...] = ()
    codecs: tuple[str, ...] = CODECS
    rebalancing: tuple[str, ...] = ("eager", "cooperative", "consumer")
    creates_topics: bool = True
    stays_in_rack: bool = True

    def __str__(self) -> str:
        return self.name

    def missing_programs(self) -> list[str]:
        return [program for program in self.toolchain if not shutil.which(program)]

    def require(self) -> None:
        if missing := self.missing_programs():
            give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            give_up(f"{self} needs {' and '.join(missing)}")


def _java() -> Command:
    # The class archive serves only a class path that begins as the tools' does.
    path = ":".join(map(str, [*sorted(_KAFKA.glob("libs/*.jar")), _BUILT / "java"]))
    return [_KAFKA / "bin/kafka-run-class.sh", "short", "-cp", path, "Driver"]


_GO = _BUILT / "go/driver"

JAVA = Client("java", _java(), ("javac", "mvn"))

CLIENTS = [
    JAVA,
    Client("confluent-kafka", [sys.executable, _SOURCES / "confluent.py"]),
    Client(
        "kcat",
        [_SOURCES / "kcat.sh"],
        ("kcat",),
        rebalancing=("eager", "cooperative"),
        creates_topics=False,
    ),
    Client(
        "kafka-python",
        [sys.executable, _SOURCES / "kafka_python.py"],
        rebalancing=("eager", "cooperative"),
        # It goes back to the leader after each answer from a follower, to be sent there again.
        stays_in_rack=False,
    ),
    Client("franz-go", [_GO, "franz-go"], ("go",)),
    Client("sarama", [_GO, "sarama"], ("go",), rebalancing=("eager", "cooperative")),
    # Set up for Kafka 1.0, it stands for the clients that do not negotiate versions.
    Client(
        "sarama-1.0",
        [_GO, "sarama-1.0"],
        ("go",),
        codecs=("none", "gzip", "snappy", "lz4"),
        rebalancing=("eager",),
        stays_in_rack=False,
    ),
    Client(
        "kafkajs",
        ["node", _BUILT / "kafkajs/driver.js"],
        ("node", "npm"),
        codecs=("none", "gzip"),
        rebalancing=("eager",),
    ),
]

each_client = pytest.mark.parametrize("client", CLIENTS, ids=str)

# It has no idempotent producer and reads from no follower, so it takes only the tests of records.
KAFKA_GO = Client("kafka-go", [_GO, "kafka-go"], ("go",), rebalancing=("eager",))
RECORD_CLIENTS = [*CLIENTS, KAFKA_GO]

each_record_client = pytest.mark.parametrize("client", RECORD_CLIENTS, ids=str)
