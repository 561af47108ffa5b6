"""What a task is judged by. All of it is read from the base commit, so no edit of the agent's weakens it."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.agents.assignment import Assignment
from orchestrator.contract import loader
from orchestrator.contract.loader import Loaded
from orchestrator.core import paths
from orchestrator.core.errors import OrchError
from orchestrator.git.worktree import Worktree

Command = str | list[str]

_RUNS_NEXT_WORD = re.compile(
    r"(ba|da|z|k)?sh|python[\d.]*|node|deno|bun|tsx|ruby|perl|php|source|\.|env|exec|time|timeout|uv|poetry|bundle|npx"
    r"|run|if|then|else|do|!|-.*|\w+=.*|[\d.]+[smh]?"
)
_SWAYS_TESTS = re.compile(
    r"(^|/)(tests?|specs?|__tests__|e2e)/|(^|[/._-])(tests?|spec|conftest)[._-]"
    r"|(^|/)(package\.json|pyproject\.toml|pytest\.ini|tox\.ini|setup\.cfg|Makefile|.*Dockerfile.*|\.git\w+)$"
)


@dataclass(frozen=True)
class Rules:
    loaded: Loaded
    verify: Command
    """The completion command."""
    protected: Sequence[str]
    """Globs of the files that must stay as they are."""
    may_edit: Sequence[str]
    mentioned: Sequence[str]
    """Globs of whatever the checks and the completion command name."""

    @classmethod
    def read(cls, base: Worktree, assignment: Assignment, verify: Command | None) -> "Rules":
        """`base` is a checkout of the base commit."""
        loaded = loader.load(base.path)
        contract = loaded.contract
        verify = verify or contract.task.verify
        if not verify:
            raise OrchError(
                "usage",
                "There is no completion command, so nothing could show that the task is done.",
                f"Add `--verify COMMAND`, or commit `task: {{verify: COMMAND}}` to {loaded.path.name}.",
            )
        commands = [verify, *(check.run for check in contract.verify if check.run)]
        env_files = [name for service in (contract.app, *contract.services.values()) for name in service.env_file]
        folders = {".", (contract.app.working_dir or "").removeprefix("/workspace").strip("/") or "."}
        scripts = [name for command in commands for name in _scripts(command, folders)]
        existing = [name for name in (*scripts, *env_files) if (base.path / name).is_file()]
        # An included file is in a diff only if it is no longer ignored, and is likely to hold secrets.
        protected = [*_with_targets(base.path, existing), *base.included(), *assignment.protect]
        mentioned = [f"**/{_in_worktree(word)}" for command in commands for word in _words(command) if word != "."]
        return cls(loaded, verify, protected, assignment.may_edit, mentioned)

    def broken_by(self, changed: Sequence[str], candidate: Worktree) -> list[str]:
        """What the candidate changed of the contract and of the files that belong with it."""
        is_protected = paths.matcher(self.protected)
        is_allowed = paths.matcher(self.may_edit)
        found = [name for name in changed if is_protected(name) and not is_allowed(name)]
        name = self.loaded.path.name
        with suppress(OrchError):
            if is_allowed(name) or name in found or loader.load(candidate.path).digest == self.loaded.digest:
                return found
        return [name if name in changed else f"what {name} pulls in", *found]

    def to_review(self, changed: Sequence[str]) -> list[str]:
        is_named = paths.matcher([self.loaded.path.name, *self.protected, *self.may_edit, *self.mentioned])
        return [name for name in changed if is_named(name) or _SWAYS_TESTS.search(name)]


def _scripts(command: Command, folders: set[str]) -> Iterator[str]:
    """The paths of what a command may run, as against the files that it hands to a program."""
    is_program = True
    previous = ""
    for word in _words(command):
        if previous == "cd":
            folders = folders | {f"{folder}/{_in_worktree(word)}" for folder in folders}
        if not word.strip(";&|()\n"):
            is_program = True
        elif is_program and previous.endswith("c") and previous.startswith("-"):
            yield from _scripts(word, folders)
            is_program = False
        elif is_program:
            name = "Makefile" if word == "make" else _in_worktree(word)
            yield from (os.path.normpath(f"{folder}/{name}") for folder in folders)
            is_program = bool(_RUNS_NEXT_WORD.fullmatch(word) or _RUNS_NEXT_WORD.fullmatch(word.rpartition("/")[2]))
        previous = word


def _words(command: Command) -> list[str]:
    if not isinstance(command, str):
        return command
    lexer = shlex.shlex(command.replace("\\\n", " "), posix=True, punctuation_chars=";&|()\n")
    lexer.whitespace = " \t\r"
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        return [word for word in lexer if word]
    except ValueError:  # The shell takes more than this lexer does, such as a comment with an apostrophe in it.
        return re.findall(r"[;&|()\n]|[^\s;&|()'\"]+", command)


def _in_worktree(word: str) -> str:
    return os.path.normpath(word.removeprefix("/workspace/"))[:255]


def _with_targets(root: Path, names: Sequence[str]) -> list[str]:
    targets = ((root / name).resolve() for name in names)
    return [*names, *(path.relative_to(root).as_posix() for path in targets if path.is_relative_to(root))]
