"""The programs that `scripts/test-clients` builds. See tests/clients/drivers/README.md."""

import sys

from harness import REPOSITORY
from harness.child import Command

SOURCES = REPOSITORY / "tests/clients/drivers"
BUILT = REPOSITORY / "target/clients"
GO = BUILT / "go/driver"
ECOSYSTEM = REPOSITORY / "target/ecosystem"

FRANZ_GO: Command = [GO, "franz-go"]
SARAMA: Command = [GO, "sarama"]
CONFLUENT_TRANSACTIONS: Command = [sys.executable, SOURCES / "confluent_transactions.py"]

_KAFKA = REPOSITORY / "target/kafka"


def java(main_class: str) -> Command:
    # The class archive serves only a class path that begins as the tools' does.
    path = ":".join(map(str, [*sorted(_KAFKA.glob("libs/*.jar")), BUILT / "java"]))
    return [_KAFKA / "bin/kafka-run-class.sh", "short", "-cp", path, main_class]


def ecosystem_java(program: str, main_class: str) -> Command:
    """A program that `scripts/ecosystem-programs` has installed, with its own jars."""
    home = ECOSYSTEM / program
    assert home.exists(), f"{home} is missing; run scripts/ecosystem-programs"
    quick_start = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512M")
    return ["java", *quick_start, "-cp", f"{home}/libs/*:{home}/classes", main_class]
