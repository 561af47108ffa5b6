"""Code that was edited or added inside a copy of the worktree. A new environment would not have it.

The time of the copy's manifest says when its services had last started, so what they write as they start is theirs.
"""

import io
from collections.abc import Mapping

from orchestrator.core import paths
from orchestrator.core.roles import WORKSPACE
from orchestrator.git.files import blob_hash
from orchestrator.git.run import attempt
from orchestrator.lifecycle.volumes.volume_files import ROOT, VolumeFiles
from orchestrator.plan.plan import Plan
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.provisioner import Provisioner
from orchestrator.runtime.specs import Mount

MANIFEST = ".orch-copy.json"
"""In the copy: what was put there, so that changes can be told from it even without the state folder."""
_SKIPPED = "-name node_modules -o -name .venv"
_LIST_NEWER = f"[ ! -e {MANIFEST} ] || find . \\( {_SKIPPED} \\) -prune -o -type f -newer {MANIFEST} -print"


def find(plan: Plan, files: VolumeFiles) -> list[str]:
    owned = files.provisioner.inventory
    volume = owned.get("volume", WORKSPACE)
    if not volume or plan.mode != "copy":
        return []
    listed = files.ask(volume, files.uses(WORKSPACE)[volume.name], _LIST_NEWER)
    is_covered = paths.matcher(filter(None, (each.mount_point for each in owned.of("volume"))))
    names = [line.removeprefix("./") for line in listed.splitlines()]
    names = [name for name in names if paths.is_code(name) and not (is_covered(name) or paths.is_cache(name))]
    if not names:
        return []
    wanted = plan.copied.manifest
    ignored = attempt(plan.worktree.path, "check-ignore", "-z", "--stdin", stdin="\0".join(names)).stdout
    made = set(names) - wanted.keys() - set(ignored.split("\0"))
    return sorted(
        [*made, *_differing(files.provisioner, volume, {name: wanted[name] for name in names if name in wanted})]
    )


def users(provisioner: Provisioner) -> list[Resource]:
    return [each for each in provisioner.inventory.services.values() if each.facts and each.facts.mode == "copy"]


def starts(provisioner: Provisioner) -> list[int]:
    """When each service that has the copy last started."""
    return [state.started for each in users(provisioner) if (state := provisioner.state(each.role))]


def note_start(files: VolumeFiles) -> None:
    if volume := files.provisioner.get("volume", WORKSPACE):
        files.ask(volume, files.uses(WORKSPACE)[volume.name], f"touch -c {MANIFEST}")


def _differing(provisioner: Provisioner, volume: Resource, wanted: Mapping[str, str]) -> list[str]:
    """A time alone proves nothing: the worktree's files bring theirs along, from another clock."""
    if not wanted:
        return []
    with provisioner.reader([Mount(volume.name, ROOT)]) as reader:
        contents = {name: provisioner.runtime.read_file(reader, f"{ROOT}/{name}") or b"" for name in wanted}
    return [name for name in wanted if not wanted[name].endswith(blob_hash(io.BytesIO(contents[name])))]
