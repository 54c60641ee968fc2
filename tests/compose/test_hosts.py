"""The "Three hosts" of docs/deploying.md, on containers that each run systemd."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing

import pytest

from harness import REPOSITORY, images
from harness.child import run
from harness.images import Running
from harness.systems import highwater_binary
from harness.waiting import wait_for

pytestmark = [pytest.mark.only_on("compose"), pytest.mark.slow, pytest.mark.timeout(900)]

# Only a group below the root has cgroup.type, so systemd manages nothing but its own container.
BOOT = """
umount --recursive /sys/fs/cgroup
mount -t cgroup2 none /sys/fs/cgroup
test -e /sys/fs/cgroup/cgroup.type
echo root:x:0:0::/root:/bin/sh >/etc/passwd
echo root:x:0: >/etc/group
systemctl add-wants sysinit.target systemd-journald.service
exec /lib/systemd/systemd --unit=multi-user.target
"""
OPTIONS = [
    "--cgroupns=private",
    "--cap-add=SYS_ADMIN",
    "--security-opt=apparmor=unconfined",
    "--tmpfs=/run",
    "--workdir=/root",
]


def scripts() -> dict[str, str]:
    manual = (REPOSITORY / "docs/deploying.md").read_text()
    _, *parts = re.split(r"(?m)^### (.*)\n", manual.split("\n## ")[1])
    blocks = (re.findall(r"(?ms)^```sh\n(.*?)^```$", section) for section in parts[1::2])
    return {title: "".join(code) for title, code in zip(parts[::2], blocks, strict=True)}


def boot(name: str, network: str) -> Running:
    names = [f"--hostname={name}", f"--network-alias={name}", f"--network={network}"]
    return Running([*OPTIONS, *names, images.stand_in("systemd"), "sh", "-euc", BOOT])


def shown(host: Running, name: str) -> str:
    asking = ("systemctl", "show", "--value", f"--property={name}", "highwater")
    return host.exec(*asking, check=False).stdout.strip()


@pytest.fixture
def hosts() -> Iterator[dict[int, Running]]:
    with images.network("highwater-test-hosts") as network, ExitStack() as cleanup:
        hosts = {}
        for node in (1, 2, 3):
            host = hosts[node] = cleanup.enter_context(closing(boot(f"host{node}", network)))
            run(["docker", "cp", highwater_binary(), f"{host.id}:/root/highwater"])
            run(["docker", "cp", REPOSITORY / "config/highwater.service", f"{host.id}:/root/"])
        wait_for("systemd to run", lambda: all(shown(it, "Id") for it in hosts.values()))
        yield hosts
        for host in hosts.values():
            print(host.exec("journalctl", "--lines=30", check=False).stdout)


def test_install_upgrade_and_roll_back(hosts: dict[int, Running]) -> None:
    steps = scripts()
    assert list(steps) == ["Install", "Check", "Upgrade", "Roll back"]

    def follow(title: str, node: int) -> str:
        return hosts[node].exec("env", f"ID={node}", "sh", "-euc", steps[title]).stdout

    def of_each(name: str) -> list[str]:
        return [shown(host, name) for host in hosts.values()]

    follow("Install", 1)
    wait_for("a status", lambda: shown(hosts[1], "StatusText").startswith("Not ready"))
    assert shown(hosts[1], "ActiveState") == "activating"
    follow("Install", 2)
    follow("Install", 3)
    assert follow("Check", 3).endswith("hello\n")

    # The new release is this one with a byte at its end.
    for host in hosts.values():
        host.exec("sh", "-c", "echo >>highwater")
    size = highwater_binary().stat().st_size
    for title, installed in (("Upgrade", size + 1), ("Roll back", size)):
        before = of_each("InvocationID")
        for node, host in hosts.items():
            follow(title, node)
            assert shown(host, "StatusText") == "Ready"
            assert int(host.exec("stat", "-c%s", "/usr/local/bin/highwater").stdout) == installed
        assert set(of_each("InvocationID")).isdisjoint(before)
    assert of_each("NRestarts") == ["0"] * 3

    hosts[1].exec("systemctl", "kill", "--signal=KILL", "highwater")
    wait_for("systemd to restart the node", lambda: shown(hosts[1], "NRestarts") == "1")
    hosts[1].exec("systemctl", "start", "highwater")
    reading = ("consume", "greetings", "--from-beginning", "--max-messages=1")
    assert hosts[1].exec("highwater", *reading).stdout == "hello\n"
