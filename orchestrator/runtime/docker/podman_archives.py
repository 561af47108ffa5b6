"""Tars that span a stopped container's mounts. Podman 5.8 looks into a mount only if the path asked for is in it."""

import posixpath
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import IO

from orchestrator.core import paths
from orchestrator.runtime.states import ContainerState


def hidden_mounts(container: ContainerState, path: str) -> list[str]:
    """Those beneath `path`, the deepest first."""
    beneath = [mount.target for mount in container.mounts if paths.beneath(mount.target, path)]
    return [] if container.status == "running" else sorted(beneath, key=len, reverse=True)


def scatter(put: Callable[[str, IO[bytes]], None], folder: str, mounts: Sequence[str], tar: IO[bytes]) -> None:
    """Unpacks each member through the mount that it is in."""
    with ExitStack() as stack:
        parts: dict[str, tuple[IO[bytes], tarfile.TarFile]] = {}
        for member, content in _members(tar):
            path = posixpath.normpath(posixpath.join(folder, member.name))
            place = next((mount for mount in mounts if paths.beneath(path, mount) is not None), folder)
            if place not in parts:
                file: IO[bytes] = stack.enter_context(tempfile.TemporaryFile())
                parts[place] = (file, stack.enter_context(tarfile.open(fileobj=file, mode="w")))
            parts[place][1].addfile(_moved(member, folder, place), content)
        for place, (file, part) in parts.items():
            part.close()
            file.seek(0)
            put(place, file)


def _members(stream: IO[bytes]) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    with tarfile.open(fileobj=stream, mode="r|") as tar:
        for member in tar:
            yield member, tar.extractfile(member) if member.isfile() else None


def _moved(member: tarfile.TarInfo, old: str, new: str) -> tarfile.TarInfo:
    """Its name, which was counted from the folder `old`, is counted from `new`."""
    member.name = posixpath.relpath(posixpath.join(old, member.name), new)
    if member.islnk():
        member.linkname = posixpath.relpath(posixpath.join(old, member.linkname), new)
    member.pax_headers = {name: value for name, value in member.pax_headers.items() if name not in ("path", "linkpath")}
    return member
