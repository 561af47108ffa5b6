"""Edits a file that belongs to the user, in a way that can be undone to the byte."""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.core.errors import OrchError
from orchestrator.git.worktree import Worktree

Edit = Callable[[str], str]
"""Returns its text untouched if there is nothing to do. Raises ValueError if it does not understand the text."""

BOM = "\ufeff"


@dataclass(frozen=True)
class SettingsFile:
    name: str
    add: Edit
    drop: Edit

    def is_installed(self, worktree: Worktree) -> bool:
        text = self._read(worktree) or ""
        return self._apply(self.drop, text) != text

    def install(self, worktree: Worktree) -> list[Path]:
        before = self._read(worktree)
        after = self._apply(self.add, before or "")
        if after == before:
            return []
        if not self.is_installed(worktree):
            write_whole(self._backup(worktree), json.dumps(before))
        write_whole(worktree.path / self.name, after)
        return [worktree.path / self.name]

    def uninstall(self, worktree: Worktree) -> list[Path]:
        if not self.is_installed(worktree):
            return []
        path = worktree.path / self.name
        backup = self._backup(worktree)
        text = self._read(worktree) or ""
        before: str | None = json.loads(backup.read_text()) if backup.exists() else None
        if self._apply(self.add, before or "") != text:  # Edited since: take out only what is orch's.
            write_whole(path, self._apply(self.drop, text))
        elif before is not None:
            write_whole(path, before)
        else:
            path.resolve().unlink()
            with suppress(OSError):  # Up to the first folder that is not empty.
                for parent in Path(self.name).parents[:-1]:
                    (worktree.path / parent).rmdir()
        backup.unlink(missing_ok=True)
        return [path]

    def _backup(self, worktree: Worktree) -> Path:
        return worktree.git_dir / "orch" / "before-hooks" / f"{Path(self.name).name}.json"

    def _read(self, worktree: Worktree) -> str | None:
        try:
            return (worktree.path / self.name).read_bytes().decode()
        except FileNotFoundError:
            return None
        except (OSError, UnicodeDecodeError) as error:
            raise self._refusal(error) from error

    def _apply(self, edit: Edit, text: str) -> str:
        """Edits the text as if it had no byte order mark and Unix line ends, and gives both back."""
        plain = text.removeprefix(BOM).replace("\r\n", "\n")
        try:
            edited = edit(plain)
        except ValueError as error:
            raise self._refusal(error) from error
        if edited == plain:
            return text
        newline = "\r\n" if "\r\n" in text else "\n"
        return (BOM if text.startswith(BOM) else "") + edited.replace("\n", newline)

    def _refusal(self, error: Exception) -> OrchError:
        message = f"{self.name} was left as it is, as orch cannot read it: {error}."
        return OrchError("usage", message, "Fix it, then try again.")


def write_whole(path: Path, text: str, *, executable: bool = False) -> None:
    """Replaces the file in one step. A symlink stays one, and the file keeps its mode."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(0o777 if executable else 0o666)
        if target.exists() and not executable:
            shutil.copymode(target, draft)
        draft.write_bytes(text.encode())
        draft.replace(target)
    except PermissionError as error:
        raise OrchError("usage", f"{path} cannot be written: {error.strerror}.", "Make its folder writable.") from error
    finally:
        draft.unlink(missing_ok=True)
