"""Harms segment files. `where` is a position in the file, from 0 to 1."""

from itertools import pairwise
from pathlib import Path

# `log.state` describes the log as it stood a moment before the file was written.
_STATE_DELAY_S = 1


def synced_segments(replica: Path) -> list[Path]:
    """The first segments, up to where the broker has recorded them as full and synced."""
    state = replica / "log.state"
    if not state.exists():
        return []
    synced, saved_at = [], state.stat().st_mtime - _STATE_DELAY_S
    for segment, successor in pairwise(sorted(replica.glob("*.log"))):
        if successor.stat().st_mtime > saved_at:
            break
        synced.append(segment)
    return synced


def flip_bit(segment: Path, where: float) -> None:
    position, bit = divmod(int(where * segment.stat().st_size * 8), 8)
    with segment.open("r+b") as file:
        file.seek(position)
        if byte := file.read(1):
            file.seek(position)
            file.write(bytes([byte[0] ^ 1 << bit]))


def cut(segment: Path, where: float) -> None:
    with segment.open("r+b") as file:
        file.truncate(int(where * segment.stat().st_size))


def remove(segment: Path, _where: float) -> None:
    segment.unlink()
