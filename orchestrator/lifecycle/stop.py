"""`stop`. The caller holds the lock."""

from orchestrator.core import state
from orchestrator.core.roles import STORAGE
from orchestrator.lifecycle.data import upgrade
from orchestrator.lifecycle.services import pausing
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.provisioner import Provisioner


def stop(handle: Handle) -> list[str]:
    """Frees the environment's memory and keeps its data. Returns the roles that were running."""
    provisioner = Provisioner.of(handle)
    handle.folder.check()
    provisioner.tidy()
    stopped = pausing.halt(provisioner)
    if isinstance(handle.runtime, Cluster) and (storage := provisioner.get("volume", STORAGE)):
        handle.runtime.rest(storage.id)
    for note in upgrade.to_volumes(provisioner):  # A stopped container is one that a prune would take.
        handle.emit("note", note)
    if receipt := state.read_json(handle.folder.receipt):
        state.write_json(handle.folder.receipt, receipt | {"status": "stopped", "userPathReady": False})
    handle.folder.trace("cleanup", "stop", "stopped")
    return stopped
