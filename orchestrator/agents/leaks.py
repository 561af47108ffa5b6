"""Finds known secrets in the commits of a task."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from orchestrator.core.masking import Masker
from orchestrator.git.run import attempt, git

_DISTINCT = 8
"""A shorter secret counts only as a whole word, since hashes and images hold any few characters by chance."""


def find(root: Path, base: str, commit: str, mask: Masker) -> list[str]:
    """The files and messages, in any commit since `base`, that hold a secret which `base` does not have."""
    forms = [form for form in mask.forms if "\n" not in form]  # Each line of a longer one is a form too.
    places: dict[str, list[str]] = {}
    for name, content in _new_objects(root, base, commit):
        for form in forms:
            if form in content and (len(form) >= _DISTINCT or re.search(rf"(?<!\w){re.escape(form)}(?!\w)", content)):
                places.setdefault(form, []).append(name)
    new = [form for form in places if attempt(root, "grep", "-qF", "-f", "-", base, "--", stdin=form).returncode]
    return sorted({name for form in new for name in places[form]})


def _new_objects(root: Path, base: str, commit: str) -> Iterator[tuple[str, str]]:
    listed = git(root, "rev-list", "--objects", f"{base}..{commit}", "--")
    stream = os.fsencode(git(root, "cat-file", "--batch=%(objectsize) %(objectname) %(rest)", stdin=listed))
    start = 0
    while start < len(stream):
        end = stream.index(b"\n", start)
        size, name, path = os.fsdecode(stream[start:end]).split(" ", 2)
        start = end + int(size) + 2
        yield path or f"the commit or tree {name[:12]}", os.fsdecode(stream[end + 1 : start - 1])
