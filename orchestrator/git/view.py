"""A read-only view of the repository, for containers that mount a worktree.

The real git folder is never mounted. Its config can hold tokens, and a mount that hides one file is dropped by the
kernel as soon as git replaces that file. The view has the objects and refs, a config of its own and nothing else.
"""

import os
from contextlib import suppress
from pathlib import Path

from orchestrator.git.run import attempt
from orchestrator.git.worktree import Worktree

_VIEW = "orch/view"
_LIVE_FOLDERS = ("objects", "refs", "reftable")
_SETTINGS = r"^(core\.(repositoryformatversion|filemode|autocrlf|eol|symlinks)|extensions\.(objectformat|refstorage))$"


def mounts(worktree: Worktree, workspace: str) -> dict[str, Path]:
    """What to mount read-only, by its path in the container."""
    view = worktree.git_dir / _VIEW
    if (worktree.path / ".git").is_dir():
        inside = f"{workspace}/.git"
        found = {inside: view}
    else:
        inside = "/orch/git"
        found = {inside: view, f"{workspace}/.git": view / "pointer"}
    shared = {name: worktree.common_dir / name for name in _LIVE_FOLDERS}
    return found | {f"{inside}/{name}": path for name, path in shared.items() if path.is_dir()}


def refresh(worktree: Worktree) -> None:
    """Links in the files that git replaces whole, and that a mount would therefore leave out of date."""
    view = worktree.git_dir / _VIEW
    if not (view / "pointer").exists():
        for name in (*_LIVE_FOLDERS, "info"):
            (view / name).mkdir(parents=True, exist_ok=True)
        settings = attempt(worktree.path, "config", "--get-regexp", _SETTINGS).stdout.splitlines()
        pairs = (line.replace(".", " ", 1).split(" ", 2) for line in settings)
        (view / "config").write_text("".join(f"[{section}]\n{' = '.join(rest)}\n" for section, *rest in pairs))
        (view / "pointer").write_text("gitdir: /orch/git\n")
    own = ["HEAD", "index", *(path.name for path in worktree.git_dir.glob("sharedindex.*"))]
    for folder, names in ((worktree.git_dir, own), (worktree.common_dir, ["packed-refs", "shallow", "info/exclude"])):
        for name in names:
            _link(folder / name, view / name)


def _link(real: Path, shown: Path) -> None:
    if not real.exists():
        shown.unlink(missing_ok=True)
    elif not (shown.exists() and shown.samefile(real)):
        draft = shown.with_name(f"{shown.name}.{os.urandom(4).hex()}")
        with suppress(FileNotFoundError):
            os.link(real, draft)
            draft.replace(shown)
        draft.unlink(missing_ok=True)  # A rename onto the same file, linked meanwhile by another command, leaves it.
