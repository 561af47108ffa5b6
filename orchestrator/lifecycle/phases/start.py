"""The fourth phase: each service is there, up to date and answering. What already is, is left alone."""

from collections.abc import Callable
from concurrent.futures import Future

from orchestrator.core import concurrency
from orchestrator.core.roles import DATABASE
from orchestrator.lifecycle.data import schema
from orchestrator.lifecycle.images.images import Images
from orchestrator.lifecycle.run import Run
from orchestrator.lifecycle.services.services import PHASE, Services
from orchestrator.lifecycle.volumes.mounts import Volumes


def start(
    run: Run, services: Services, volumes: Volumes, images: Images, meanwhile: Callable[[], None]
) -> Future[None]:
    """Returns the removal of the steps' containers, which may still be under way."""

    def warm_catalog() -> None:
        services.ready(DATABASE)
        schema.warm(run.access)

    with run.phase(PHASE):
        services.make_way()
        leftovers = services.provisioner.leftovers()
        tidying = run.background.spawn(lambda: services.provisioner.tidy(leftovers))
        starting = services.start_all()
        if run.access.service(DATABASE).state == "created":
            run.background.spawn(warm_catalog)
        meanwhile()
        concurrency.wait_for(starting)
        with run.folder.updating() as record:
            record.has_data = True
        volumes.settle()
        images.trim()
        return tidying
