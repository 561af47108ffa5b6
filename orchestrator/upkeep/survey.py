"""The engines that this user has used, and the environments that this `ORCH_HOME` has on each."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial

from orchestrator.core import concurrency
from orchestrator.core.errors import OrchError
from orchestrator.core.state import StateFolder
from orchestrator.runtime import endpoints, inventory, labels
from orchestrator.runtime.endpoints import Endpoint
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.inventory import Inventory
from orchestrator.runtime.labels import ours


@dataclass
class Survey:
    runtimes: dict[Endpoint, Runtime] = field(default_factory=dict)
    """Those that answer. Two addresses of one engine lead to the same object."""
    unreachable: list[Endpoint] = field(default_factory=list)
    inventories: dict[Runtime, list[Inventory]] = field(default_factory=dict)


@contextmanager
def taken() -> Iterator[Survey]:
    """Raises if the current engine does not answer. One that is only remembered may be switched off."""
    current = endpoints.current()
    building = endpoints.build_engine() if endpoints.has_build_engine() else current
    remembered = [endpoints.remembered(folder.recall().engine) for folder in state_folders()]
    with ExitStack() as stack:
        known = dict.fromkeys([current, building, *filter(None, remembered)])
        runtimes = {endpoint: stack.enter_context(closing(endpoints.connect(endpoint))) for endpoint in known}
        survey = Survey()
        distinct: dict[str, Runtime] = {}
        infos = {endpoint: concurrency.spawn(partial(getattr, each, "info")) for endpoint, each in runtimes.items()}
        for endpoint, info in infos.items():
            try:
                survey.runtimes[endpoint] = distinct.setdefault(info.result().identity, runtimes[endpoint])
            except OrchError:
                if endpoint == current:
                    raise
                if endpoint in remembered:
                    survey.unreachable.append(endpoint)
        survey.inventories = {each: inventory.find(each, inventory.KINDS, **ours()) for each in distinct.values()}
        yield survey


def is_ours(owned: Inventory) -> bool:
    return all(labels.is_ours(resource.owner.host, resource.owner.home) for resource in owned.resources)


def state_folders() -> list[StateFolder]:
    return [folder for folder in StateFolder.every() if folder_named(folder.path.name)]


def folder_named(name: str) -> StateFolder | None:
    """The environment whose state or archives have this name. A name that orch would not have given is no one's."""
    found = re.fullmatch(r"([a-z0-9-]+)-([0-9a-f]{10})", name)
    return StateFolder(found[1], found[2]) if found else None
