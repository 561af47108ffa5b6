"""Works out which environment is meant, and where its objects, folder and worktree are."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator import identity, inventory
from orchestrator.engine.client import Engine
from orchestrator.engine.endpoint import Endpoint
from orchestrator.errors import OrchError
from orchestrator.events import Event, Kind, Listener, ignore
from orchestrator.git.worktree import Worktree, known_key
from orchestrator.inventory import Holding
from orchestrator.labels import Owner
from orchestrator.masking import Masker
from orchestrator.records import Json
from orchestrator.state import StateFolder


@dataclass
class Site:
    """One ID in one clone, on one engine. The environment itself may not exist."""

    id: str
    repository: str
    engine: Engine
    here: Worktree | None
    """The worktree that the caller is in, which need not be the environment's."""
    listener: Listener = ignore
    mask: Masker = field(default_factory=Masker)
    interrupt: Callable[[], None] = lambda: None
    """Ends the run that is under way, from another thread."""

    @classmethod
    def locate(cls, environment_id: str | None, folder: Path, listener: Listener = ignore) -> "Site":
        if environment_id is not None:
            identity.checked(environment_id)
        here = Worktree.find(folder) if environment_id else Worktree.at(folder)
        if here:
            environment_id, repository = environment_id or _own_id(here), here.repository
        else:
            assert environment_id
            repository = _only_repository(environment_id, folder)
        return cls(environment_id, repository, engine_of(StateFolder(environment_id, repository)), here, listener)

    @property
    def folder(self) -> StateFolder:
        return StateFolder(self.id, self.repository)

    def emit(self, kind: Kind, message: str = "", phase: str = "", seconds: float | None = None) -> None:
        self.listener(Event(kind, self.mask(message), phase, self.id, seconds))

    def holding(self, kinds: tuple[inventory.Kind, ...] = inventory.KINDS) -> Holding:
        found = inventory.find(self.engine, kinds, repository=self.repository, environment=self.id)
        return found[0] if found else Holding()

    def existing(self) -> Holding:
        if holding := self.holding():
            return holding
        raise self.not_found()

    def not_found(self) -> OrchError:
        return OrchError(
            "not-found",
            f"There is no environment {self.id} on the engine at {self.engine.endpoint.url}.",
            "Run `orch ls` to see what there is, or `orch up` to make it.",
        )

    def learn_secrets(self, holding: Holding) -> None:
        """Teaches `mask` the secrets that the environment's containers were given."""
        for thing in holding.of("container"):
            if thing.facts and thing.facts.secrets and (found := self.engine.inspect("container", thing.id)):
                variables = inventory.variables_of(found)
                self.mask.add(variables.get(name, "") for name in thing.facts.secrets)

    def find_worktree(self, owner: Owner) -> Worktree | None:
        """The owner's worktree, wherever it has been moved to, for as long as git lists it."""
        from orchestrator.git.listing import whereabouts

        if self.here and known_key(self.here.git_dir) == owner.worktree:
            return self.here
        if not self.here and owner.host != identity.host_key():
            return None
        common_dir = self.here.common_dir if self.here else Path(owner.git_dir)
        found = whereabouts(common_dir, owner.repository, owner.worktree, Path(owner.path))
        return found.worktree

    def worktree(self, holding: Holding) -> Worktree:
        if (worktree := self.find_worktree(holding.owner)) and worktree.path.is_dir():
            return worktree
        raise OrchError(
            "not-found",
            f"The worktree of {self.id}, last seen at {holding.owner.path}, is gone.",
            f"If you moved it, run `git worktree repair` there. Otherwise run `orch down {self.id}`.",
        )

    @contextmanager
    def locked(self, on_wait: Callable[[], object] = lambda: None) -> Iterator[None]:
        """One command at a time changes or judges an environment."""
        from orchestrator import locks

        def waiting() -> None:
            self.emit("note", f"Waiting for another orch command on {self.id}.")
            on_wait()

        with locks.held(self.folder.lock_name, waiting):
            yield


def engine_of(folder: StateFolder) -> Engine:
    """The engine that the environment was made on, or else the current one."""
    return Engine(remembered_endpoint(folder.recall()) or Endpoint.current())


def remembered_endpoint(record: Json) -> Endpoint | None:
    try:
        endpoint = Endpoint(**record["engine"])
    except (KeyError, TypeError):
        return None
    return endpoint if isinstance(endpoint.url, str) else None


def recorded_ids(worktree: Worktree) -> list[str]:
    """The IDs that the state folders say are bound to a worktree, but for those that run beside its own."""
    wanted = (worktree.key, "work")
    records = {folder.environment: folder.recall() for folder in StateFolder.every(worktree.repository)}
    return [name for name, record in records.items() if (record.get("worktree"), record.get("purpose")) == wanted]


def environments_of(worktree: Worktree) -> list[str]:
    """Those on record, or else those that the current engine has."""
    if ids := recorded_ids(worktree):
        return ids
    engine = Engine(Endpoint.current())
    try:
        return [each.owner.environment for each in inventory.find(engine, worktree=worktree.key, purpose="work")]
    finally:
        engine.connection.close()


def _own_id(worktree: Worktree) -> str:
    ids = environments_of(worktree)
    if len(ids) > 1:
        raise OrchError("usage", f"This worktree has several environments: {', '.join(ids)}.", "Name one of them.")
    return ids[0] if ids else identity.derive(worktree.repository_name, worktree.path, worktree.branch())


def _only_repository(environment_id: str, folder: Path) -> str:
    """Outside any repository, an ID is enough if only one of this user's clones has it."""
    engine = Engine(Endpoint.current())
    found = {
        each.repository: each.recall().get("path") for each in StateFolder.every() if each.environment == environment_id
    }
    try:
        holdings = inventory.find(engine, environment=environment_id, host=identity.host_key())
        found |= {each.owner.repository: each.owner.path for each in holdings}
    except OrchError:
        if not found:  # Otherwise it may be on another engine, which its record names.
            raise
    finally:
        engine.connection.close()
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
