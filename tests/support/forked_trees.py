"""A worktree in which orch always runs in a fork, so that a test can kill it at a chosen point or drop its rights."""

import os
import signal
import tempfile
from dataclasses import dataclass

from support import forks
from support.trees import ORCH, Tree


@dataclass
class ForkedTree(Tree):
    user: dict | None = None
    """The `id` and supplementary `groups` that orch runs with."""

    def at(self, path, id):
        return ForkedTree(path, id, self.user)

    def branch(self, name):
        return self.at(super().branch(name).path, name)

    def made_by_new(self, id):
        return self.at(self.path.parent / f"wt-{id}", id)

    def points(self, *arguments, finely=False):
        """Runs the command to its end, and returns the points at which it could have been killed."""
        done, points = self._watched(arguments, None, finely)
        assert done.returncode == 0, done.stderr
        return points

    def kill_at(self, point, *arguments, finely=False):
        """Returns whether the command came to that point. If it did not, it has succeeded."""
        done, _ = self._watched(arguments, point, finely)
        assert done.returncode in (0, -signal.SIGKILL), done.stderr
        return bool(done.returncode)

    def _run(self, arguments, variables, stdin):
        done = forks.fork([ORCH, *arguments], self.path, variables, stdin, user=self.user)
        assert done.returncode != 1 or arguments[0] in ("exec", "run"), done.stderr
        return done

    def _watched(self, arguments, fatal, finely):
        with tempfile.NamedTemporaryFile("r") as log:
            roots = [os.environ["ORCH_HOME"], str(self.path.parent)]
            watch = {"log": log.name, "fatal": fatal, "finely": finely, "roots": roots}
            done = forks.fork([ORCH, *arguments], self.path, os.environ, watch=watch, user=self.user)
            return done, log.read().splitlines()
