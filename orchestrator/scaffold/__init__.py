"""`orch init`: writes a first contract from what the repository shows."""

import json
from dataclasses import dataclass
from pathlib import Path

from orchestrator.contract.schema import contract_schema
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Listener, ignore
from orchestrator.git.worktree import Worktree
from orchestrator.scaffold import ways
from orchestrator.scaffold.additions import Additions
from orchestrator.scaffold.contract_file import SCHEMA, ContractFile
from orchestrator.scaffold.draft import Draft
from orchestrator.scaffold.folder import Folder


@dataclass(frozen=True)
class Scaffold:
    path: Path
    guessed: list[str]
    todo: list[str]
    added: list[str]
    """The other files that were made, from the worktree's root."""
    verified: bool
    """Whether a new environment reached ready with this contract."""
    login: str | None
    """Where the fixture's account logged in, and a wrong password did not."""


def write(folder: Path, *, starter: str | None = None, verify: bool = False, listener: Listener = ignore) -> Scaffold:
    """Writes the contract of the worktree that holds `folder`, for the app that is in or near `folder`.

    With `verify` it is tried and mended first. If it never gets ready, the one that got furthest is written as a
    guess, and its failure is raised.
    """
    root = Worktree.at(folder).path
    file = ContractFile.at(root)
    additions = Additions(root)
    start = Folder.at(root, folder.resolve() if folder.resolve().is_relative_to(root) else root)
    drafts = ways.drafts(start, additions, starter)
    failure = None
    try:
        if verify:
            from orchestrator.scaffold.verify.trial import best_of

            draft, failure = best_of(drafts, file, additions, listener)
        else:
            draft = next(drafts)
        _save(file, draft, additions, is_guess=not verify or failure is not None)
    except BaseException as error:
        additions.undo()
        if isinstance(error, PermissionError):
            raise OrchError("usage", f"{root} cannot be written: {error.strerror}.", "Make it writable.") from error
        raise
    if failure:
        failure.message += (
            f"\n{', '.join([file.path.name, *additions.texts])}: written as far as it got, and not ready."
        )
        raise failure
    todo = [*draft.todo, *filter(None, [draft.login_todo])]
    return Scaffold(file.path, draft.guessed, todo, list(additions.texts), verify, draft.proved_login)


def _save(file: ContractFile, draft: Draft, additions: Additions, *, is_guess: bool) -> None:
    try:
        file.load(draft.template)
    except OrchError as error:
        message = f"Nothing was written, as it would not load. {error.message}"
        raise OrchError(error.code, message, error.repair, output=error.output) from error
    additions.add(SCHEMA, json.dumps(contract_schema(), indent=2) + "\n")
    file.save(draft.template, is_guess=is_guess)
