"""orch as a process of its own, which a test races or interrupts."""

import json
import subprocess
import time
from contextlib import contextmanager

from support.trees import ORCH

PATIENCE = 300
"""Only a hang takes this long, on however busy a machine."""


@contextmanager
def started(tree, *arguments):
    """In a process group of its own, as a shell's job is."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([ORCH, *arguments, "--json"], cwd=tree.path, text=True, process_group=0, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def result_of(process, *codes):
    stdout, stderr = process.communicate(timeout=PATIENCE)
    assert process.returncode in codes, stderr
    assert "Traceback" not in stderr, stderr
    return json.loads(stdout)


def wait_until(condition, process):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.1)
