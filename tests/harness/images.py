"""The Dockerfile's images, around the static binary in `$HIGHWATER_BIN`. Nothing is pulled."""

import functools
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import REPOSITORY
from harness.child import Command, run
from harness.systems import highwater_binary

_BUILD_S_MAX = 600


def write_context(directory: Path) -> None:
    """Replaces the build stage and the base images, and leaves the other stages as they are."""
    (directory / "out/data").mkdir(parents=True)
    (directory / "out/root/tmp").mkdir(parents=True)
    (directory / "out/root/tmp").chmod(0o1777)
    shutil.copy(highwater_binary(), directory / "out/highwater")
    shutil.copytree(REPOSITORY / "scripts", directory / "scripts")

    text = (REPOSITORY / "Dockerfile").read_text()
    text = re.sub(r"(?ms)^FROM \S+ AS build$.*?^$", "FROM scratch AS build\nCOPY out /out\n", text)
    text = re.sub(r"(?m)^(ARG (MAVEN|JAVA)_IMAGE)=.*", r"\1=stand-in-java", text)
    (directory / "Dockerfile").write_text(text)
    (directory / ".dockerignore").write_text("*\n!out\n!scripts\n")


@functools.cache
def stand_in(kind: str) -> str:
    run([REPOSITORY / "scripts/stand-in-image", kind], timeout_s=_BUILD_S_MAX)
    return f"stand-in-{kind}"


@contextmanager
def built(directory: Path, target: str) -> Iterator[str]:
    """Gives the name of an image of that stage."""
    if target == "with-tools":
        stand_in("java")
    write_context(directory)
    name = f"highwater-image-test:{target}"
    run(["docker", "build", "--target", target, "--tag", name, directory], timeout_s=_BUILD_S_MAX)
    try:
        yield name
    finally:
        run(["docker", "rmi", "--no-prune", name])


@contextmanager
def network(name: str) -> Iterator[str]:
    run(["docker", "network", "create", "--internal", name])
    try:
        yield name
    finally:
        run(["docker", "network", "rm", name])


class Running:
    """A container of `docker run ARGUMENTS`, which prints its log when it is removed."""

    def __init__(self, arguments: Command) -> None:
        self.id = run(["docker", "run", "--detach", *arguments]).stdout.strip()

    def exec(
        self, *command: str, stdin: str = "", check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        return run(["docker", "exec", "--interactive", self.id, *command], stdin=stdin, check=check)

    def is_ready(self) -> bool:
        return self.exec("highwater", "ready", check=False).returncode == 0

    def log(self) -> str:
        output = run(["docker", "logs", self.id])
        return output.stdout + output.stderr

    def close(self) -> None:
        print(self.log()[-3000:])
        run(["docker", "rm", "--force", "--volumes", self.id])
