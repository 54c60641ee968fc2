"""Finds free ports on loopback."""

import random
import socket

LOOPBACK = "127.0.0.1"

# Below the ephemeral range, so that no outgoing connection takes a stopped node's port.
_CANDIDATES = range(20_000, 32_000)


def free_ports(count: int) -> list[int]:
    found = []
    for port in random.SystemRandom().sample(_CANDIDATES, len(_CANDIDATES)):
        with socket.socket() as candidate:
            try:
                candidate.bind((LOOPBACK, port))
            except OSError:
                continue
        found.append(port)
        if len(found) == count:
            return found
    raise OSError(f"fewer than {count} ports are free")
