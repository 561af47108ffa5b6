"""Patterns over the paths of a worktree. Paths are relative, with `/` between their parts."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from orchestrator.core.errors import OrchError

_LITTER = r"__pycache__|\.cache|\.(?:mypy|pytest|ruff)_cache|\.hypothesis|\.sass-cache|\.eslintcache|tmp/(?:cache|pids)"
_DEPENDENCIES = r"node_modules|\.venv|venv|\.tox|\.nox|\.next|\.nuxt|\.turbo|\.parcel-cache|\.gradle|vendor/bundle"
_DATA = re.compile(
    r"(?:^|/)(?:uploads?|media|storage)/|\.(?:sqlite3?|db)(?:-wal|-shm|-journal)?$|\.(?:rdb|aof|pid|sock)$"
)
_DOTENV = re.compile(r"(?:^|/)(?:\.env\.[^/]*|[^/]*\.env|\.flaskenv)$")
_CODE = re.compile(r"\.(?:py|rb|php|go|rs|exs?|java|kt|cs|[cm]?[jt]sx?|vue|svelte|astro)$")
_PAGES_AND_ASSETS = re.compile(
    r"\.(?:html?|jinja2?|j2|njk|erb|haml|slim|jbuilder|h?eex|twig|ejs|hbs|pug|tmpl|templ|mdx?|rst"
    r"|css|scss|sass|less|svg|png|jpe?g|gif|webp|avif|ico|woff2?|ttf|map)$"
)
_READ_AT_START = re.compile(
    r"\.conf(?:ig)?\.\w+$|(?:^|/)config/(?:initializers/|environments/|(?:application|boot|environment|puma)\.rb$)"
)
_SIGNS = re.compile(r"[][{}]")
_ROUTE_PARAMETER = re.compile(r"(?<![^/])\[+(?:\.\.\.)?[A-Za-z_](?:\w[\w=-]*)?\]+(?![^/.])")
"""As in `app/[id]/page.tsx`: a name, not a class."""
_INNER_STARS = re.compile(r"(?<=[^/{,])\*\*|\*\*(?=[^/},])")
"""As in `src/**.py`, where git's syntax would have them stay within a folder."""


def is_litter(path: str) -> bool:
    """Whether this is a log or a tool's cache, on which no program's behaviour depends."""
    return path.endswith((".pyc", ".log")) or _is_under(path, _LITTER)


def is_cache(path: str) -> bool:
    """Whether a tool makes this again when it is missing: its cache, or installed dependencies."""
    return path.endswith(".pyc") or _is_under(path, f"{_LITTER}|{_DEPENDENCIES}")


def is_made_by_tools(path: str) -> bool:
    return is_cache(path) or is_litter(path)


def is_data(path: str) -> bool:
    """Whether this looks like what an app writes as it is used: an upload, or a database's file."""
    return bool(_DATA.search(path))


def is_dotenv(path: str) -> bool:
    return "env" in path and bool(_DOTENV.search(path))


def is_code(path: str) -> bool:
    return bool(_CODE.search(path))


def is_reloadable(path: str) -> bool:
    """Whether a development server picks this up by itself. Settings, scripts and data it reads once, as it starts."""
    return bool(is_code(path) or _PAGES_AND_ASSETS.search(path)) and not _READ_AT_START.search(path)


def _is_under(path: str, folders: str) -> bool:
    return bool(re.search(f"(?:^|/)(?:{folders})(?:/|$)", path))


def is_glob(pattern: str) -> bool:
    return any(sign in pattern for sign in "*?[{")


def matcher(patterns: Iterable[str]) -> Callable[[str], object]:
    """Tests paths against globs from the root. `**` crosses folders, and a folder stands for all that it holds."""
    choices = [choice for pattern in patterns for choice in _expressions(pattern)]
    return re.compile("|".join(choices) or "(?!)", re.DOTALL).match


def _expressions(pattern: str) -> Iterator[str]:
    """A path matches itself, whatever signs it has."""
    yield "." if pattern == "." else rf"{re.escape(pattern)}(?:/|\Z)"
    if not is_glob(pattern):
        return
    import bracex
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    readings = {_SIGNS.sub(r"\\\g<0>", pattern), _ROUTE_PARAMETER.sub(lambda found: re.escape(found[0]), pattern)}
    try:
        globs = [glob for each in readings for glob in bracex.expand(_INNER_STARS.sub("{*,*/**/*}", each), True)]
    except bracex.ExpansionLimitException:
        raise OrchError("invalid-contract", f"`{pattern}` has too many alternatives.", "Use `*` for some.") from None
    for glob in globs:
        with suppress(re.error, ValueError):  # Brackets that are no class are part of a name.
            if compiled := GitIgnoreSpecPattern(f"/{glob}").regex:
                yield re.sub(r"\(\?P<\w+>", "(?:", compiled.pattern)  # A group's name may come only once.


def beneath(path: str, folder: str) -> str | None:
    """`path` as seen from `folder`: empty for the folder itself, None for a path outside it."""
    if path == folder:
        return ""
    if folder == ".":
        return path
    prefix = folder.rstrip("/") + "/"
    return path.removeprefix(prefix) if path.startswith(prefix) else None


def placed(path: str, places: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """`places` pairs paths with where they go. For each that holds `path`: where that goes, and the rest of `path`."""
    return [(target, rest) for source, target in places if (rest := beneath(path, source)) is not None]


def summary(names: Sequence[str], most: int = 5) -> str:
    """A list short enough for one line of a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
