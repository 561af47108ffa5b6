"""Reads a file or a folder out of an image's layers."""

import copy
import io
import posixpath
import tarfile
from collections.abc import Iterable
from typing import IO

from orchestrator.core import paths

_DELETED = ".wh."
_EMPTIED = ".wh..wh..opq"


def of(layers: Iterable[IO[bytes]], path: str) -> bytes:
    """A tar in which `path` is called `.`, or nothing if the image lacks it. The lowest layer is first."""
    found: dict[str, tuple[tarfile.TarInfo, bytes]] = {}
    for layer in layers:
        added: dict[str, tuple[tarfile.TarInfo, bytes]] = {}
        with tarfile.open(fileobj=layer, mode="r|*") as tar:
            for entry in tar:
                name = posixpath.normpath(f"/{entry.name}")
                folder, last = posixpath.split(name)
                if last == _EMPTIED:
                    found = {each: found[each] for each in found if not each.startswith(f"{folder}/")}
                elif last.startswith(_DELETED):
                    gone = posixpath.join(folder, last.removeprefix(_DELETED))
                    found = {each: found[each] for each in found if paths.beneath(each, gone) is None}
                elif paths.beneath(name, path) is None:
                    continue
                elif not entry.islnk():
                    content = tar.extractfile(entry) if entry.isfile() else None
                    added[name] = (entry, content.read() if content else b"")
                elif original := added.get(posixpath.normpath(f"/{entry.linkname}")):
                    added[name] = original
        found |= added
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, (original_entry, data) in sorted(found.items()):
            entry = copy.copy(original_entry)
            entry.name = f".{name.removeprefix(path)}"
            entry.pax_headers = {}
            tar.addfile(entry, io.BytesIO(data))
    return packed.getvalue() if found else b""
