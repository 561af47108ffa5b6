"""Scripted agents, and what they leave behind."""

import json
import os
import time
from contextlib import suppress

import psutil

from support.trees import Tree, git, labelled

FEATURE = "echo feature > feature.txt"
HAS_FEATURE = "grep -q feature feature.txt"


def task(repository, name, script, *options, verify=HAS_FEATURE, code=20, env=None):
    """Runs `script` as the agent, and returns the judgement."""
    options = ("--verify", verify, *options) if verify else options
    return json.loads(
        repository.orch("task", name, "--json", *options, "--", "sh", "-c", script, code=code, env=env).stdout
    )


def worktree_of(repository, name):
    return Tree(repository.path.parent / f"wt-{name}", name)


def left_on_engine(repository):
    """Every object of this clone's environments, the judges' included."""
    return labelled(f"orch.home={os.environ['ORCH_HOME']}", f"orch.git-dir={repository.path / '.git'}")


def checkouts(repository):
    return [
        line.split()[1]
        for line in git(repository.path, "worktree", "list", "--porcelain").splitlines()
        if line.startswith("worktree ")
    ]


def nap():
    """A long `sleep` that no other process has in its command line."""
    return f"sleep 9{int.from_bytes(os.urandom(3)):08}"


def sleepers(command):
    """How many processes on the host run exactly this."""
    count = 0
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            count += process.cmdline() == command.split()
    return count


def sleepers_in(tree, command):
    """The same, in the app's container."""
    listed = tree.sh(r"for each in /proc/[0-9]*/cmdline; do tr '\0' ' ' < $each; echo; done 2>/dev/null")
    return [line.strip() for line in listed.splitlines()].count(command)


def eventually(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.1)
