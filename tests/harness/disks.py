"""A small file system of the harness's own, which it can hang. Needs root."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.child import run

_SIZE_BYTES = 2 * 1024**3


class Disk:
    """An ext4 image, sparse, mounted at a new directory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.mkdir()
        image = path.with_suffix(".image")
        with image.open("xb") as file:
            file.truncate(_SIZE_BYTES)
        run(["mkfs.ext4", "-q", image])
        run(["mount", "-o", "loop", image, path])

    @contextmanager
    def hung(self) -> Iterator[None]:
        """Blocks every write, even one to the page cache, until the block ends."""
        assert self.path.is_mount(), f"{self.path} is no longer a file system of its own"
        try:
            run(["fsfreeze", "--freeze", self.path])
            yield
        finally:
            run(["fsfreeze", "--unfreeze", self.path])

    def close(self) -> None:
        run(["umount", self.path])
