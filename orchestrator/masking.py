"""Keeps secrets out of all that orch prints or saves."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote

MASK = "********"
SHORTEST = 4
"""A shorter value is no secret, and masking it would garble everything else."""


def looks_secret(name: str, value: str) -> bool:
    """Whether a variable from an env file should be masked."""
    named = re.search("SECRET|TOKEN|PASSWORD|PASSWD|CREDENTIAL|PRIVATE|(^|_)KEY$", name.upper())
    return bool(named) and len(value) >= 12


class Masker:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.forms: list[str] = []
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        """Masks each value as it is, line by line, and as it would stand in a URL or in JSON."""
        forms = {
            form
            for secret in secrets
            for form in (secret, quote(secret, safe=""), json.dumps(secret)[1:-1], *secret.splitlines())
            if len(form) >= SHORTEST
        }
        self.forms = sorted(forms.union(self.forms), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for form in self.forms:
            text = text.replace(form, MASK)
        return text


class StreamMasker:
    """Masks bytes that arrive in pieces, by holding back an ending that could be the start of a secret."""

    def __init__(self, masker: Masker) -> None:
        self._forms = [form.encode() for form in masker.forms]
        self._held = b""

    def feed(self, piece: bytes, *, shortest_held: int = 1) -> bytes:
        """What can be shown now. A terminal passes a larger `shortest_held`, so that typing is echoed at once."""
        data = self._held + piece
        for form in self._forms:
            data = data.replace(form, MASK.encode())
        starts = (form[:size] for form in self._forms for size in range(shortest_held, min(len(form), len(data) + 1)))
        self._held = max(filter(data.endswith, starts), key=len, default=b"")
        return data[: len(data) - len(self._held)]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held
