"""The fourth phase: each service is there, up to date and answering. What already is, is left alone."""

from collections.abc import Callable

from orchestrator.core import concurrency
from orchestrator.lifecycle.images.images import Images
from orchestrator.lifecycle.run import Run
from orchestrator.lifecycle.services.services import PHASE, Services
from orchestrator.lifecycle.volumes.mounts import Volumes

_CREATE_SECONDS = 0.04
"""About how long the requests take that come before the engine's long one, to start a container."""


def start(run: Run, services: Services, volumes: Volumes, images: Images, meanwhile: Callable[[], None]) -> None:
    with run.phase(PHASE):
        services.make_way()
        leftovers = services.provisioner.leftovers()
        tidying = run.background.spawn(lambda: services.provisioner.tidy(leftovers))
        starting = services.start_all()
        run.background.pause(_CREATE_SECONDS)
        meanwhile()
        concurrency.wait_for([*starting, tidying])
        with run.folder.updating() as record:
            record.has_data = True
        volumes.settle()
        images.trim()
