"""The process between orch and an agent. It outlives a killed orch, in order to end all that the agent started.

Its one argument is a connection, from which it reads the command. When the other side closes, on purpose or by dying,
the agent is ended. It exits as the agent did.
"""

import ctypes
import os
import signal
import subprocess
import sys
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import suppress
from multiprocessing.connection import Connection
from tempfile import TemporaryDirectory

from orchestrator.agents import processes
from orchestrator.core import concurrency

PR_SET_CHILD_SUBREAPER = 36


def supervise(channel: "Connection[object, tuple[list[str], str, dict[str, str]]]", temporary: str) -> int:
    argv, folder, variables = channel.recv()
    variables |= dict.fromkeys(("TMPDIR", "TMP", "TEMP"), temporary)
    if sys.platform == "linux":  # A daemon that has left its session and its environment then stays a descendant.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        agent = subprocess.Popen(argv, cwd=folder, env=variables, start_new_session=True)
    except OSError as error:
        sys.stderr.write(f"{argv[0]}: {error.strerror}\n")
        return 127 if isinstance(error, FileNotFoundError) else 126
    exited = concurrency.spawn(lambda: _reap_until(agent.pid))
    with suppress(KeyboardInterrupt, ConnectionError):
        channel.send("started")
        wait([exited, concurrency.spawn(lambda: int(channel.poll(None)))], return_when=FIRST_COMPLETED)
    processes.end(variables[processes.MARK_VARIABLE], own_descendants=True)
    return processes.shell_code(exited.result())


def _reap_until(pid: int) -> int:
    while True:
        child, status = os.wait()
        if child == pid:
            return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TemporaryDirectory(prefix="orch-task-", ignore_cleanup_errors=True) as temporary:
        sys.exit(supervise(Connection(int(sys.argv[1])), temporary))
