"""Whether a cluster can be copied by its environment's own layers alone, leaving those of the snapshot shared.

A layer records a deleted file as a device, which a copy keeps. That a folder was deleted and made again is recorded
in an attribute, which a copy loses. So the layers are first listed, to see that they need no such attribute.
"""

import io
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile

from orchestrator.core import cache
from orchestrator.core.identity import digest
from orchestrator.core.roles import DATABASE
from orchestrator.lifecycle.data import datasets, server
from orchestrator.lifecycle.data.layers import FOLDER, HELD
from orchestrator.runtime.errors import Refusal
from orchestrator.runtime.labels import Dataset
from orchestrator.runtime.provisioner import Provisioner, step_role
from orchestrator.runtime.specs import IDLE, ContainerSpec, Mount
from orchestrator.runtime.states import Image

_MOST = 8
"""More are merged into one, so that the fork's stack has room to grow."""
# Two paragraphs for each folder: its size and files, then a dash and its devices.
_SURVEY = """
for folder; do
    cd "$folder" || exit
    du -sk . | cut -f 1
    find . ! -type c; echo; echo -; find . -type c; echo
done 2>/dev/null
"""


def to_copy(provisioner: Provisioner, dataset: Dataset, image: Image) -> list[str]:
    """The top layers, which are the environment's own. Empty if the merged cluster has to be copied, or is smaller."""
    ours = {volume.name for volume in provisioner.inventory.of("volume")}
    own = list(takewhile(ours.__contains__, dataset.layers))
    if own == dataset.layers or len(own) > _MOST or not _keeps_deletions(provisioner):
        return []
    folders = [FOLDER, *(f"{HELD}/{index}" for index in range(len(dataset.layers)))]
    with _looking(provisioner, dataset, image) as container:
        argv = ["sh", "-c", _SURVEY, "sh", *folders]
        output, text = provisioner.runtime.capture_whole(container, argv, user="0")
    if output.exit_code:
        return []
    sections = [section.splitlines() for section in text.split("\n\n")]
    sizes = [int(section[0]) for section in sections[:-1:2]]
    merged, *files = (set(section[1:]) for section in sections[:-1:2])
    _, *deletions = (set(section[1:]) for section in sections[1::2])
    is_smaller = sum(sizes[1 : len(own) + 1]) <= sizes[0]
    frozen = shown_by_copies(files, deletions) - files[0]  # The top layer's files come and go as they are listed.
    return own if is_smaller and frozen <= merged else []


def shown_by_copies(files: Sequence[set[str]], deletions: Sequence[set[str]]) -> set[str]:
    """The paths in a stack whose layers have these files and devices, and no attributes. The top one is first."""
    shown: set[str] = set()
    for added, deleted in reversed(list(zip(files, deletions, strict=True))):
        beneath = tuple(f"{path}/" for path in deleted)
        shown = {path for path in shown - deleted if not path.startswith(beneath)} | added
    return shown


@contextmanager
def _looking(provisioner: Provisioner, dataset: Dataset, image: Image) -> Iterator[str]:
    """A running container with the server's mounts."""
    database = provisioner.get("container", DATABASE)
    if database and database.running and server.serves(database, dataset):
        yield database.id
        return
    mounts = datasets.mounts(provisioner, dataset, image.volumes)
    container = provisioner.container(step_role("survey"), ContainerSpec(image.id, IDLE, mounts=mounts))
    try:
        provisioner.start([container])
        yield container.id
    finally:
        provisioner.remove([container], routine=True)


def _keeps_deletions(provisioner: Provisioner) -> bool:
    """An engine in a user namespace unpacks no device, and does not say so."""
    key = digest("whiteouts", provisioner.runtime.info.identity)
    verdict = cache.verdict(key)
    if verdict is None:
        verdict = "kept" if _try_deletion(provisioner) else "lost"
        cache.keep_verdict(key, verdict)
    return verdict == "kept"


def _try_deletion(provisioner: Provisioner) -> bool:
    entry = tarfile.TarInfo("deleted")
    entry.type = tarfile.CHRTYPE
    volume = provisioner.volume(step_role("probe"))
    try:
        with suppress(Refusal), provisioner.reader([Mount(volume.name, FOLDER)]) as reader:
            provisioner.runtime.put(reader, FOLDER, io.BytesIO(entry.tobuf() + bytes(2 * tarfile.BLOCKSIZE)))
            return bool(provisioner.runtime.stat(reader, f"{FOLDER}/{entry.name}"))
        return False
    finally:
        provisioner.remove([volume], routine=True)
