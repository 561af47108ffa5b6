"""The worktree's part of a checkpoint: a commit, and a volume for the untracked files that are too large for git."""

import shutil
import tarfile
from collections.abc import Collection
from dataclasses import replace

from orchestrator.core import paths
from orchestrator.core.errors import OrchError
from orchestrator.core.identity import digest
from orchestrator.git import checkpoints
from orchestrator.git.files import describe
from orchestrator.git.includes import blocking_parent
from orchestrator.git.packing import Packer, streamed
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.data import datasets
from orchestrator.runtime.labels import Checkpoint
from orchestrator.runtime.provisioner import Provisioner
from orchestrator.runtime.specs import Mount

_ROOT = "/files"


def save(provisioner: Provisioner, worktree: Worktree, checkpoint: Checkpoint) -> Checkpoint:
    """Records the checkpoint, with the present files. Those that have the same large files share a volume."""
    commit = checkpoints.save(worktree, provisioner.handle.id, checkpoint.name)
    large = checkpoints.large_files(worktree, commit)
    role = f"files.{digest(large)[:12]}" if large else None
    checkpoint = datasets.put(provisioner, replace(checkpoint, commit=commit, large_files=role))
    if not role or provisioner.get("volume", role):
        return checkpoint

    def pack(packer: Packer) -> None:
        for name in large:
            packer.file(worktree.path / name, _ROOT, name)

    with provisioner.reader([Mount(provisioner.volume(role).name, _ROOT)]) as writer, streamed(pack, (0, 0)) as tar:
        provisioner.runtime.put(writer, "/", tar)
    if moved := [name for name, entry in large.items() if describe(worktree.path, name) != entry]:
        raise OrchError("not-ready", f"{paths.summary(moved)} changed while it was saved.", "Run the command again.")
    return checkpoint


def restore(provisioner: Provisioner, worktree: Worktree, checkpoint: Checkpoint, leave: Collection[str] = ()) -> None:
    assert checkpoint.commit
    checkpoints.restore(worktree, checkpoint.commit, leave)
    large = checkpoints.large_files(worktree, checkpoint.commit)
    wanted = {
        name: entry for name, entry in large.items() if name not in leave and describe(worktree.path, name) != entry
    }
    volume = provisioner.get("volume", checkpoint.large_files or "")
    if wanted and volume:
        with (
            provisioner.reader([Mount(volume.name, _ROOT, read_only=True)]) as reader,
            provisioner.runtime.get(reader, _ROOT) as stream,
            tarfile.open(fileobj=stream, mode="r|") as tar,
        ):
            for member in tar:
                name = member.name.partition("/")[2]
                if name in wanted and _unpack(tar, member, worktree, name, wanted[name]):
                    del wanted[name]
    if wanted:
        message = f"These large files of {checkpoint.name} are no longer kept: {paths.summary(list(wanted))}."
        provisioner.handle.emit("note", message)


def _unpack(tar: tarfile.TarFile, member: tarfile.TarInfo, worktree: Worktree, name: str, entry: str) -> bool:
    """The file appears whole and as it was saved, or not at all."""
    content = tar.extractfile(member) if member.isfile() else None
    if content is None or blocking_parent(worktree.path, name):
        return False
    path = worktree.path / name
    draft = path.with_name(f".{path.name}.orch-partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.unlink(missing_ok=True)
        with draft.open("xb") as file:
            shutil.copyfileobj(content, file)
        draft.chmod(member.mode)
        if describe(draft.parent, draft.name) != entry:
            return False
        draft.replace(path)
        return True
    finally:
        draft.unlink(missing_ok=True)
