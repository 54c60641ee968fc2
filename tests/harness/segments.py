"""Reads the record batches in a replica's directory."""

import hashlib
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")

_HEADER = struct.Struct(">qiibIhiqqqhii")
_BYTES_BEFORE_LENGTH_ENDS = 12
_CODEC_MASK = 0b111


@dataclass(frozen=True)
class Batch:
    base_offset: int
    last_offset: int
    record_count: int
    codec: str
    producer_id: int
    data: bytes


def files(replica: Path) -> list[Path]:
    return sorted(replica.glob("[0-9]" * 20 + ".log"))


def _contents(replica: Path) -> list[bytes]:
    """Lists the files again if retention or compaction takes one away meanwhile."""
    while True:
        with suppress(FileNotFoundError):
            return [segment.read_bytes() for segment in files(replica)]


def batches(replica: Path) -> Iterator[Batch]:
    """Yields whole batches only, since the broker may be in the middle of an append."""
    for data in _contents(replica):
        start = 0
        while start + _HEADER.size <= len(data):
            header = _HEADER.unpack_from(data, start)
            base_offset, length, _, _, _, attributes, span, *_, producer_id, _, _, count = header
            end = start + _BYTES_BEFORE_LENGTH_ENDS + length
            if length <= 0 or end > len(data):
                break
            codec = CODECS[attributes & _CODEC_MASK]
            yield Batch(base_offset, base_offset + span, count, codec, producer_id, data[start:end])
            start = end


def record_count(replica: Path) -> int:
    return sum(batch.record_count for batch in batches(replica))


def digest(replica: Path) -> str:
    """A hash of the log's bytes that does not depend on where its segments roll."""
    segments = files(replica)
    assert segments, f"{replica} holds no segment"
    hasher = hashlib.sha256()
    for segment in segments:
        hasher.update(segment.read_bytes())
    return hasher.hexdigest()
