"""How scripts/check-licences reads a licence."""

import runpy

import pytest

from harness import REPOSITORY

is_permissive = runpy.run_path(str(REPOSITORY / "scripts/check-licences"))["is_permissive"]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("MIT/Apache-2.0", True),
        ("GPL-2.0-only OR BSD-3-Clause", True),
        ("(MIT OR Apache-2.0) AND Unicode-3.0", True),
        ("MIT OR Apache-2.0 AND GPL-3.0-only", True),
        ("(MIT OR Apache-2.0) AND GPL-3.0-only", False),
        ("MIT AND (LGPL-2.1-only OR (MPL-2.0 AND ISC))", False),
        ("GPL-2.0-only WITH Classpath-exception-2.0", False),
        ("not stated", False),
    ],
)
def test_some_choice_must_be_wholly_permissive(expression: str, expected: bool) -> None:
    assert is_permissive(expression) == expected
