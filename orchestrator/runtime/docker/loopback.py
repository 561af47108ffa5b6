"""Tells whether the engine behind a unix socket publishes ports on our own loopback."""

import socket
import struct
import sys
from pathlib import Path


def shares_loopback(link: socket.socket) -> bool:
    if sys.platform != "linux":
        return True  # Docker Desktop and colima forward published ports out of their virtual machine.
    credentials = struct.Struct("iII")
    pid, uid, _ = credentials.unpack(link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size))
    if pid == 0:
        return False  # The engine is outside our PID namespace: its socket was mounted into our container.
    if uid != 0:
        return True  # A rootless engine has a network namespace of its own, but forwards ports to ours.
    try:
        # Anyone may look at this file, unlike /proc/PID/ns/net, and each network namespace has its own.
        return Path(f"/proc/{pid}/net/dev").stat().st_ino == Path("/proc/self/net/dev").stat().st_ino
    except OSError:
        return True  # /proc hides other users' processes, as it does on hardened hosts and not in containers.
