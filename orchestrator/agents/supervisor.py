"""The process between orch and an agent. It outlives a killed orch, in order to end all that the agent started.

Its one argument is a socket. It reads the command from that, and answers with the exit code. When the other side
closes, on purpose or by dying, the agent is ended.
"""

import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import suppress

from orchestrator.agents import processes
from orchestrator.core import concurrency

PR_SET_CHILD_SUBREAPER = 36


def supervise(channel: socket.socket) -> int:
    """The agent's exit code; for a signal, its negative."""
    spec = json.loads(channel.makefile("rb").readline())
    if sys.platform == "linux":  # A daemon that has left its session and its environment then stays a descendant.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        agent = subprocess.Popen(spec["argv"], cwd=spec["folder"], env=spec["variables"], start_new_session=True)
    except OSError as error:
        sys.stderr.write(f"{spec['argv'][0]}: {error.strerror}\n")
        return 127 if isinstance(error, FileNotFoundError) else 126
    exited = concurrency.spawn(lambda: _reap_until(agent.pid))
    with suppress(KeyboardInterrupt):
        wait([exited, concurrency.spawn(lambda: len(channel.recv(1)))], return_when=FIRST_COMPLETED)
    processes.end(spec["variables"][processes.MARK_VARIABLE], own_descendants=True)
    agent.returncode = exited.result()
    return agent.returncode


def _reap_until(pid: int) -> int:
    while True:
        child, status = os.wait()
        if child == pid:
            return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with socket.socket(fileno=int(sys.argv[1])) as channel, suppress(ConnectionError):
        channel.sendall(str(supervise(channel)).encode())
