"""Works out which environment is meant, and where its objects, folder and worktree are."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.core import identity, records
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Event, Kind, Listener, ignore
from orchestrator.core.masking import Masker
from orchestrator.core.state import StateFolder
from orchestrator.git.place import NO_REPOSITORY, Place
from orchestrator.git.worktree import Worktree, known_key
from orchestrator.runtime import endpoints, inventory, states
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.inventory import Inventory
from orchestrator.runtime.labels import Owner


@dataclass
class Handle:
    """One ID in one clone, on one engine. The environment itself may not exist."""

    id: str
    repository: str
    runtime: Runtime
    here: Worktree | None
    """The worktree that the caller is in, which need not be the environment's."""
    listener: Listener = ignore
    mask: Masker = field(default_factory=Masker)
    interrupt: Callable[[], None] = lambda: None
    """Ends the run that is under way, from another thread."""
    common_dir: Path | None = None
    """The git folder of the clone that the caller is in, whether or not in a worktree."""
    _root: Path | None = field(default=None, init=False)

    @classmethod
    def locate(cls, environment_id: str | None, folder: Path, listener: Listener = ignore) -> "Handle":
        if environment_id is None:
            worktree = Worktree.at(folder)
            environment_id = _own_id(worktree)
            place: Place | None = Place.of(worktree)
        else:
            identity.checked(environment_id)
            place = Place.find(folder)
        repository = _repository_at(place, environment_id) if place else _only_repository(environment_id, folder)
        folder_of_state = StateFolder(environment_id, repository)
        record = folder_of_state.recall()
        records.require_version(record.version, f"The record in {folder_of_state.path}")
        runtime = endpoints.connect(endpoints.remembered(record.engine))
        here = place.worktree if place else None
        return cls(environment_id, repository, runtime, here, listener, common_dir=place.common_dir if place else None)

    @property
    def folder(self) -> StateFolder:
        return StateFolder(self.id, self.repository)

    def emit(self, kind: Kind, message: str = "", phase: str = "", seconds: float | None = None) -> None:
        self.listener(Event(kind, self.mask(message), phase, self.id, seconds))

    def inventory(self, kinds: tuple[states.Kind, ...] = inventory.KINDS) -> Inventory:
        found = inventory.find(self.runtime, kinds, repository=self.repository, environment=self.id)
        return found[0] if found else Inventory()

    def existing(self) -> Inventory:
        if owned := self.inventory():
            return owned
        raise self.not_found()

    def not_found(self) -> OrchError:
        return OrchError(
            "not-found",
            f"There is no environment {self.id} on the engine at {self.runtime.url}.",
            "Run `orch ls` to see what there is, or `orch up` to make it.",
        )

    def learn_secrets(self, owned: Inventory) -> None:
        """Teaches `mask` the secrets that these containers were given, and those in the worktree's files now."""
        for resource in owned.of("container"):
            found = self.runtime.container(resource.id) if resource.facts else None
            if resource.facts and found:
                given = {*resource.facts.variables, *resource.facts.secrets}
                variables = {name: value for name, value in found.spec.variables.items() if name in given}
                self.mask.learn(variables, resource.facts.secrets)
        if owned and (worktree := self.find_worktree(owned.owner)):
            self._root = worktree.path
        self.learn_dotenv()

    def learn_dotenv(self, root: Path | None = None) -> None:
        """Needs no engine and no contract. By default it reads the environment's worktree, or else the caller's."""
        record = self.folder.recall()
        self._root = root or self._root
        if root := self._root or (self.here.path if self.here else None):
            self.mask.learn_files(root, record.env_files)

    def find_worktree(self, owner: Owner) -> Worktree | None:
        """The owner's worktree, wherever it has been moved to, for as long as git lists it."""
        from orchestrator.git.listing import whereabouts

        if self.here and known_key(self.here.git_dir) == owner.worktree:
            return self.here
        if not self.common_dir and owner.host not in identity.host_keys():
            return None
        common_dir = self.common_dir or Path(owner.git_dir)
        found = whereabouts(common_dir, owner.repository, owner.worktree, Path(owner.path))
        return found.worktree

    def worktree(self, owned: Inventory) -> Worktree:
        if (worktree := self.find_worktree(owned.owner)) and worktree.path.is_dir():
            return worktree
        raise OrchError(
            "not-found",
            f"The worktree of {self.id}, last seen at {owned.owner.path}, is gone.",
            f"If you moved it, run `git worktree repair` there. Otherwise run `orch down {self.id}`.",
        )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One command at a time changes or judges an environment."""
        from orchestrator.core import locks

        def waiting() -> None:
            self.emit("note", f"Waiting for another orch command on {self.id}.")

        with locks.held(self.folder.lock_name, waiting):
            yield


def recorded_ids(worktree: Worktree) -> list[str]:
    """The IDs that the state folders say are bound to a worktree, but for those that run beside its own."""
    wanted = (worktree.key, "work")
    known = {folder.environment: folder.recall() for folder in StateFolder.every(worktree.repository)}
    return [name for name, record in known.items() if (record.worktree, record.purpose) == wanted]


def environments_of(worktree: Worktree) -> list[str]:
    """Those on record, or else those that the current engine has."""
    if ids := recorded_ids(worktree):
        return ids
    with closing(endpoints.connect()) as runtime:
        return [each.owner.environment for each in inventory.find(runtime, worktree=worktree.key, purpose="work")]


def _own_id(worktree: Worktree) -> str:
    ids = environments_of(worktree)
    if len(ids) > 1:
        raise OrchError("usage", f"This worktree has several environments: {', '.join(ids)}.", "Name one of them.")
    return ids[0] if ids else identity.derive(worktree.repository_name, worktree.path, worktree.branch())


def _repository_at(place: Place, environment_id: str) -> str:
    if place.worktree:
        return place.worktree.repository
    if place.repository == NO_REPOSITORY:
        raise OrchError(
            "not-found",
            f"The repository at {place.common_dir} has no environment {environment_id}.",
            "Run the command in the project that has it; `orch ls --all` shows where.",
        )
    return place.repository


def _only_repository(environment_id: str, folder: Path) -> str:
    """Outside any repository, an ID is enough if only one of this user's clones has it."""
    found = {each.repository: each.recall().path for each in StateFolder.every() if each.environment == environment_id}
    try:
        with closing(endpoints.connect()) as runtime:
            inventories = inventory.find(runtime, environment=environment_id, host=identity.host_key())
        found |= {each.owner.repository: each.owner.path for each in inventories}
    except OrchError:
        if not found:  # Otherwise it may be on another engine, which its record names.
            raise
    if not found:
        raise OrchError(
            "not-found",
            f"{folder} is not in a git worktree, and no environment is called {environment_id}.",
            "Run orch in your project; `orch ls` shows the environments.",
        )
    if len(found) > 1:
        places = ", ".join(sorted(map(str, found.values())))
        raise OrchError(
            "usage", f"Several clones have a {environment_id}: {places}.", "Run the command in one of them."
        )
    return next(iter(found))
