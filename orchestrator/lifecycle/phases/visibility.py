"""Whether a worktree can be mounted."""

from collections.abc import Iterable

from orchestrator.core.errors import OrchError
from orchestrator.core.records import Json
from orchestrator.git.worktree import Worktree
from orchestrator.runtime.provisioner import Provisioner, bind_mount


def is_visible(provisioner: Provisioner, worktree: Worktree, images: Iterable[Json] = ()) -> bool:
    """Whether the engine sees these very folders, and not nothing, or others at the same paths.

    Any of `images` that declares no volume saves making an empty one to look through.
    """
    image = next((each for each in images if not each["Config"].get("Volumes")), None)
    token = worktree.git_dir / "orch" / f"probe-{provisioner.owner.instance}"
    mounts = [bind_mount(token.parent, "/git", read_only=True), bind_mount(worktree.path, "/files", read_only=True)]
    token.touch()
    try:
        with provisioner.reader(mounts, image) as reader:
            return all(provisioner.engine.has_path(reader, path) for path in (f"/git/{token.name}", "/files/.git"))
    except OrchError as error:
        if error.code == "engine-failed" and "mount" in error.message.lower():
            return False
        raise
    finally:
        token.unlink()
