"""The samples that projects ship in place of their dotenv files."""

import posixpath
import re
from contextlib import suppress

from orchestrator.core import dotenv
from orchestrator.core.errors import OrchError
from orchestrator.scaffold.folder import Folder

_MARK = r"(?:example|sample|template|dist|tmpl|tpl)"
_STAGE = r"(?:[._-](?:dev|development|local))?"
_SAMPLE = rf"\.?env{_STAGE}[._-]{_MARK}{_STAGE}|\.?{_MARK}\.env"


def samples(folder: Folder) -> list[str]:
    """Those for development in this very folder, the plainest first."""
    return sorted(folder.matching(_SAMPLE), key=len)


def sample_for(root: Folder, path: str) -> str | None:
    """The sample of the dotenv file at `path`."""
    folder = root.to(posixpath.dirname(path))
    own = folder.matching(rf"{re.escape(posixpath.basename(path))}[._-]{_MARK}")
    return next(map(folder.from_root, own + samples(folder)), None)


def read(folder: Folder, name: str) -> dict[str, str]:
    with suppress(OrchError):  # One that cannot be parsed tells nothing.
        if folder.read(name):
            return dotenv.read(folder.root / folder.from_root(name))
    return {}
