"""Tests that only the judge's checkouts get."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.core import paths
from orchestrator.core.errors import OrchError
from orchestrator.core.judgement import NotDone
from orchestrator.git.includes import blocking_parent
from orchestrator.git.worktree import Worktree

MOST_BYTES = 100 << 20


@dataclass(frozen=True)
class Hidden:
    files: dict[str, tuple[bytes, int]]
    """The content and mode of each, by its place in a checkout. They are read once, before any agent runs."""

    @classmethod
    def read(cls, given: Sequence[str], origin: Worktree) -> "Hidden":
        """A path in a checkout of this clone keeps its place. Any other goes to the root, under its own name."""
        sources: dict[str, Path] = {}
        for path in (Path(each).resolve() for each in given):
            inside = [each for each in path.rglob("*") if not paths.is_litter(each.relative_to(path).as_posix())]
            files = list(filter(Path.is_file, [path, *inside]))
            holder = Worktree.find(path if path.is_dir() else path.parent) if files else None
            root = holder.path if holder and holder.common_dir == origin.common_dir else path.parent
            if not files or path == root:
                raise OrchError("usage", f"--hidden {path} is no file or folder of tests.", "Check the path.")
            sources |= {file.relative_to(root).as_posix(): file for file in files}
        if sum(file.stat().st_size for file in sources.values()) > MOST_BYTES:
            raise OrchError("usage", f"The hidden tests have more than {MOST_BYTES >> 20} MB.", "Name only the tests.")
        return cls({name: (file.read_bytes(), file.stat().st_mode) for name, file in sorted(sources.items())})

    @property
    def hashes(self) -> dict[str, str]:
        return {name: hashlib.sha256(content).hexdigest() for name, (content, _) in self.files.items()}

    def refuse_if_seen(self, base: Worktree) -> None:
        """A hidden file may replace one of the base's, but some must be new to the agent."""
        seen = [name for name, (content, _) in self.files.items() if _has(base.path / name, content)]
        if seen and len(seen) == len(self.files):
            message = f"The hidden tests are in the agent's worktree too: {paths.summary(seen)}."
            raise OrchError("usage", message, "Keep them out of the repository, or use `--protect` for them.")

    def put_in(self, checkout: Worktree) -> None:
        for name, (content, mode) in self.files.items():
            target = checkout.path / name
            if blocking_parent(checkout.path, name) or target.is_dir():
                message = "The task put a file, folder or link where the hidden tests go."
                raise NotDone("contract-changed", message, "Take that out, then run this again.")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            target.write_bytes(content)
            target.chmod(mode)


def _has(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content
