"""No process of an agent's outlives its run."""

import os
import subprocess
import sys

from support.agents import nap, sleepers

from orchestrator.agents.launching import launch
from orchestrator.agents.processes import MARK_VARIABLE


def run(folder, *argv):
    said = bytearray()
    variables = os.environ | {MARK_VARIABLE: os.urandom(8).hex()}
    options = {"stdin": subprocess.DEVNULL, "is_time_up": lambda: False}
    output = launch(argv, folder, variables, write=lambda _, piece: said.extend(piece), **options)
    return output.exit_code, said.decode()


def test_a_daemon_without_the_session_the_parent_or_the_variables_is_ended(tmp_path):
    sleep = nap()
    code = (
        "import signal, subprocess, sys; signal.signal(signal.SIGTERM, signal.SIG_IGN); "
        "subprocess.Popen(sys.argv[1:], env={}, start_new_session=True); print('left')"
    )
    assert run(tmp_path, sys.executable, "-c", code, *sleep.split()) == (0, "left\n")
    assert sleepers(sleep) == 0


def test_the_agent_is_ended_if_its_supervisor_is_killed(tmp_path):
    sleep = nap()
    assert run(tmp_path, "sh", "-c", f"{sleep} & kill -9 $PPID; {sleep}")[0] == 137
    assert sleepers(sleep) == 0


def test_a_missing_program_is_named(tmp_path):
    assert run(tmp_path, "no-such-agent") == (127, "no-such-agent: No such file or directory\n")
