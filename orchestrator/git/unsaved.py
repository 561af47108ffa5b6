"""What removing a worktree would lose. `git status` and `git worktree remove` both overlook some of it."""

import os
from collections.abc import Iterator
from pathlib import Path

from orchestrator.core.paths import is_cache
from orchestrator.git.adding import is_half_made
from orchestrator.git.filling import is_truncated
from orchestrator.git.history import lost_with_repository, lost_with_worktree, submodule_git_dirs, unfinished_operation
from orchestrator.git.includes import unchanged_copies
from orchestrator.git.listing import pointed_at, reattach, removal_mark
from orchestrator.git.run import attempt, entries, git
from orchestrator.git.scratch import ScratchIndex, by_name, checked_out_bytes, plain_index
from orchestrator.git.worktree import Worktree


def unsaved(worktree: Worktree) -> list[str]:
    """One line for each change or commit that exists nowhere else."""
    lines = lost_with_worktree(worktree)
    if _only_removal_remains(worktree):
        return lines
    doomed = submodule_git_dirs(worktree.git_dir)
    if worktree.path.is_dir():
        deletions = not (removal_mark(worktree).exists() or is_half_made(worktree))
        lines += _changes(worktree, deletions=deletions)
        for nested in _nested_repositories(worktree):
            name = nested.path.relative_to(worktree.path)
            if nested.linked:
                lines.append(f"nested worktree: {name}")
                continue
            lines += [f"in {name}: {line}" for line in _changes(nested, deletions=deletions)]
            if nested.git_dir.is_relative_to(worktree.path):
                doomed += [nested.git_dir, *submodule_git_dirs(nested.git_dir)]
    elif (worktree.git_dir / "index").exists():
        lines += _staged(worktree)
    for git_dir in dict.fromkeys(doomed):
        root = worktree.git_dir / "modules" if git_dir.is_relative_to(worktree.git_dir) else worktree.path
        label = str(git_dir.relative_to(root)).removesuffix("/.git")
        lines += [f"in {label}: {line}" for line in lost_with_repository(git_dir)]
    return lines


def changed_count(path: Path) -> int | None:
    """How many entries `git status` shows, or None if it fails."""
    done = attempt(path, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal")
    return None if done.returncode else done.stdout.count("\0")


def keepsakes(worktree: Worktree) -> list[str]:
    """The ignored files worth archiving: all but known caches and unchanged `.worktreeinclude` copies."""
    if not worktree.path.is_dir() or _only_removal_remains(worktree):
        return []
    ignored = {
        str((repository.path / name).relative_to(worktree.path))
        for repository in (worktree, *_nested_repositories(worktree))
        for name in entries(repository.path, "ls-files", "-z", "--others", "--ignored", "--exclude-standard")
        if not name.endswith("/")
    }
    return sorted(name for name in ignored - unchanged_copies(worktree) if not is_cache(name))


def files_under(folder: Path) -> Iterator[Path]:
    """Files and symlinks, which are not followed."""
    return (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())


def mark_for_removal(worktree: Worktree) -> None:
    """Records which files were found safe to lose, and when. Half deleted, they could not be judged again."""
    mark = removal_mark(worktree)
    mark.parent.mkdir(exist_ok=True)
    mark.write_bytes(b"\0".join(map(bytes, _doomed_files(worktree))))


def _only_removal_remains(worktree: Worktree) -> bool:
    """Whether a removal was cut short and nothing has been written since. It readies the remains for git."""
    mark = removal_mark(worktree)
    if not mark.exists():
        return False
    if worktree.path.is_dir():
        reattach(worktree)
    judged = set(mark.read_bytes().split(b"\0"))
    began = mark.stat().st_mtime_ns
    return all(bytes(file) in judged and file.lstat().st_ctime_ns <= began for file in _doomed_files(worktree))


def _doomed_files(worktree: Worktree) -> list[Path]:
    """All that a removal deletes, but for what orch itself writes."""
    files = (*files_under(worktree.path), *files_under(worktree.git_dir))
    own = {worktree.path / ".git", *(worktree.git_dir / "orch").glob("*")}
    return [file for file in files if file not in own]


def _changes(worktree: Worktree, *, deletions: bool) -> list[str]:
    operation = unfinished_operation(worktree.git_dir)
    lines = [f"unfinished {operation}"] if operation else []
    checked_out = (worktree.git_dir / "index").exists() or not is_half_made(worktree)
    with plain_index(worktree) as index:
        if checked_out:
            lines += _staged(worktree)
        else:
            index.git("read-tree", "HEAD")
        changed = index.changed()
        if not checked_out:
            changed = {name: letter for name, letter in changed.items() if not is_truncated(worktree, "HEAD", name)}
        lines += [f"modified: {name}" for name, letter in changed.items() if letter != "D"]
        lines += [f"deleted: {name}" for name, letter in changed.items() if letter == "D" and deletions]
        lines += [f"modified, behind a filter: {name}" for name in _filtered_away(index) if name not in changed]
        # A copy is no loss, even on a branch whose .gitignore does not cover it.
        copies = unchanged_copies(worktree)
        lines += [f"untracked: {name}" for name in index.untracked() if name not in copies]
        for name in index.submodules():
            if pointed_at(worktree.path / name) is None:  # Git never looks into a submodule that is not checked out.
                lines += [f"untracked: {file.relative_to(worktree.path)}" for file in files_under(worktree.path / name)]
    return lines


def _staged(worktree: Worktree) -> list[str]:
    folder = worktree.path if worktree.path.is_dir() else worktree.git_dir
    head = attempt(folder, "rev-parse", "-q", "--verify", "HEAD").stdout.strip()
    tree = head or git(folder, "hash-object", "-t", "tree", "--stdin")
    options = ("-z", "--cached", "--name-status", "--no-renames", "--ignore-submodules=none")
    staged = by_name(entries(folder, "diff-index", *options, tree, "--"))
    return [f"{'conflicted' if letter == 'U' else 'staged'}: {name}" for name, letter in staged.items()]


def _filtered_away(index: ScratchIndex) -> Iterator[str]:
    """The files that hold more than a clean filter lets git see, such as the outputs of a notebook."""
    # LFS keeps every byte, and asking it for a file may download it.
    for name in index.entries("ls-files", "-z", "--", ":(exclude,attr:!filter)", ":(exclude,attr:filter=lfs)"):
        path = index.worktree.path / name
        if path.is_file() and not path.is_symlink():
            stored = checked_out_bytes(index.worktree, f"HEAD:{name}")
            if path.read_bytes() != stored:
                yield name


def _nested_repositories(worktree: Worktree) -> Iterator[Worktree]:
    """Submodules, clones and worktrees at any depth. Git's own listing skips those in ignored or tracked folders."""
    for parent, folders, files in os.walk(worktree.path):
        if Path(parent) != worktree.path and ".git" in (*folders, *files):
            nested = Worktree.find(Path(parent))
            if nested and nested.path == Path(parent):
                yield nested
        folders[:] = sorted(name for name in folders if name != ".git")
