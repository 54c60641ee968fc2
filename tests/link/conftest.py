"""A source and a target of one node each, which the suite's tests share."""

from collections.abc import Iterator

import pytest

from harness.command import Highwater
from harness.lab import Lab
from harness.linking import ClusterLink
from harness.processes import ProcessCluster
from link.clusters import start


@pytest.fixture(scope="session")
def source(suite_lab: Lab) -> ProcessCluster:
    return start(suite_lab, {"log.retention.ms": -1})


@pytest.fixture(scope="session")
def target(suite_lab: Lab) -> ProcessCluster:
    return start(suite_lab, http=True)


@pytest.fixture
def link(
    request: pytest.FixtureRequest, highwater: Highwater, target: ProcessCluster
) -> Iterator[ClusterLink]:
    """Not yet created."""
    link = ClusterLink(highwater, target, request.node.originalname[5:60])
    yield link
    link.command.run("link", "delete", link.name, "--yes")
