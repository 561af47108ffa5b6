"""Environment IDs, and the keys that name machines and content."""

import hashlib
import json
import os
import re
from functools import cache
from pathlib import Path

from orchestrator.core.errors import OrchError

MAX_LENGTH = 48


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
    """Names this user on this machine, within which alone a path in a label means anything."""
    machine_id = Path("/etc/machine-id")
    return digest(machine_id.read_text() if machine_id.exists() else "", os.uname().nodename, os.getuid())[:12]
