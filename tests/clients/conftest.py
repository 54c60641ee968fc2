"""The tests of a module share one cluster, and the clients take each test side by side."""

import inspect
import re
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

from clients.stage import SETTINGS, Stage
from harness.cluster import Cluster
from harness.lab import Lab

_CASES_AT_ONCE = 8
_OUTCOME = pytest.StashKey[Future[None]]()


@pytest.fixture(scope="module")
def cluster(module_lab: Lab) -> Cluster:
    return module_lab.start_cluster(controllers=1, settings=SETTINGS)


@pytest.fixture(scope="module")
def stage(cluster: Cluster, tmp_path_factory: pytest.TempPathFactory) -> Stage:
    return Stage(cluster, tmp_path_factory.mktemp("drivers"))


@pytest.fixture
def topic(request: pytest.FixtureRequest) -> str:
    """A name that no other test uses, for a topic or a group."""
    return re.sub(r"[^a-z0-9]+", "-", request.node.name).strip("-")


def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """Runs all selected cases of a test that takes a `client` when the first has its turn.

    Clients spend most of their time waiting. The cases get the fixtures of the first, so such a
    test may use only those of the module's scope.
    """
    names = inspect.signature(pyfuncitem.function).parameters
    if "client" not in names:
        return None

    if _OUTCOME not in pyfuncitem.stash:
        with ThreadPoolExecutor(_CASES_AT_ONCE) as pool:
            for case in pyfuncitem.session.items:
                if isinstance(case, pytest.Function) and case.function is pyfuncitem.function:
                    known = pyfuncitem.funcargs | case.callspec.params
                    arguments = {name: known[name] for name in names}
                    case.stash[_OUTCOME] = pool.submit(case.function, **arguments)
    pyfuncitem.stash[_OUTCOME].result()
    return True
