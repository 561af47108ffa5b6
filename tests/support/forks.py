"""The real command line without its start-up time, for tests that run it many times, kill it or drop its rights."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.trees import Tree


@contextmanager
def launcher():
    command = [sys.executable, "-P", Path(__file__).with_name("launcher.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


@dataclass
class ForkedTree(Tree):
    launcher: subprocess.Popen
    user: dict | None = None
    """The `id` and supplementary `groups` that orch runs with."""

    def at(self, path, id):
        return ForkedTree(path, id, self.launcher, self.user)

    def branch(self, name):
        return self.at(super().branch(name).path, name)

    def made_by_new(self, id):
        return self.at(self.path.parent / f"wt-{id}", id)

    def orch(self, *arguments, code=0, env=None):
        done, _ = self._run(arguments, env or {}, None)
        assert code in (None, done.returncode), f"orch {' '.join(arguments)}:\n{done.stdout}\n{done.stderr}"
        assert done.returncode != 1 or arguments[0] in ("exec", "run"), done.stderr
        return done

    def points(self, *arguments, finely=False):
        """Runs the command to its end, and returns the points at which it could have been killed."""
        done, points = self._run(arguments, {}, self._watch(None, finely))
        assert done.returncode == 0, done.stderr
        return points

    def kill_at(self, point, *arguments, finely=False):
        """Returns whether the command came to that point. If it did not, it has succeeded."""
        done, _ = self._run(arguments, {}, self._watch(point, finely))
        assert done.returncode in (0, -signal.SIGKILL), done.stderr
        return bool(done.returncode)

    def _watch(self, fatal, finely):
        return {"fatal": fatal, "finely": finely, "roots": [os.environ["ORCH_HOME"], str(self.path.parent)]}

    def _run(self, arguments, env, watch):
        with tempfile.TemporaryDirectory() as folder:
            files = {name: Path(folder, name) for name in ("stdout", "stderr", "points")}
            request = {"arguments": arguments, "folder": self.path, "variables": os.environ | env}
            request |= {"watch": watch, "user": self.user, **files}
            print(json.dumps(request, default=str), file=self.launcher.stdin, flush=True)
            code = int(self.launcher.stdout.readline())
            stdout, stderr, points = (file.read_text() if file.exists() else "" for file in files.values())
        return subprocess.CompletedProcess(arguments, code, stdout, stderr), points.splitlines()
