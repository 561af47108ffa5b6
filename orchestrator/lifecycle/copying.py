"""`cp`: files between the host and a service."""

import posixpath
import shutil
import tarfile
import tempfile
from pathlib import Path

from orchestrator.core.errors import OrchError
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.inventory import Resource


def into(handle: Handle, resource: Resource, source: Path, destination: str) -> str:
    """Unpacks inside the container, so that the files belong to the service's user. Returns where they went."""
    if not source.exists():
        raise OrchError("not-found", f"There is no {source}.", "Check the path.")
    path = _absolute(handle, resource, destination)
    if destination.endswith("/") or not handle.runtime.capture(resource.id, ["test", "-d", path]).exit_code:
        path = posixpath.join(path, source.resolve().name)
    folder, name = posixpath.split(path)
    with tempfile.TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w") as tar:
            tar.add(source.resolve(), name)
        file.seek(0)
        argv = ["sh", "-c", 'mkdir -p "$0" && tar -xof - -C "$0"', folder]
        output = handle.runtime.capture(resource.id, argv, stdin=file.fileno())
    if output.exit_code:
        raise OrchError(
            "usage", f"{resource.role} could not write {path}.", "Choose another place.", output=output.text
        )
    return path


def out_of(handle: Handle, resource: Resource, source: str, destination: Path) -> Path:
    """Nothing lands outside `destination`, whatever links the container's files or the destination hold."""
    path = _absolute(handle, resource, source)
    target = destination / posixpath.basename(path) if destination.is_dir() else destination
    if not target.parent.is_dir():
        raise OrchError("not-found", f"There is no folder {target.parent}.", "Make it first.")
    with handle.runtime.get(resource.id, path) as stream:
        if stream is None:
            raise OrchError("not-found", f"{resource.role} has no {path}.", "Check the path.")
        with tempfile.TemporaryFile() as file:  # The destination may be the very file that is being read.
            shutil.copyfileobj(stream, file)
            file.seek(0)
            with tarfile.open(fileobj=file) as tar:
                for entry in tar:
                    _write(tar, entry, target.parent.resolve() / target.name)
    return target


def _write(tar: tarfile.TarFile, entry: tarfile.TarInfo, root: Path) -> None:
    path = root / entry.name.partition("/")[2]
    if path != root and not path.parent.resolve().is_relative_to(root):
        raise OrchError("unsafe-target", f"{path} leads outside {root}.", "Copy into a new folder.")
    if path.is_symlink() or (path.is_file() and entry.issym()):
        path.unlink()
    if entry.isdir():
        path.mkdir(exist_ok=True)
    elif entry.issym():
        path.symlink_to(entry.linkname)
    elif (entry.isfile() or entry.islnk()) and (content := tar.extractfile(entry)):
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)
        path.chmod(entry.mode & 0o755 | 0o600)


def _absolute(handle: Handle, resource: Resource, path: str) -> str:
    workdir = handle.runtime.existing(resource.id).spec.workdir or "/"
    return posixpath.normpath(posixpath.join(workdir, path))
