"""Volumes of installed dependencies. They are caches: each is filled from one image, and dropped when it is altered.

A seal in the volume holds a hash of its listing, made when it was filled and again once its services had started. So
what a service's own command installs is part of it, and what someone installs afterwards is not.
"""

from collections.abc import Iterator

from orchestrator.core import paths
from orchestrator.core.identity import digest
from orchestrator.core.roles import DEPENDENCY_PREFIX
from orchestrator.lifecycle.run import Run
from orchestrator.lifecycle.volumes import volume_files
from orchestrator.lifecycle.volumes.volume_files import ROOT, Archive, Use, VolumeFiles
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.provisioner import Provisioner
from orchestrator.runtime.specs import Mount

_SEAL = ".orch-seal"
_WRITTEN_IN_USE = ("__pycache__", ".cache", ".vite", ".vite-temp", ".vitest", ".tmp", ".astro", ".mf", "*.log", _SEAL)
_SKIPPED = " -o ".join(f"-name '{name}'" for name in _WRITTEN_IN_USE)
# A file that was written after the seal is listed twice.
_LISTING = f"""
for tool in find md5sum stat; do command -v $tool >/dev/null || exit; done
listing() {{ find . \\( {_SKIPPED} \\) -prune -o -print ! -type d -newer {_SEAL} -print | md5sum; }}
"""
# Installers refuse, or skip, a folder that is not empty. So an empty one is sealed by its time alone.
_MAKE_SEAL = f"""{_LISTING}
if [ -z "$(ls -A)" ]; then touch -d @0 .; else : >{_SEAL} && sum=$(listing) && echo "$sum" >{_SEAL}; fi
"""
_CHECK_SEAL = f"""{_LISTING}
if [ -s {_SEAL} ]; then [ "$(listing)" = "$(cat {_SEAL})" ]; else [ "$(stat -c %Y .)$(ls -A)" = 0 ]; fi && echo intact
:
"""


def role(place: str, image: str) -> str:
    return DEPENDENCY_PREFIX + digest(place, image)[:12]


def seal(files: VolumeFiles, volume: Resource, users: list[Use]) -> None:
    files.ask(volume, users, _MAKE_SEAL)


def is_intact(files: VolumeFiles, volume: Resource, users: list[Use]) -> bool:
    return files.ask(volume, users, _CHECK_SEAL).strip() == "intact"


def altered(files: VolumeFiles) -> Iterator[str]:
    """The folders that have been changed since their services started."""
    found = files.uses(DEPENDENCY_PREFIX)
    for volume in files.provisioner.inventory.of("volume", DEPENDENCY_PREFIX):
        users = found[volume.name]
        if users and not is_intact(files, volume, users):
            yield f"{users[0].folder} in {users[0].container.role}"


def save_changes(run: Run, provisioner: Provisioner, volume: Resource, users: list[Use]) -> None:
    """Saves the files that the volume's image does not have. If that is not known, it saves them all."""
    folder = users[0].folder if users else volume.role
    image = users[0].image if users else None
    archive = Archive(run.folder, volume.mount_point or folder)
    with provisioner.reader([Mount(volume.name, ROOT)], image) as reader:
        in_image = volume_files.walk(run.runtime, reader, folder) if image else ()
        installed = {file.name: file.blob for file in in_image if not file.entry.isdir()}
        for file in volume_files.walk(run.runtime, reader, ROOT):
            if not (file.entry.isdir() or file.name == _SEAL or file.blob == installed.get(file.name)):
                archive.keep(file)
    if archive.names:
        run.note(
            f"{folder} goes back to what the image has. What was added or changed there was saved to {archive.path}: "
            f"{paths.summary(archive.names)}."
        )
