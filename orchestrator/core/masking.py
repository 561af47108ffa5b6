"""Keeps secrets out of all that orch prints or saves. Mask before cutting: half a secret is not recognised."""

import html
import json
import re
import threading
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from urllib.parse import quote, quote_plus, unquote

from orchestrator.core import dotenv, secrets

MASK = "********"


class Masker:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self.forms: list[str] = []
        """The longest first."""
        self._lock = threading.Lock()
        self.add(values)

    def learn(self, variables: Mapping[str, str], declared: Collection[str] = ()) -> None:
        """Masks the secrets among some variables. Those `declared` secret are, whatever they are called."""
        self.add(secrets.among(variables, declared))

    def learn_files(self, root: Path, named: Iterable[str] = ()) -> None:
        """Masks the secrets of a worktree's dotenv files, at its root and one folder down, and of those `named`."""
        folders = [".", *(path.parent.name for name in (".env", ".env.local") for path in root.glob(f"*/{name}"))]
        found = {*dotenv.find(root, folders), *(path.name for path in root.glob("*.env"))}
        for name in {*named, *(name for name in found if not dotenv.is_example(name))}:
            if (root / name).is_file():
                entries = dotenv.entries(root / name)
                self.learn(dict(entries))
                self.learn(dict(reversed(entries)))  # Where a name comes twice, some loaders take the first.

    def add(self, values: Iterable[str]) -> None:
        forms = {form for value in values for form in _forms(value) if not secrets.is_plain(form)}
        with self._lock:
            self.forms = sorted(forms.union(self.forms), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        """It also masks the password of any URL, known or not."""
        for form in self.forms:
            text = text.replace(form, MASK)
        return secrets.URL_PASSWORD.sub(_without_password, text)


class StreamMasker:
    """Masks known values in bytes that arrive in pieces, by holding back an ending that could be the start of one."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._held = b""

    def feed(self, piece: bytes, *, shortest_held: int = 1) -> bytes:
        """What can be shown now. A terminal passes a larger `shortest_held`, so that typing is echoed at once."""
        data = self._held + piece
        forms = [form.encode(errors="surrogateescape") for form in self._masker.forms]
        for form in forms:
            data = data.replace(form, MASK.encode())
        starts = (form[:size] for form in forms for size in range(shortest_held, min(len(form), len(data) + 1)))
        self._held = max(filter(data.endswith, starts), key=len, default=b"")
        return data[: len(data) - len(self._held)]

    def flush(self) -> bytes:
        held = self._held
        self._held = b""
        return held


def _forms(value: str) -> list[str]:
    """As it is, line by line, and as it would stand in a URL, JSON, HTML or a traceback."""
    raw = value.encode(errors="surrogateescape")
    in_url = [quote(raw, safe=""), quote(raw), quote_plus(raw), unquote(value)]
    in_json = [json.dumps(value, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)]
    return [value, *in_url, *in_json, html.escape(value), repr(value)[1:-1], *map(str.strip, value.splitlines())]


def _without_password(found: re.Match[str]) -> str:
    """Source code and documentation have a template there, such as `{password}` or `%s`."""
    is_template = re.search(r"^[$%][A-Za-z_(]+\)?s?$|[{<]\S*[}>]", found[2])
    return found[0] if is_template or secrets.is_plain(found[2]) else found[1] + MASK
