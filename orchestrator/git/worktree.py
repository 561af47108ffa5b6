"""A worktree: where it is, what it has checked out and which clone it belongs to."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from orchestrator.core.errors import OrchError
from orchestrator.git.run import attempt, entries, git


@dataclass(frozen=True)
class Worktree:
    path: Path
    git_dir: Path
    common_dir: Path

    @classmethod
    def find(cls, folder: Path) -> "Worktree | None":
        """The worktree that holds `folder`, if any does."""
        try:
            return cls.at(folder)
        except OrchError as error:
            if error.code != "not-found":
                raise
            return None

    @classmethod
    def at(cls, folder: Path) -> "Worktree":
        places = ("--show-toplevel", "--git-dir", "--git-common-dir")
        done = attempt(folder, "rev-parse", "--path-format=absolute", *places)
        if "dubious ownership" in done.stderr:
            raise OrchError("git-failed", f"git does not trust {folder}.", "Follow git's advice.", output=done.stderr)
        if done.returncode:
            raise OrchError(
                "not-found", f"{folder} is not in a git worktree.", "Run orch in your project, or `git init` there."
            )
        return cls(*(Path(line).resolve() for line in done.stdout.splitlines()))

    @property
    def linked(self) -> bool:
        """Whether `git worktree add` made it, as against the primary checkout."""
        return self.git_dir != self.common_dir

    @property
    def repository_name(self) -> str:
        folder = self.common_dir.parent if self.common_dir.name.startswith(".") else self.common_dir
        return folder.name.removesuffix(".git")

    @property
    def repository(self) -> str:
        """The key of the clone."""
        return _key(self.common_dir)

    @property
    def key(self) -> str:
        """The key of this worktree. It outlives a move and a change of branch."""
        return _key(self.git_dir)

    @property
    def _naming_git_dir(self) -> str:
        """For reading refs, which runs none of the repository's code. Where git does not trust the folder it would
        otherwise name no branch, and `main` would pass for a detached HEAD."""
        return f"--git-dir={self.git_dir}"

    def branch(self) -> str | None:
        """The branch checked out now, or None on a detached HEAD."""
        head = attempt(self.path, self._naming_git_dir, "symbolic-ref", "-q", "HEAD").stdout.strip()
        return head.removeprefix("refs/heads/") or None

    def commit(self, ref: str = "HEAD") -> str | None:
        """The commit that a ref is at now, if any. HEAD has none before the first."""
        return attempt(self.path, "rev-parse", "-q", "--verify", ref).stdout.strip() or None

    def protects(self, branch: str | None, patterns: Iterable[str] = ()) -> bool:
        return branch is not None and self.protection(patterns)(branch)

    def protection(self, patterns: Iterable[str] = ()) -> Callable[[str], bool]:
        """Tests whether a branch is `main`, `master`, a remote's default or matches one of `patterns`."""
        query = ("for-each-ref", "--format=%(symref:lstrip=3)", "refs/remotes/*/HEAD")
        defaults = git(self.path, self._naming_git_dir, *query).split()
        globs = ("main", "master", *patterns)
        return lambda branch: branch in defaults or any(fnmatchcase(branch, glob) for glob in globs)

    def ignores(self, path: Path) -> bool:
        return attempt(self.path, "check-ignore", "-q", "--", str(path)).returncode == 0

    def included(self) -> list[str]:
        """The ignored files that `.worktreeinclude` names."""
        rules = self.path / ".worktreeinclude"
        if not rules.is_file():
            return []
        named = entries(self.path, "ls-files", "-z", "--others", "--ignored", f"--exclude-from={rules}")
        ignored = attempt(self.path, "check-ignore", "-z", "--stdin", stdin="".join(f"{name}\0" for name in named))
        return ignored.stdout.split("\0")[:-1]


def known_key(git_dir: Path) -> str | None:
    """The key of the clone or worktree with this git folder, if orch has given it one.

    It is a random token together with the inode of the token's file. The token tells apart two clones at one path,
    and the inode tells a folder from its `cp -r`; a move changes neither.
    """
    try:
        with (git_dir / "orch" / "token").open("rb") as token:
            return hashlib.sha256(b"%b %d" % (token.read(), os.fstat(token.fileno()).st_ino)).hexdigest()[:10]
    except (FileNotFoundError, NotADirectoryError):
        return None


def _key(git_dir: Path) -> str:
    while not (key := known_key(git_dir)):
        (git_dir / "orch").mkdir(exist_ok=True)
        token = os.urandom(16).hex()
        draft = git_dir / "orch" / token
        draft.write_text(token)
        with suppress(FileExistsError):
            os.link(draft, draft.with_name("token"))  # Appears whole, and only the first of several racers wins.
        draft.unlink()
    return key
