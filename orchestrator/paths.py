"""Patterns over the paths of a worktree. Paths are relative, with `/` between their parts."""

import re
from collections.abc import Callable, Iterable, Sequence

_LITTER = r"__pycache__|\.cache|\.(?:mypy|pytest|ruff)_cache|\.hypothesis|\.sass-cache|\.eslintcache|tmp/(?:cache|pids)"
_DEPENDENCIES = r"node_modules|\.venv|venv|\.tox|\.nox|\.next|\.nuxt|\.turbo|\.parcel-cache|\.gradle|vendor/bundle"


def is_litter(path: str) -> bool:
    """Whether this is a log or a tool's cache, on which no program's behaviour depends."""
    return path.endswith((".pyc", ".log")) or _is_under(path, _LITTER)


def is_cache(path: str) -> bool:
    """Whether a tool makes this again when it is missing: its cache, or installed dependencies."""
    return path.endswith(".pyc") or _is_under(path, f"{_LITTER}|{_DEPENDENCIES}")


def _is_under(path: str, folders: str) -> bool:
    return bool(re.search(f"(?:^|/)(?:{folders})(?:/|$)", path))


def matcher(patterns: Iterable[str]) -> Callable[[str], object]:
    """Tests paths against globs from the root. `**` crosses folders, and a folder stands for all that it holds."""
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

    def translate(pattern: str) -> str:
        parts = re.split(r"(\*\*/|\*\*|\*|\?)", "**" if pattern == "." else pattern)
        return "".join(wildcards.get(part) or re.escape(part) for part in parts)

    choices = "|".join(map(translate, patterns)) or "(?!)"
    return re.compile(rf"(?:{choices})(?:/|\Z)", re.DOTALL).match


def beneath(path: str, folder: str) -> str | None:
    """`path` as seen from `folder`: empty for the folder itself, None for a path outside it."""
    if path == folder:
        return ""
    if folder == ".":
        return path
    prefix = folder.rstrip("/") + "/"
    return path.removeprefix(prefix) if path.startswith(prefix) else None


def summary(names: Sequence[str], most: int = 5) -> str:
    """A list short enough for one line of a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
