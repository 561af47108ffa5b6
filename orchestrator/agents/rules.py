"""What a task is judged by. All of it is read from the base commit, so no edit of the agent's weakens it."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from orchestrator.agents import runners
from orchestrator.agents.assignment import Criteria
from orchestrator.agents.hidden import Hidden
from orchestrator.contract import loader, references
from orchestrator.contract.loader import Loaded
from orchestrator.contract.section import Invalid
from orchestrator.core import paths
from orchestrator.core.errors import OrchError
from orchestrator.git.run import entries, git
from orchestrator.git.worktree import Worktree

Command = str | list[str]

_RUNS_NEXT_WORD = re.compile(
    r"(ba|da|z|k)?sh|python[\d.]*|node|deno|bun|tsx|ruby|perl|php|source|\.|env|exec|time|timeout|uv|poetry|bundle|npx"
    r"|run|if|then|else|do|!|-.*|\w+=.*|[\d.]+[smh]?"
)
_TESTS = re.compile(r"(^|/)(tests?|specs?|__tests__|e2e)/|(^|[/._-])(tests?|spec|conftest)[._-]")
_SWAYS_TESTS = re.compile(
    r"(^|/)(package\.json|pyproject\.toml|pytest\.ini|tox\.ini|setup\.cfg|Makefile|.*Dockerfile.*|\.git\w+)$"
)


@dataclass(frozen=True)
class Rules:
    base: str
    loaded: Loaded
    criteria: Criteria
    hidden: Hidden
    verify: Command | None
    """The completion command."""
    protected: Sequence[str]
    """Globs of the files that must stay as they are."""
    words: Sequence[str]
    """Those of the checks' commands and the completion command, and of the scripts that they run."""
    mentioned: Sequence[str]
    """Globs of whatever those commands name."""
    folders: Collection[str]
    """Where they may start."""
    base_files: Collection[str]

    @classmethod
    def read(cls, base: Worktree, criteria: Criteria, hidden: Hidden) -> "Rules":
        """`base` is a checkout of the base commit."""
        hidden.refuse_if_seen(base)
        loaded = loader.load(base.path)
        contract = loaded.contract
        verify = criteria.verify or contract.task.verify
        commands = list(filter(None, [verify, *(check.run for check in contract.verify)]))
        env_files = [name for service in (contract.app, *contract.services.values()) for name in service.env_file]
        folders = {".", (contract.app.working_dir or "").removeprefix("/workspace").strip("/") or "."}
        scripts = [name for each in commands for name in _scripts(each, folders) if (base.path / name).is_file()]
        existing = [*scripts, *(name for name in env_files if (base.path / name).is_file())]
        hooks = git(base.path, "rev-parse", "--git-path", "hooks")
        # An included file is in a diff only if it is no longer ignored, and is likely to hold secrets.
        protected = [*_with_targets(base.path, existing), *base.included(), hooks, *criteria.protect]
        words = [word for command in commands for word in _words(command)]
        mentioned = [f"**/{_in_worktree(word)}" for word in words if word != "."]
        for name in scripts:
            words += re.findall(r"[\w:./-]+", (base.path / name).read_text(errors="replace")[:100_000])
        folders |= {os.path.normpath(_in_worktree(word)) for before, word in pairwise(words) if before == "cd"}
        commit = git(base.path, "rev-parse", "HEAD")
        files = set(entries(base.path, "ls-files", "-z"))
        return cls(commit, loaded, criteria, hidden, verify, protected, words, mentioned, folders, files)

    @cached_property
    def guards_tests(self) -> bool:
        """Whether the tests are the specification, so that how they are run must stay as it is too."""
        protected = filter(paths.matcher(self.criteria.protect), self.base_files)
        return bool(self.hidden.files) or any(map(_TESTS.search, protected))

    def allows(self, name: str) -> bool:
        return bool(paths.matcher(self.criteria.may_edit)(name))

    def broken_by(self, changed: Sequence[str], candidate: Worktree) -> list[str]:
        """What the candidate changed of the contract and of the files that belong with it."""
        is_protected = paths.matcher(self.protected)
        found = [name for name in changed if is_protected(name) or self._sways_runner(name, candidate)]
        found = [name for name in found if not self.allows(name)]
        name = self.loaded.path.name
        with suppress(OrchError):
            if self.allows(name) or name in found or loader.load(candidate.path).digest == self.loaded.digest:
                return found
        return [name if name in changed else f"what {name} pulls in", *found]

    def contracts_for(self, candidate: Worktree) -> list[Loaded]:
        """Each that it must be ready under. An edited one first has the base's checks, and then its own."""
        own = loader.load(candidate.path) if self.allows(self.loaded.path.name) else self.loaded
        checks = self.loaded.contract.verify
        if own.contract.verify == checks:
            return [own]
        try:
            references.validate_checks(checks, {"app": own.contract.app, **own.contract.services})
        except Invalid as mistake:
            message = f"The base's check `{checks[int(mistake.path[0])].name}` {mistake} in the edited contract."
            raise OrchError("invalid-contract", message, "Keep that service.") from None
        return [replace(own, contract=own.contract.model_copy(update={"verify": checks})), own]

    def to_review(self, changed: Sequence[str]) -> list[str]:
        is_named = paths.matcher([self.loaded.path.name, *self.protected, *self.criteria.may_edit, *self.mentioned])
        return [name for name in changed if is_named(name) or _TESTS.search(name) or _SWAYS_TESTS.search(name)]

    def _sways_runner(self, name: str, candidate: Worktree) -> bool:
        return (
            (name not in self.base_files and self._is_shadow(name))
            or runners.changes_scripts(name, self.words, candidate, self.base)
            or (self.guards_tests and runners.changes_settings(name, candidate, self.base))
        )

    @cached_property
    def _is_shadow(self) -> Callable[[str], bool]:
        return runners.shadows(self.words, self.folders)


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
