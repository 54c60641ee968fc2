"""A running console producer or console consumer."""

from harness.child import Child
from harness.waiting import PATIENCE_S, wait_for


class ConsoleProducer:
    def __init__(self, child: Child) -> None:
        self.child = child

    def send(self, *lines: str) -> None:
        self.child.write("".join(f"{line}\n" for line in lines).encode())

    def finish(self, timeout_s: float = PATIENCE_S) -> str:
        """Ends the input, waits until every write is settled, and returns the failures reported.

        The tool logs a failed write and still exits with 0.
        """
        self.child.end_input()
        code = self.child.wait(timeout_s)
        log = self.child.stderr.read_text()
        return log if code != 0 or " ERROR " in log else ""

    def assert_all_written(self, timeout_s: float = PATIENCE_S) -> None:
        failures = self.finish(timeout_s)
        assert not failures, f"the producer failed:\n{failures[-4000:]}"
        assert self.child.exit_code() == 0


class ConsoleConsumer:
    def __init__(self, child: Child) -> None:
        self.child = child
        self._position = 0
        self._lines: list[str] = []

    def lines(self) -> list[str]:
        """The whole lines printed so far."""
        with self.child.stdout.open("rb") as output:
            output.seek(self._position)
            fresh = output.read()
        whole = fresh[: fresh.rfind(b"\n") + 1]
        self._position += len(whole)
        self._lines += whole.decode().split("\n")[:-1]
        return self._lines

    def wait_for_lines(self, count: int) -> list[str]:
        wait_for(f"{count} lines from the consumer", self.lines, lambda seen: len(seen) >= count)
        return self.lines()

    def stop(self) -> None:
        assert self.child.exit_code() is None, self.child.stderr.read_text()[-4000:]
        self.child.terminate()
        self.child.wait()
