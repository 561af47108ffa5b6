"""What the fence's `git` and hooks call: `FOLDER git ARGUMENT...`, or `FOLDER HOOK GIT_DIR ARGUMENT...`."""

import fcntl
import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from orchestrator.git import refs
from orchestrator.git.run import attempt
from orchestrator.git.worktree import Worktree

_TAKE_A_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env")
_WRITE_TO_A_CHECKOUT = (
    *("add", "am", "apply", "bisect", "checkout", "checkout-index", "cherry-pick", "clean", "commit", "merge", "mv"),
    *("pull", "read-tree", "rebase", "reset", "restore", "revert", "rm", "sparse-checkout", "stash", "switch"),
)


@dataclass(frozen=True)
class Fence:
    folder: Path
    git: str
    git_dir: str
    common_dir: str
    branch: str
    patterns: list[str]

    @property
    def own(self) -> Worktree:
        return self._at(self.git_dir)

    def run_git(self, arguments: list[str]) -> NoReturn:
        options, command = self._split(arguments)
        git = [self.git, *options, "-c", f"include.path={self.folder / 'config'}"]
        here = self._in_this_clone(self._ask(options, "rev-parse", "--absolute-git-dir"))
        if command[:1] == ["push"]:  # From any repository, since a second clone can push to this one.
            command = [word for word in command if word != "--no-verify"]
        elif not (here and command):
            os.execv(self.git, ["git", *arguments])
        elif command[0] in _WRITE_TO_A_CHECKOUT:
            self._refuse_other_checkout(here)
        elif command[0] == "branch":
            self._refuse_protected(refs.replaced_by_branch_command(here, command[1:]), "renamed or replaced")
        elif command[0] == "symbolic-ref":
            operands = [word for word in command[1:] if not word.startswith("-")]
            if operands[1:]:
                self._refuse_other_checkout(here)
                self._refuse_protected(operands[:1], "replaced")
        if here and command[0] == "stash":
            self._run_stash(git, here, command[1:])
        os.execv(self.git, [*git, *command])

    def check_transaction(self, git_dir: str, lines: list[list[str]]) -> None:
        if not (here := self._in_this_clone(git_dir)):
            return
        with refs.undoing_a_rename(here, lines) as replaced:
            self._refuse_protected(replaced, "renamed or replaced")
            for old, new, ref in lines:
                if ref == "ORIG_HEAD":  # A merge or rebase writes this before it touches any file.
                    self._refuse_other_checkout(here)
                elif ref.startswith(refs.HEADS) and not refs.is_only_repacking(here, ref, old, new):
                    self._refuse_protected([ref], "moved")

    def check_push(self, git_dir: str, url: str, lines: list[list[str]]) -> None:
        remotes = attempt(self.own.path, "remote", "-v").stdout.split()
        local = attempt(Path(url.removeprefix("file://")), "rev-parse", "--absolute-git-dir").stdout.strip()
        if self._in_this_clone(git_dir) or self._in_this_clone(local) or url in remotes:
            self._refuse_protected([line[-2] for line in lines], "pushed to")

    def _run_stash(self, git: list[str], here: Worktree, arguments: list[str]) -> NoReturn:
        """All worktrees of a clone share one stash. The lock keeps other agents from renumbering it meanwhile."""
        fcntl.flock(os.open(self.common_dir, os.O_RDONLY), fcntl.LOCK_EX)
        if arguments and arguments[0] in ("pop", "apply", "drop", "branch", "show", "clear"):
            arguments = [*arguments, *self._own_stash(here, arguments)]
        sys.exit(subprocess.call([*git, "stash", *arguments]))

    def _own_stash(self, here: Worktree, arguments: list[str]) -> list[str]:
        """The entry to add to a command that names none, where git would take the newest of anyone's."""
        subjects = attempt(here.path, "log", "-g", "--format=%gs", "refs/stash", "--").stdout.splitlines()
        starts = tuple(f"{how} {branch}:" for how in ("WIP on", "On") for branch in (self.branch, here.branch()))
        own = [number for number, subject in enumerate(subjects) if subject.startswith(starts)]
        verb, *operands = [word for word in arguments if not word.startswith("-")]
        named = operands[1:] if verb == "branch" else operands
        if verb == "clear":
            wanted = list(range(len(subjects)))
        elif named:
            found = re.fullmatch(r"(?:(?:refs/)?stash)?(?:@\{)?(\d{0,6})\}?", named[0])
            wanted = [int(found[1] or 0)] if found else []
        else:
            return [f"stash@{{{own[0]}}}"] if own else _refuse("this worktree has no stash entry.")
        if verb != "show" and set(wanted) - set(own):
            _refuse("that stash entry is another worktree's. Name none, and you get your own newest.")
        return []

    def _refuse_protected(self, names: list[str], verb: str) -> None:
        for branch in (name.removeprefix(refs.HEADS) for name in names if name.startswith(refs.HEADS)):
            if self.own.protects(branch, self.patterns):
                _refuse(f"{branch} is protected, and cannot be {verb} by a task. Work on {self.branch}.")

    def _refuse_other_checkout(self, here: Worktree) -> None:
        """The agent may use worktrees that it has added itself."""
        branch = here.branch() or ""
        is_taken = not here.linked or branch.startswith("agent/") or here.protects(branch, self.patterns)
        if is_taken and here != self.own:
            _refuse("that checkout is not this task's, so git may not change it. Work in your own worktree.")

    def _split(self, arguments: list[str]) -> tuple[list[str], list[str]]:
        """Git's own options, and the command with its alias spelt out."""
        count = 0
        while count < len(arguments) and arguments[count].startswith("-"):
            count += 2 if arguments[count] in _TAKE_A_VALUE else 1
        options = arguments[:count]
        command = arguments[count:]
        alias = self._ask(options, "config", f"alias.{command[0]}") if command else ""
        if not alias or alias.startswith("!") or command[0] in self._ask([], "--list-cmds=builtins").split():
            return options, command
        return options, [*shlex.split(alias), *command[1:]]

    def _ask(self, options: list[str], *command: str) -> str:
        """With the agent's options and variables, either of which can name a repository."""
        done = subprocess.run([self.git, *options, *command], stdin=subprocess.DEVNULL, capture_output=True)
        return "" if done.returncode else os.fsdecode(done.stdout).strip()

    def _in_this_clone(self, git_dir: str) -> Worktree | None:
        path = Path(git_dir).resolve()
        is_ours = git_dir and (path == Path(self.common_dir) or path.parent == Path(self.common_dir, "worktrees"))
        return self._at(str(path)) if is_ours else None

    def _at(self, git_dir: str) -> Worktree:
        """Only refs are read, for which the git folder will do."""
        return Worktree(Path(git_dir), Path(git_dir), Path(self.common_dir))


def _refuse(reason: str) -> NoReturn:
    sys.exit(f"orch: {reason}")


def main(folder: str, caller: str, *arguments: str) -> None:
    fence = Fence(Path(folder), **json.loads(Path(folder, "fence.json").read_bytes()))
    # Neither this program's own questions nor what git starts come back here.
    os.environ["PATH"] = os.pathsep.join(each for each in os.get_exec_path() if each != str(fence.folder / "bin"))
    if caller == "git":
        fence.run_git(list(arguments))
    lines = [line.split() for line in os.fsdecode(sys.stdin.buffer.read()).splitlines()]
    if caller == "pre-push":
        fence.check_push(arguments[0], arguments[2], lines)
    else:
        fence.check_transaction(arguments[0], lines)


if __name__ == "__main__":
    main(*sys.argv[1:])
