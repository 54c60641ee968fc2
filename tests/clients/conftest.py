"""The tests of a module share one cluster, unless the module says otherwise."""

import re

import pytest

from harness.cluster import Cluster
from harness.lab import Lab


@pytest.fixture(scope="module")
def cluster(module_lab: Lab) -> Cluster:
    return module_lab.start_cluster(settings={"group.initial.rebalance.delay.ms": 0})


@pytest.fixture
def topic(request: pytest.FixtureRequest) -> str:
    """A name that no other test uses, for a topic or a group."""
    return re.sub(r"[^a-z0-9]+", "-", request.node.name).strip("-")
