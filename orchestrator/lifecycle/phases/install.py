"""The second phase: builds images, checks the runtime, and installs the dependencies."""

from orchestrator.core import concurrency
from orchestrator.lifecycle.images.images import Images
from orchestrator.lifecycle.images.installer import PHASE
from orchestrator.lifecycle.run import Run
from orchestrator.lifecycle.volumes.mounts import Volumes


def install(run: Run, images: Images, volumes: Volumes) -> None:
    """A service that is already there and up to date needs no image, so none is built for it."""
    with run.phase(PHASE):
        images.reserve()
        is_new = not images.provisioner.inventory.services
        if is_new and images.plan.mode == "copy" and images.plan.app.binds:
            volumes.workspace.copy.start()
        building = [images.of.start(role) for role in images.plan.services if not images.is_up_to_date(role)]
        images.check_requirements()
        concurrency.wait_for(building)
        volumes.undo_changes()
