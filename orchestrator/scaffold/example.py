"""Writes a bundled example app out as a git repository of its own."""

import shutil
import tempfile
from pathlib import Path

from orchestrator.core.bundled import bundled
from orchestrator.core.errors import OrchError
from orchestrator.core.paths import is_cache
from orchestrator.git.checkpoints import IDENTITY, NO_HOOKS
from orchestrator.git.run import git


def known() -> list[str]:
    return sorted(contract.parent.name for contract in bundled("examples").glob("*/orch.yml"))


def write(name: str, folder: Path) -> Path:
    """Fills `folder`, which is new or empty, with one commit on `main`. Returns its absolute path."""
    if name not in known():
        raise OrchError("usage", f"There is no example called {name!r}.", f"Choose one of: {', '.join(known())}.")
    folder = folder.resolve()
    try:
        if folder.exists() and any(folder.iterdir()):
            raise OrchError("usage", f"{folder} is not empty.", "Name a new or empty folder.")
        # Made elsewhere first, so that a failure of git leaves nothing behind.
        with tempfile.TemporaryDirectory(prefix="orch-example-") as scratch:
            _commit(name, Path(scratch))
            folder.mkdir(parents=True, exist_ok=True)
            for entry in Path(scratch).iterdir():
                shutil.move(entry, folder)
    except OSError as error:
        raise OrchError(
            "usage", f"{folder} cannot be written: {error.strerror}.", "Name a new or empty folder that you may write."
        ) from error
    return folder


def _commit(name: str, repository: Path) -> None:
    source = bundled("examples") / name
    for file in source.rglob("*"):
        path = file.relative_to(source)
        if file.is_file() and not is_cache(path.as_posix()) and path.name != ".env":
            (repository / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, repository / path)
    git(repository, "init", "--initial-branch=main")
    git(repository, "add", "--force", ".")
    unattended = [*NO_HOOKS, "-c", "commit.gpgSign=false", "-c", "maintenance.auto=false"]
    git(repository, *unattended, "commit", f"--message=Start from the {name} example", variables=IDENTITY)
