"""A read-process-write loop in each client copies every record once, through kills.

The loops run side by side on one cluster, since they spend most of their time waiting.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import pytest

from exactly_once.storm import INSTANCES, SETTINGS, Application, storm
from harness import drivers, transactions
from harness.child import Command
from harness.cluster import Cluster
from harness.feeding import feeding
from harness.lab import Lab
from harness.output import PARTITIONS, SHORT_WAITS, final
from harness.rdkafka import Writer, create_topic
from harness.waiting import wait_for

pytestmark = pytest.mark.timeout(900)

INPUT = "input"
DRIVERS = {
    "java": drivers.java("Driver"),
    "librdkafka": drivers.CONFLUENT_TRANSACTIONS,
    "franz-go": drivers.FRANZ_GO,
    "sarama": drivers.SARAMA,
}


class Case(NamedTuple):
    client: str
    rebalancing: str

    def __str__(self) -> str:
        return f"{self.client}-{self.rebalancing}"


CASES = [Case(client, "eager") for client in DRIVERS]
CASES += [Case(client, "consumer") for client in DRIVERS if client != "sarama"]


class Loop(Application):
    def __init__(self, cluster: Cluster, directory: Path, case: Case) -> None:
        super().__init__(cluster, directory, str(case))
        self._case = case

    def command(self, instance: int) -> Command:
        client, rebalancing = self._case
        arguments = [self.bootstrap, INPUT, self.output.topic, rebalancing, self._id(instance)]
        return [*DRIVERS[client], "relay", *arguments]

    def owns(self, instance: int) -> Callable[[str], bool]:
        return lambda transactional_id: transactional_id == self._id(instance)

    def _id(self, instance: int) -> str:
        return f"{self._case}-{instance}"


class Aftermath(NamedTuple):
    loops: dict[Case, Loop]
    records_per_partition: int


@pytest.fixture(scope="module")
def aftermath(
    request: pytest.FixtureRequest, module_lab: Lab, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Aftermath]:
    selected = {item.name for item in request.session.items}
    cases = [case for case in CASES if any(name.endswith(f"[{case}]") for name in selected)]
    cluster = module_lab.start_cluster(controllers=1, settings=SETTINGS)
    directory = tmp_path_factory.mktemp("loops")
    create_topic(cluster, INPUT, PARTITIONS)
    writer = Writer(cluster, INPUT, {**SHORT_WAITS, "enable.idempotence": True})

    def write(number: int) -> None:
        for partition in range(PARTITIONS):
            writer.send([f"{partition} {number}"], partition=partition)

    with ExitStack() as stack:
        loops = {
            case: stack.enter_context(closing(Loop(cluster, directory, case))) for case in cases
        }
        for loop in loops.values():
            for instance in INSTANCES:
                loop.launch(instance)
        with feeding(write) as written:
            storm(cluster, list(loops.values()))
        writer.assert_all_written()
        yield Aftermath(loops, len(written))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_loop_copies_each_record_once_and_in_order(aftermath: Aftermath, case: Case) -> None:
    loop, records = aftermath.loops[case], aftermath.records_per_partition
    wait_for(
        "the group's offsets to reach the end of the input",
        lambda: loop.committed() and transactions.stable_commits(loop.cluster, str(case), INPUT),
        lambda offsets: offsets == dict.fromkeys(range(PARTITIONS), records),
    )

    output = final(loop.cluster, loop.output)
    for index, values in enumerate(output.partitions):
        by_source = sorted(values, key=lambda value: value.split()[0])
        numbers = range(index, records, PARTITIONS)
        assert by_source == [f"{source} {n}" for source in range(PARTITIONS) for n in numbers]
