"""The cluster of docker-compose.yml, built from the static binary in `$HIGHWATER_BIN`."""

import functools
import shutil
import subprocess
from pathlib import Path

from harness import REPOSITORY, images
from harness.child import Child, Command, run
from harness.cluster import FIRST_CONTROLLER_ID, Cluster
from harness.ports import LOOPBACK
from harness.systems import HIGHWATER_UNCLEAN_ELECTION

# Its own project keeps the tests away from the volumes of a cluster that the user runs.
_PROJECT = "highwater-test"
_FIRST_HOST_PORT = 9092
_DATA = "/var/lib/highwater"


class Container:
    def __init__(self, node: int, directory: Path) -> None:
        if node >= FIRST_CONTROLLER_ID:
            self.name = f"controller{node - FIRST_CONTROLLER_ID + 1}"
            self.address = f"{self.name}:9093"
            self._listener = f"{LOOPBACK}:9093"
        else:
            self.name = f"kafka{node}"
            self.address = f"{LOOPBACK}:{_FIRST_HOST_PORT + node - 1}"
            self._listener = f"{LOOPBACK}:9092"
        self._stop_log = directory / f"stop-{self.name}.log"
        self._stopping: Child | None = None

    def inspect(self, field: str) -> str:
        return run(["docker", "inspect", "--format", f"{{{{{field}}}}}", self.name]).stdout.strip()

    def highwater(
        self, *arguments: str, stdin: str = "", check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Runs the image's binary inside this container."""
        command = ["docker", "exec", "--interactive", self.name, "highwater", *arguments]
        return run(command, stdin=stdin, check=check)

    def launch(self) -> None:
        run(["docker", "start", self.name])

    def is_ready(self) -> bool:
        return self.highwater("ready", self._listener, check=False).returncode == 0

    def request_stop(self) -> None:
        log = self._stop_log
        self._stopping = Child(["docker", "stop", self.name], stdout=log, stderr=log)

    def await_stop(self) -> None:
        assert self._stopping, f"{self.name} was not asked to stop"
        assert self._stopping.wait() == 0, self._stop_log.read_text()
        code = self.inspect(".State.ExitCode")
        assert code == "0", f"{self.name} stopped with {code}"

    def kill(self) -> None:
        run(["docker", "kill", self.name])

    def pause(self) -> None:
        run(["docker", "pause", self.name])

    def resume(self) -> None:
        run(["docker", "unpause", self.name])

    def log(self) -> str:
        output = run(["docker", "logs", self.name], check=False)
        return output.stdout + output.stderr

    def assert_alive(self) -> None:
        assert self.inspect(".State.Running") == "true", f"{self.name} exited by itself"


class ComposeCluster(Cluster):
    """An `override` is another compose file of the repository."""

    def __init__(self, directory: Path, override: str | None = None) -> None:
        self._directory = directory
        images.write_context(directory)
        names = ["docker-compose.yml", *filter(None, [override])]
        self._files = [f"--file={shutil.copy(REPOSITORY / name, directory)}" for name in names]
        self.containers = {node: Container(node, directory) for node in (101, 102, 103, 1, 2, 3)}
        super().__init__(self.containers)

    def compose(self, *arguments: str) -> str:
        command = [*_compose_command(), "--project-name", _PROJECT, *self._files, *arguments]
        return run(command, timeout_s=600).stdout

    def start_all(self) -> None:
        self.compose("up", "--detach", "--build")
        self.await_start(*self.nodes)

    def close(self) -> None:
        self.compose("down", "--volumes", "--timeout", "0")
        # Not `down --rmi`, whose parallel removals fail when the services share one image.
        listed = run(["docker", "images", "--format", "{{.Repository}}", f"{_PROJECT}*"])
        if built := listed.stdout.split():
            run(["docker", "rmi", *built])

    def replica(self, broker: int, topic: str, partition: int = 0) -> Path:
        """A copy, since the volume belongs to the engine."""
        name = self.containers[broker].name
        copy = self._directory / f"{name}-{topic}-{partition}"
        shutil.rmtree(copy, ignore_errors=True)
        run(["docker", "cp", f"{name}:{_DATA}/{topic}-{partition}", copy])
        return copy

    def unclean_elections(self) -> list[str]:
        return self._controller_lines(HIGHWATER_UNCLEAN_ELECTION)


@functools.cache
def _compose_command() -> Command:
    has_plugin = run(["docker", "compose", "version"], check=False).returncode == 0
    return ["docker", "compose"] if has_plugin else ["docker-compose"]
