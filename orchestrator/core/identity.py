"""Environment IDs, and the keys that name machines and content."""

import ctypes
import hashlib
import json
import os
import re
import sys
from functools import cache
from pathlib import Path

from orchestrator.core import settings, state
from orchestrator.core.errors import OrchError

MAX_LENGTH = 48
_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv")
_adopted: set[str] = set()


def checked(name: str, what: str = "environment ID") -> str:
    """`name`, if it is a DNS label that is short enough."""
    if len(name) > MAX_LENGTH or not re.fullmatch(r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?", name):
        raise OrchError(
            "invalid-id",
            f"{name[:80]!r} is not a valid {what}: use 1 to {MAX_LENGTH} lower-case letters, digits and inner hyphens.",
            f"Try `{slug(name)}`.",
        )
    return name


def slug(text: str, length: int = MAX_LENGTH) -> str:
    """The valid ID nearest to `text`."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:length].rstrip("-") or "task"


def derive(repository_name: str, path: Path, branch: str | None) -> str:
    """The ID of a worktree whose user named none."""
    task = (branch or "detached").rpartition("/")[2]
    return f"{slug(repository_name, 18)}-{digest(str(path))[:6]}-{slug(task, 22)}"


def digest(*parts: object) -> str:
    """The hash of any JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@cache
def host_key() -> str:
    """Names this user on this machine, within which alone a path in a label means anything.

    It has the host name in it only in a container, since all those of one image may have the same machine ID.
    """
    is_contained = any(Path(mark).exists() for mark in _CONTAINER_MARKS)
    return digest(_hardware(), os.getuid())[:12] if _hardware() and not is_contained else _by_name()


def host_keys() -> set[str]:
    """All that this machine has put in labels, under any host name and by any release."""
    return {host_key(), _by_name(), *_adopted, *state.read_json(_known()).get("keys", ())}


def adopt_host_key(key: str) -> None:
    """For the key of an environment that is known on other grounds to have been made here."""
    _adopted.add(key)


def remember_host_keys() -> None:
    """Comes before the key goes into a label."""
    keys = sorted(host_keys())
    if state.read_json(_known()).get("keys") != keys:
        state.root("hosts")
        state.write_json(_known(), {"keys": keys})


def _known() -> Path:
    """Several machines may share one home folder."""
    return settings.home() / "hosts" / f"{digest(_hardware(), os.getuid())[:12]}.json"


def _by_name() -> str:
    """Release 0.1.0 used this one everywhere."""
    return digest(_machine_id(), os.uname().nodename, os.getuid())[:12]


def _machine_id() -> str:
    path = Path("/etc/machine-id")
    return path.read_text() if path.exists() else ""


@cache
def _hardware() -> str:
    if sys.platform != "darwin":
        return _machine_id().strip()
    uuid = ctypes.create_string_buffer(16)
    patience = (ctypes.c_long * 2)(5, 0)
    return "" if ctypes.CDLL(None).gethostuuid(uuid, patience) else uuid.raw.hex()
