"""What a dev container says of the project. Its own container only idles for an editor, so it is not run."""

import re

from orchestrator.scaffold.folder import Folder

_FILES = r"\.devcontainer(\.json|/.*)"


def text(folder: Folder) -> str:
    root = folder.to(".")
    return "\n".join(map(root.read, root.matching(_FILES)))


def runtime_version(folder: Folder, runtime: str, number: str) -> str | None:
    """Microsoft's tags may start with the image's own version, as `python:1-3.12` does."""
    found = re.search(rf"{runtime}:(?:\d+-)?({number})\b", text(folder))
    return found[1] if found else None


def database_image(folder: Folder) -> str | None:
    found = re.search(r"""image:\s*["']?((?:postgres|postgis/postgis|pgvector/pgvector):[\w.-]+)""", text(folder))
    return found[1] if found else None


def variables(folder: Folder) -> set[str]:
    return set(re.findall(r"""(?m)^[\s"-]*([A-Z][A-Z0-9_]+)"?\s*[:=]""", text(folder)))
