"""Connect creates a source's topic. tests/exactly_once has distributed workers under kills."""

from contextlib import closing
from pathlib import Path

import pytest

from ecosystem.deaths import kill_each_broker, running
from harness import drivers
from harness.cluster import Cluster
from harness.output import PARTITIONS, Output
from harness.ports import LOOPBACK, free_ports

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

# The settings for new topics are the kind that connectors for change data capture are given.
CONNECTOR = f"""
name=counter
connector.class=CountingSource
topic.creation.default.partitions={PARTITIONS}
topic.creation.default.replication.factor=3
topic.creation.default.cleanup.policy=delete
topic.creation.default.compression.type=lz4
"""


def test_a_source_creates_a_compressed_topic_and_fills_it(cluster: Cluster, tmp_path: Path) -> None:
    worker, connector = tmp_path / "worker.properties", tmp_path / "connector.properties"
    connector.write_text(CONNECTOR)
    worker.write_text(f"""
bootstrap.servers={cluster.bootstrap}
listeners=http://{LOOPBACK}:{free_ports(1)[0]}
offset.storage.file.filename={tmp_path}/offsets
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
plugin.discovery=service_load
producer.enable.idempotence=true
""")
    standalone = drivers.java("org.apache.kafka.connect.cli.ConnectStandalone")
    with running([*standalone, worker, connector], tmp_path) as connect:
        connect.await_topic(cluster, "numbers")

        def await_new_records() -> None:
            output.count()
            before = list(output.last_offsets)

            def have_all_grown() -> bool:
                output.count()
                pairs = zip(output.last_offsets, before, strict=True)
                return all(now > then + 20 for now, then in pairs)

            connect.await_that("new records in every partition", have_all_grown)

        with closing(Output(cluster, "numbers")) as output:
            kill_each_broker(cluster, "numbers", await_new_records)

    for index, values in enumerate(output.partitions):
        assert values == [f"0 {index + PARTITIONS * n}" for n in range(len(values))]
