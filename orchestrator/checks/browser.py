"""Finds a browser and looks after its profile, without starting or importing anything."""

import json
import os
import re
import shutil
import socket
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import platformdirs

from orchestrator.core.errors import OrchError

INSTALL = "Install Chromium or Chrome, or run `python -m playwright install --with-deps chromium`."

# In both lists the headless shell comes first, as it starts fastest.
_PLAYWRIGHTS = (
    "chromium_headless_shell-*/*/chrome-headless-shell",
    "chromium_headless_shell-*/*/headless_shell",
    "chromium-*/*/chrome",
    "chromium-*/*/*.app/Contents/MacOS/*",
)
_SYSTEMS = (
    "chromium-headless-shell",
    "chrome-headless-shell",
    "chromium",
    "google-chrome",
    "google-chrome-stable",
    "chromium-browser",
    "chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
)


def find() -> Path | None:
    """What `ORCH_BROWSER` names, and then nothing else; or Playwright's own; or Chromium or Chrome on the PATH."""
    chosen = os.environ.get("ORCH_BROWSER")
    candidates = [Path(chosen).expanduser()] if chosen else [*_downloaded(), *map(Path, _SYSTEMS)]
    return next((Path(found).absolute() for found in map(shutil.which, candidates) if found), None)


def require() -> Path:
    """The browser that checks would use. Raises `browser-missing` if it or Playwright is not there."""
    if not find_spec("playwright"):
        repair = "Install orch again with its `browser` extra."
        raise OrchError("browser-missing", "Browser checks need Playwright, which is not installed.", repair)
    if found := find():
        return found
    if chosen := os.environ.get("ORCH_BROWSER"):
        repair = "Set ORCH_BROWSER to Chromium or Chrome, or unset it."
        raise OrchError("browser-missing", f"ORCH_BROWSER names {chosen}, which is not a program.", repair)
    raise OrchError("browser-missing", "Browser checks need Chromium or Chrome, and neither was found.", INSTALL)


def _downloaded() -> list[Path]:
    root = Path(os.environ.get("PLAYWRIGHT_BROWSERS_PATH") or platformdirs.user_cache_path("ms-playwright"))

    def revision(path: Path) -> list[int]:
        return [int(digits) for digits in re.findall(r"\d+", path.relative_to(root).parts[0])]

    return [path for pattern in _PLAYWRIGHTS for path in sorted(root.glob(pattern), key=revision, reverse=True)]


def profile_problem(profile: Path) -> str | None:
    """What is wrong with the profile, if anything. One that does not exist yet is sound."""
    for folder in (profile, profile / "Default"):
        if os.path.lexists(folder) and not (folder.is_dir() and os.access(folder, os.R_OK | os.W_OK | os.X_OK)):
            return f"{folder} is not a folder that can be written"
    for name in ("Local State", "Default/Preferences", "Default/Cookies", "Default/Network/Cookies"):
        try:
            if (profile / name).exists() and not _intact(profile / name):
                return f"{profile / name} is corrupt"
        except OSError as error:
            return f"{profile / name} cannot be read: {error.strerror}"
    return None


def _intact(path: Path) -> bool:
    content = path.read_bytes()
    if path.name == "Cookies":
        return not content or content.startswith(b"SQLite format 3\0")
    try:
        return isinstance(json.loads(content), dict)
    except ValueError:
        return False


def release(profile: Path) -> None:
    """Drops a lock left under another host name. Chromium drops a dead process's lock itself, but never that one."""
    lock = profile / "SingletonLock"
    with suppress(OSError):
        if not lock.is_symlink() or str(lock.readlink()).rpartition("-")[0] != socket.gethostname():
            lock.unlink()
