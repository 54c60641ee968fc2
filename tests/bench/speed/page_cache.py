"""Gives each run the same page cache: no write pending, and free memory that is ready for use.

A virtual machine may hand each free block of 2 MiB back to its host, seconds after it was freed.
That can stop every processor for tens of milliseconds. Taking a page again then costs more than
all that a broker does with it. Both would be counted as the brokers' time.
"""

import mmap
import os
import time

_BLOCK = 2 << 20
_MADV_COLD = 20
_SPARE_GB = 1
_HAND_BACK_S = 3
"""By then the host has the blocks that a renewal left free."""

_held: list[mmap.mmap] = []


def prepare_page_cache(gigabytes: int) -> None:
    os.sync()
    lacking = ((gigabytes + _SPARE_GB) << 30) - sum(map(len, _held))
    if lacking > 0:
        _held.append(_touch_and_free(lacking))


def renew_page_cache(gigabytes: int) -> None:
    """Within a minute the kernel compacts the kept pages, and so frees their blocks after all."""
    while _held:
        _held.pop().close()
    prepare_page_cache(gigabytes)
    time.sleep(_HAND_BACK_S)


def _touch_and_free(size: int) -> mmap.mmap:
    """Keeps one page of each block, so that no block is handed back. The kernel then uses the rest
    of these blocks before it breaks up a whole one.
    """
    memory, page = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), mmap.PAGESIZE
    memory.madvise(mmap.MADV_HUGEPAGE)
    memory[::page] = b"\1" * (size // page)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    for start in range(0, size, _BLOCK):
        memory.madvise(_MADV_COLD, start, page)  # This splits the huge page.
        memory.madvise(mmap.MADV_DONTNEED, start + page, _BLOCK - page)
    return memory
