"""The fourth phase: each service is there, up to date and answering. What already is, is left alone."""

from orchestrator.core import concurrency
from orchestrator.lifecycle.images.images import Images
from orchestrator.lifecycle.run import Run
from orchestrator.lifecycle.services.services import PHASE, Services
from orchestrator.lifecycle.volumes.mounts import Volumes


def start(run: Run, services: Services, volumes: Volumes, images: Images) -> None:
    with run.phase(PHASE):
        services.make_way()
        leftovers = services.provisioner.leftovers()
        tidying = run.background.spawn(lambda: services.provisioner.tidy(leftovers))
        concurrency.wait_for([*services.start_all(), tidying])
        with run.folder.updating() as record:
            record.has_data = True
        volumes.settle()
        images.trim()
