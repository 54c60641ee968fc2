"""Finds free ports on loopback."""

import os
import random
import socket

LOOPBACK = "127.0.0.1"

# Below the ephemeral range, so that no outgoing connection takes a stopped node's port.
# Suites that run at the same time are each given a part of it.
_CANDIDATES = range(*map(int, os.environ.get("HIGHWATER_TEST_PORTS", "20000-32000").split("-")))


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
