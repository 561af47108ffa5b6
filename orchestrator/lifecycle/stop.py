"""`stop`. The caller holds the lock."""

from orchestrator import state
from orchestrator.lifecycle import pausing
from orchestrator.lifecycle.data import upgrade
from orchestrator.objects import Objects
from orchestrator.site import Site


def stop(site: Site) -> list[str]:
    """Frees the environment's memory and keeps its data. Returns the roles that were running."""
    holding = site.existing()
    site.folder.check()
    objects = Objects(site, holding.owner, holding)
    objects.tidy(objects.leftovers())
    stopped = pausing.halt(objects)
    for note in upgrade.to_volumes(objects):  # A stopped container is one that a prune would take.
        site.emit("note", note)
    if receipt := state.read_json(site.folder.receipt):
        state.write_json(site.folder.receipt, receipt | {"status": "stopped", "userPathReady": False})
    site.folder.trace("cleanup", "stop", "stopped")
    return stopped
