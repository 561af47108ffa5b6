import os
import subprocess
import sys
from pathlib import Path

from orchestrator.core import concurrency, locks, settings


def test_a_lock_is_free_once_its_holder_is_killed():
    script = "from orchestrator.core import locks\nwith locks.held('work'): print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert locks.is_held("work")
        with locks.held("work", on_wait=holder.kill):
            assert holder.wait() == -9
    assert not locks.is_held("work")


def test_a_waiter_does_not_settle_for_a_file_that_its_holder_has_deleted():
    def wait_and_look():
        with locks.held("collected"):
            return locks.is_held("collected")

    before = set(settings.home().glob("locks/*"))
    with locks.held("collected"):
        [file] = set(settings.home().glob("locks/*")) - before
        waiter = concurrency.spawn(wait_and_look)
        while not any(
            "->" in line and f":{file.stat().st_ino} " in line for line in Path("/proc/locks").read_text().splitlines()
        ):
            assert not waiter.done()
        file.unlink()
    assert waiter.result()


def test_a_child_that_shares_the_file_does_not_keep_the_lock():
    with locks.held("forked"):
        files = [int(path.name) for path in Path("/proc/self/fd").iterdir() if "/locks/" in os.path.realpath(path)]
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=files)
    with child:
        assert files
        assert not locks.is_held("forked")
