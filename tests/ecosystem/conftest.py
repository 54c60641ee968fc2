import pytest

from ecosystem.deaths import SETTINGS
from harness.cluster import Cluster
from harness.lab import Lab
from harness.output import PARTITIONS
from harness.rdkafka import create_topic


@pytest.fixture
def cluster(lab: Lab) -> Cluster:
    cluster = lab.start_cluster(controllers=1, settings=SETTINGS)
    create_topic(cluster, "input", PARTITIONS)
    return cluster
