"""The engines that this user has used, and the environments that this `ORCH_HOME` has on each."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial

from orchestrator.core import concurrency, settings
from orchestrator.core.errors import OrchError
from orchestrator.core.identity import host_key
from orchestrator.core.state import StateFolder
from orchestrator.runtime import inventory
from orchestrator.runtime.docker.client import Engine
from orchestrator.runtime.docker.endpoint import Endpoint
from orchestrator.runtime.handle import remembered_endpoint
from orchestrator.runtime.inventory import Inventory

SLOW_DRIVERS = ("vfs", "fuse-overlayfs")
"""Storage drivers that read every file of a container to find out what it has changed."""


@dataclass
class Survey:
    current: Engine
    engines: dict[Endpoint, Engine] = field(default_factory=dict)
    """Those that answer. Two addresses of one engine lead to the same object."""
    unreachable: dict[Endpoint, OrchError] = field(default_factory=dict)
    inventories: dict[Engine, list[Inventory]] = field(default_factory=dict)


@contextmanager
def taken() -> Iterator[Survey]:
    """Raises if the current engine does not answer. One that is only remembered may be switched off."""
    current = Endpoint.current()
    remembered = [remembered_endpoint(folder.recall()) for folder in state_folders()]
    with ExitStack() as stack:
        engines = {endpoint: Engine(endpoint) for endpoint in (current, *filter(None, remembered))}
        for engine in engines.values():
            stack.enter_context(closing(engine.connection))
        survey, distinct = Survey(engines[current]), dict[str, Engine]()
        identities = {endpoint: concurrency.spawn(partial(_identify, each)) for endpoint, each in engines.items()}
        for endpoint, identity in identities.items():
            try:
                survey.engines[endpoint] = distinct.setdefault(identity.result(), engines[endpoint])
            except OrchError as error:
                if endpoint == current:
                    raise
                survey.unreachable[endpoint] = error
        survey.inventories = {engine: inventory.find(engine, inventory.KINDS, **ours()) for engine in distinct.values()}
        yield survey


def _identify(engine: Engine) -> str:
    return engine.identity


def ours() -> dict[str, str]:
    """The labels of what may be judged here: the paths in any other labels are not this user's to look at."""
    return {"host": host_key(), "home": str(settings.home())}


def is_ours(owned: Inventory) -> bool:
    return all(getattr(resource.owner, name) == value for name, value in ours().items() for resource in owned.resources)


def state_folders() -> list[StateFolder]:
    return [folder for folder in StateFolder.every() if folder_named(folder.path.name)]


def folder_named(name: str) -> StateFolder | None:
    """The environment whose state or archives have this name. A name that orch would not have given is no one's."""
    found = re.fullmatch(r"([a-z0-9-]+)-([0-9a-f]{10})", name)
    return StateFolder(found[1], found[2]) if found else None
