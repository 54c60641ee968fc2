"""Generates input that is the same on every run."""

import random
import string
from pathlib import Path


def write_unique_lines(path: Path, min_bytes: int) -> None:
    """Writes numbered lines of ASCII words, from a few bytes to about 450 long."""
    draw = random.Random(0)
    words = (
        "".join(draw.choices(string.ascii_lowercase, k=draw.randint(1, 9))) for _ in range(10**5)
    )
    prose = " ".join(words)
    longest = 440

    written = number = 0
    with path.open("w") as output:
        while written < min_bytes:
            start = draw.randrange(len(prose) - longest)
            written += output.write(f"{number} {prose[start : start + draw.randrange(longest)]}\n")
            number += 1
