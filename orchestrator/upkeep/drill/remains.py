"""All that a drill makes. It is written down before it is made, so that a killed drill can be cleared up."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from orchestrator.core import concurrency, locks, settings, state
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Event, Listener
from orchestrator.core.receipt import Target
from orchestrator.core.state import StateFolder
from orchestrator.lifecycle.down import down
from orchestrator.runtime import destroy, endpoints
from orchestrator.runtime.endpoints import Endpoint
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.labels import Decoy
from orchestrator.upkeep.garbage import Find, Item, targets_of
from orchestrator.upkeep.survey import Survey, folder_named, is_ours

SIDES = ("a", "b")
_UNFINISHED = "unfinished.json"


@dataclass(frozen=True)
class Remains:
    """The drill's lock and archive are those of an ID that no environment has. All other names follow from it."""

    own: StateFolder
    endpoint: Endpoint

    @classmethod
    def abandoned(cls) -> Iterator["Remains"]:
        for path in sorted(settings.home().glob(f"archive/*/{_UNFINISHED}")):
            own = folder_named(path.parent.name)
            endpoint = endpoints.remembered(state.read_json(path).get("engine"))
            if own and endpoint and not locks.is_held(own.lock_name):
                yield cls(own, endpoint)

    def folder(self, side: str) -> StateFolder:
        return StateFolder(f"{self.own.environment}-{side}", self.own.repository)

    @property
    def decoy(self) -> Decoy:
        return Decoy(self.own.path.name)

    @property
    def decoy_folder(self) -> Path:
        """Beside the first environment's folder, and with a name that starts as that one's does."""
        return Path(f"{self.folder(SIDES[0]).path}-copy")

    def begin(self) -> Path:
        """Returns the folder for the report. The caller holds the drill's lock."""
        folder = self.own.new_archive()
        state.write_json(self.own.archives / _UNFINISHED, {"version": 1, "engine": asdict(self.endpoint)})
        return folder

    def remove(self, listener: Listener) -> list[Target]:
        """Leaves the report, and the cached images, which every environment of the clone shares."""
        owner = self.own.environment
        with closing(endpoints.connect(self.endpoint)) as runtime:
            targets = []
            for found in runtime.search("container", self.decoy.select()):  # First, as it uses their image.
                listener(Event("target", f"remove container {found.name}"))
                targets.append(destroy.remove_decoy(runtime, found.id, found.name, self.decoy))
            handles = self._handles(runtime, listener)
            targets += [target for removed in concurrency.each(_take_down, handles) for target in removed]
        for path in (self.decoy_folder, *(handle.folder.archives for handle in handles)):
            targets.append(destroy.path_target(path, path, owner))
            destroy.remove_path(targets[-1], path)
        destroy.require_complete(targets, "orch gc")
        archives = self.own.archives
        destroy.remove_path(destroy.path_target(archives / _UNFINISHED, archives, owner), archives)
        return [target for target in targets if target.result != "already-gone"]

    def listed(self, runtime: Runtime, listener: Listener) -> list[Target]:
        """What it has on the engine."""
        planted = runtime.search("container", self.decoy.select())
        resources = [each for handle in self._handles(runtime, listener) for each in handle.inventory().resources]
        decoys = [Target("container", each.name, each.id, self.own.environment) for each in planted]
        return [*decoys, *targets_of(resources)]

    def _handles(self, runtime: Runtime, listener: Listener) -> list[Handle]:
        return [Handle(self.folder(side).environment, self.own.repository, runtime, None, listener) for side in SIDES]


def find(survey: Survey, listener: Listener) -> Iterator[Find]:
    for remains in Remains.abandoned():
        item = Item("drill", remains.own.environment, "it was killed", engine=remains.endpoint.url)
        if runtime := survey.runtimes.get(remains.endpoint):
            item.targets = remains.listed(runtime, listener)
        else:
            item.keep(f"it was killed, on {remains.endpoint.url}, which was not reached")
        yield Find(item, partial(_collect, remains, listener, item), remains.own.lock_name)


def _collect(remains: Remains, listener: Listener, item: Item) -> None:
    item.targets = remains.remove(listener)


def _take_down(handle: Handle) -> list[Target]:
    with handle.locked():
        owned = handle.inventory()
        if not is_ours(owned) or any(resource.owner.purpose != "aside" for resource in owned.resources):
            raise OrchError("ownership-conflict", f"{handle.id} was not made by a drill.", "Run `orch ls`, and look.")
        return down(handle).targets if owned or handle.folder.path.exists() else []
