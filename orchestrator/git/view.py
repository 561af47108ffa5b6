"""A read-only view of the repository and of each submodule, for containers that mount a worktree.

The real git folder is never mounted. Its config can hold tokens, and a mount that hides one file is dropped by the
kernel as soon as git replaces that file. The view has the objects and refs, a config of its own and nothing else.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator.core.identity import digest
from orchestrator.git.run import attempt
from orchestrator.git.worktree import Worktree

_INSIDE = "/orch/git"
_VIEW = "orch/view"
_ALTERNATES = "info/alternates"
_LIVE_FOLDERS = ("objects", "refs", "reftable")
_SETTINGS = r"^(core\.(repositoryformatversion|filemode|autocrlf|eol|symlinks)|extensions\.(objectformat|refstorage))$"


def mounts(worktree: Worktree, workspace: str) -> dict[str, Path]:
    """What to mount read-only, by its path in the container."""
    found = {}
    for each, inside in _repositories(worktree):
        view = each.git_dir / _VIEW
        dot_git = str(Path(workspace, each.path.relative_to(worktree.path), ".git"))
        if (each.path / ".git").is_dir():
            inside = dot_git
        else:
            found[dot_git] = view / "pointer"
        found[inside] = view
        shared = {f"{inside}/{name}": each.common_dir / name for name in _LIVE_FOLDERS}
        shared |= _borrowed(each)
        found |= {target: path for target, path in shared.items() if path.is_dir()}
        # The real lists have the host's paths.
        lists = [f"{target}/{_ALTERNATES}" for target, path in shared.items() if (path / _ALTERNATES).is_file()]
        found |= dict.fromkeys(lists, view / "alternates")
    return found


def is_place(target: str) -> bool:
    """Whether a path in a container is one that `mounts` may give."""
    return target.startswith(_INSIDE) or ".git" in target.split("/")


def refresh(worktree: Worktree) -> None:
    """Links in the files that git replaces whole, and that a mount would therefore leave out of date."""
    for each, inside in _repositories(worktree):
        view = each.git_dir / _VIEW
        if not (view / "pointer").exists():
            _create(each, view)
        _write(view / "pointer", f"gitdir: {inside}\n")
        _write(view / "alternates", "".join(f"{target}\n" for target in _borrowed(each)))
        own = ["HEAD", "index", *(path.name for path in each.git_dir.glob("sharedindex.*"))]
        for folder, names in ((each.git_dir, own), (each.common_dir, ["packed-refs", "shallow", "info/exclude"])):
            for name in names:
                _link(folder / name, view / name)


def _repositories(worktree: Worktree, inside: str = _INSIDE) -> Iterator[tuple[Worktree, str]]:
    """The worktree and its submodules that are checked out, however deep, each with a place for its view."""
    yield worktree, inside
    if not (worktree.path / ".gitmodules").is_file():
        return
    listed = attempt(worktree.path, "config", "-z", "--file=.gitmodules", "--get-regexp", r"^submodule\..*\.path$")
    for entry in listed.stdout.split("\0")[:-1]:
        path = (worktree.path / entry.partition("\n")[2]).resolve()
        if worktree.path in path.parents and (module := Worktree.find(path)) and module.path == path:
            yield from _repositories(module, f"{_INSIDE}-{digest(inside, entry)[:8]}")


def _borrowed(worktree: Worktree) -> dict[str, Path]:
    """The object stores that a clone made with --shared or --reference reads from, by their path in the container."""
    stores = [(worktree.common_dir / "objects").resolve()]
    for store in stores:
        with suppress(FileNotFoundError):
            lines = os.fsdecode((store / _ALTERNATES).read_bytes()).splitlines()
            named = [(store / line).resolve() for line in lines if line and not line.startswith("#")]
            stores += [path for path in named if path not in stores and (path / "pack").is_dir()]
    return {f"{_INSIDE}-objects/{digest(str(store))[:8]}": store for store in stores[1:]}


def _create(worktree: Worktree, view: Path) -> None:
    for name in (*_LIVE_FOLDERS, "info"):
        (view / name).mkdir(parents=True, exist_ok=True)
    settings = attempt(worktree.path, "config", "--get-regexp", _SETTINGS).stdout.splitlines()
    pairs = (line.replace(".", " ", 1).split(" ", 2) for line in settings)
    (view / "config").write_text("".join(f"[{section}]\n{' = '.join(rest)}\n" for section, *rest in pairs))


def _write(path: Path, text: str) -> None:
    """In place, as the file may be mounted, and only if it differs, as it may be being read."""
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def _link(real: Path, shown: Path) -> None:
    if not real.exists():
        shown.unlink(missing_ok=True)
    elif not (shown.exists() and shown.samefile(real)):
        draft = shown.with_name(f"{shown.name}.{os.urandom(4).hex()}")
        with suppress(FileNotFoundError):
            os.link(real, draft)
            draft.replace(shown)
        draft.unlink(missing_ok=True)  # A rename onto the same file, linked meanwhile by another command, leaves it.
