from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from cli.command import Highwater


@pytest.fixture
def highwater(tmp_path: Path) -> Iterator[Highwater]:
    with closing(Highwater(tmp_path)) as command:
        yield command
