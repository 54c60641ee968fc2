"""Hosts in network namespaces, joined by a bridge that can drop what passes between any two.

Everything lives in namespaces private to this process, so the machine's interfaces, firewall and
mounts are untouched, and nothing is left once the process and its children have ended.
"""

import ctypes
import itertools
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from harness.child import Command, run

Host = int | str
"""A node's id, or a name for the clients that share an address."""

Link = tuple[Host, Host]
"""Where packets come from, and where they go."""

NO_NAMESPACES = 78
"""The exit code of a script that is skipped because it cannot make namespaces."""

_CLONE_NEWNS = 0x0002_0000
_CLONE_NEWNET = 0x4000_0000

_libc = ctypes.CDLL(None, use_errno=True)
_network_numbers = itertools.count(1)
_is_isolated = False


def isolate_or_skip() -> None:
    """Moves this process, which must have no other thread yet, to namespaces of its own."""
    global _is_isolated
    if sys.platform != "linux" or os.geteuid() != 0:
        reason = "network namespaces need Linux and root"
    elif missing := [tool for tool in ("ip", "nft", "nsenter") if not shutil.which(tool)]:
        reason = f"not installed: {', '.join(missing)}"
    elif _libc.unshare(_CLONE_NEWNET | _CLONE_NEWNS) != 0:
        reason = f"cannot make namespaces: {os.strerror(ctypes.get_errno())}"
    else:
        run(["mount", "--make-rprivate", "/"])
        run(["mount", "-t", "tmpfs", "tmpfs", "/run"])  # Where `ip netns` keeps its names.
        run(["ip", "link", "set", "lo", "up"])
        _is_isolated = True
        return
    print(f"SKIPPED: {reason}", file=sys.stderr)
    sys.exit(NO_NAMESPACES)


def between(some: Iterable[Host], others: Iterable[Host]) -> set[Link]:
    """The links in both directions."""
    pairs = list(itertools.product(some, others))
    return {link for a, b in pairs for link in ((a, b), (b, a)) if a != b}


class Network:
    """The harness has the bridge's own address, from which it reaches every host through a cut."""

    def __init__(self, hosts: Iterable[Host]) -> None:
        assert _is_isolated, "call isolate_or_skip first"
        number = next(_network_numbers)
        self._bridge = f"bridge{number}"
        self.addresses = {host: f"10.77.{number}.{index}" for index, host in enumerate(hosts, 2)}

        _ip(
            f"link add name {self._bridge} type bridge",
            f"address add 10.77.{number}.1/24 dev {self._bridge}",
            f"link set dev {self._bridge} up",
        )
        for index, (host, address) in enumerate(self.addresses.items()):
            namespace, port = self._namespace(host).name, f"port{number}-{index}"
            _ip(
                f"netns add {namespace}",
                f"link add name {port} type veth peer name eth0 netns {namespace}",
                f"link set dev {port} master {self._bridge} up",
            )
            _ip(
                "link set dev lo up",
                f"address add {address}/24 dev eth0",
                "link set dev eth0 up",
                prefix=self.launcher(host),
            )
        _nft(
            f"add table bridge {self._bridge}",
            f"add set bridge {self._bridge} cut {{ type ipv4_addr . ipv4_addr; }}",
            f"add chain bridge {self._bridge} pass {{ type filter hook forward priority 0; }}",
            f"add rule bridge {self._bridge} pass ip saddr . ip daddr @cut drop",
        )

    def launcher(self, host: Host) -> Command:
        """The words that make a command run on the host, under the same process id."""
        return ["nsenter", f"--net={self._namespace(host)}"]

    def move_thread_to(self, host: Host) -> None:
        """Puts the calling thread on the host, with all that it starts, such as a client."""
        with self._namespace(host).open() as namespace:
            if _libc.setns(namespace.fileno(), _CLONE_NEWNET) != 0:
                raise OSError(ctypes.get_errno(), f"cannot enter {namespace.name}")

    def cut(self, links: Iterable[Link]) -> None:
        """Silently drops every packet on these links, until `heal`."""
        pairs = ", ".join(f"{self.addresses[a]} . {self.addresses[b]}" for a, b in links)
        _nft(f"add element bridge {self._bridge} cut {{ {pairs} }}")

    def heal(self) -> None:
        _nft(f"flush set bridge {self._bridge} cut")

    def _namespace(self, host: Host) -> Path:
        return Path(f"/run/netns/{self._bridge}-{host}")


def _ip(*lines: str, prefix: Command = ()) -> None:
    run([*prefix, "ip", "-batch", "-"], stdin="\n".join(lines) + "\n")


def _nft(*lines: str) -> None:
    run(["nft", "--file", "-"], stdin="\n".join(lines) + "\n")
