"""Release 0.1.0 itself, out of this repository's history, to make what later releases must open."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

COMMIT = "ff53850"


def unpack(folder):
    """Returns a function that runs that release in a tree."""
    root = Path(__file__).parents[2]
    done = subprocess.run(["git", "-C", root, "archive", COMMIT, "orchestrator"], capture_output=True)
    assert done.returncode == 0, f"The tests need the commit {COMMIT}: run `git fetch --unshallow`."
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as tar:
        tar.extractall(folder, filter="data")

    def run(tree, *arguments):
        variables = os.environ | {"PYTHONPATH": str(folder)}
        command = [sys.executable, "-P", "-m", "orchestrator", *arguments]
        done = subprocess.run(command, cwd=tree.path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
