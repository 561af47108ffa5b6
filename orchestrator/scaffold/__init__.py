"""`orch init`: writes a first contract from what the repository shows."""

import json
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.contract import document, loader
from orchestrator.contract.locate import NAMES, contents, locate
from orchestrator.contract.schema import contract_schema
from orchestrator.core.errors import OrchError
from orchestrator.git.worktree import Worktree
from orchestrator.scaffold import from_compose, routes, stacks
from orchestrator.scaffold.draft import Draft
from orchestrator.scaffold.folder import Folder

SCHEMA = "orch.schema.json"
_POINTER = f"# yaml-language-server: $schema=./{SCHEMA}\n"
_DEFAULTS = {"version", "name", "protectedBranches", "environmentId", "phases", "resources", "cleanup"}


@dataclass(frozen=True)
class Scaffold:
    path: Path
    guessed: list[str]
    todo: list[str]


def write(folder: Path) -> Scaffold:
    """Writes the contract of the worktree that holds `folder`, for the app that is in or near `folder`."""
    root = Worktree.at(folder).path
    path, old, keys = _existing(root)
    draft = _draft(Folder.at(root, folder.resolve() if folder.resolve().is_relative_to(root) else root))
    routes.add_checks(draft)
    for key in keys:
        draft.template.drop(key)
    new = ("" if "yaml-language-server" in old else _POINTER) + draft.template.text()
    if old:
        new = ("\n" if old.endswith("\n") else "\n\n") + new
    data = (old + (new.replace("\n", "\r\n") if "\r\n" in old else new)).encode()
    try:
        loader.parse(data, root, path.name)
    except OrchError as error:
        message = f"Nothing was written, as it would not load. {error.message}"
        raise OrchError(error.code, message, error.repair) from error
    try:
        _save(path, data)
        with suppress(FileExistsError), (root / SCHEMA).open("x", encoding="utf-8") as file:
            file.write(json.dumps(contract_schema(), indent=2) + "\n")
    except OSError as error:
        raise OrchError("usage", f"{root} cannot be written: {error.strerror}.", "Make it writable.") from error
    return Scaffold(path, draft.guessed, draft.todo)


def _existing(root: Path) -> tuple[Path, str, set[str]]:
    """Where the contract goes, with the text and keys of one that holds only the defaults."""
    if not any((root / name).exists() or (root / name).is_symlink() for name in (*NAMES, "orch.yaml")):
        return root / NAMES[0], "", set()
    path = locate(root)
    data = contents(path)
    found = document.read(data, path.name).plain() or {}
    if isinstance(found, dict) and found.keys() <= _DEFAULTS and not path.is_symlink() and b"\0" not in data:
        return path, data.decode(), set(found)
    raise OrchError("usage", f"{path} is already there.", "Run `orch up`, or move it away to start again.")


def _draft(start: Folder) -> Draft:
    image = None
    todo = []
    try:
        if found := from_compose.find(start):
            image = from_compose.database_image(found[0])
            if draft := from_compose.detect(start, *found):
                return draft
    except OrchError as error:
        again = "Then delete the contract and run init again."
        todo.append(f"The Compose file is not used. {error.message} {error.repair} {again}")
    draft = stacks.inline(start)
    draft.todo += todo
    if image:
        draft.template.set("database.image", image)
        draft.guessed.append(f"The database is {image}, as in the Compose file, which is not used otherwise.")
    return draft


def _save(path: Path, data: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".orch-") as scratch:
        draft = Path(scratch) / path.name
        draft.write_bytes(data)  # A full disk must not cost the user's lines.
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
