"""Holds each packet that enters this network namespace for up to so many milliseconds.

Not every kernel has netem. So the firewall queues the packets, and this program says when each may
go. They stay in the kernel and keep their order, as they would in a switch whose queue varies.
"""

import random
import select
import socket
import struct
import sys
import time
from collections import deque

from harness.child import run

REDRAW_S = 0.05
"""A delay lasts this long. With one for each packet, all would wait behind the unluckiest."""

QUEUED_PACKETS_MAX = 1 << 16

# From linux/netfilter/nfnetlink_queue.h and its neighbours.
NETLINK_NETFILTER, SO_RCVBUFFORCE, NLM_F_REQUEST = 12, 33, 1
MSG_PACKET, MSG_CONFIG, MSG_VERDICT_BATCH = 0x300, 0x302, 0x303
CFG_CMD, CFG_PARAMS, CFG_QUEUE_MAXLEN, CFG_MASK, CFG_FLAGS = 1, 2, 3, 4, 5
CMD_BIND, COPY_META, F_GSO, VERDICT_HDR, NF_ACCEPT = 1, 1, 4, 2, 1
PACKET_ID_AT = 24


def send(queue: socket.socket, kind: int, attributes: dict[int, bytes]) -> None:
    body = bytes(4)  # Any address family, and queue 0.
    for name, value in attributes.items():
        body += struct.pack("HH", 4 + len(value), name) + value + bytes(-len(value) % 4)
    queue.send(struct.pack("IHHII", 16 + len(body), kind, NLM_F_REQUEST, 0, 0) + body)


def open_queue() -> socket.socket:
    queue = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_NETFILTER)
    queue.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
    settings = {
        CFG_CMD: struct.pack("!BxH", CMD_BIND, 0),
        CFG_PARAMS: struct.pack("!IB", 0, COPY_META),
        CFG_QUEUE_MAXLEN: struct.pack("!I", QUEUED_PACKETS_MAX),
        CFG_MASK: struct.pack("!I", F_GSO),
        CFG_FLAGS: struct.pack("!I", F_GSO),
    }
    send(queue, MSG_CONFIG, settings)
    # On its way out, a held packet would count against its socket's small queue and stop the
    # sender. With the bypass, packets flow again once this program has ended.
    run(["iptables", "-A", "INPUT", "-i", "eth0", "-j", "NFQUEUE", "--queue-bypass"])
    return queue


def main() -> None:
    delay_max_s = float(sys.argv[1]) / 1000
    queue = open_queue()
    held: deque[tuple[float, bytes]] = deque()
    delay_s = drawn_at = 0.0
    while True:
        wait_s = max(held[0][0] - time.monotonic(), 0) if held else None
        has_packet = select.select([queue], [], [], wait_s)[0]
        now = time.monotonic()
        if now - drawn_at >= REDRAW_S:
            delay_s, drawn_at = random.uniform(0, delay_max_s), now
        if has_packet:
            message = queue.recv(4096)
            assert struct.unpack_from("H", message, 4) == (MSG_PACKET,), message
            held.append((now + delay_s, message[PACKET_ID_AT : PACKET_ID_AT + 4]))

        last_due = None
        while held and held[0][0] <= now:
            last_due = held.popleft()[1]
        if last_due:
            send(queue, MSG_VERDICT_BATCH, {VERDICT_HDR: struct.pack("!I", NF_ACCEPT) + last_due})


if __name__ == "__main__":
    main()
