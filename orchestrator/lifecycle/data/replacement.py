"""Puts the services on other data, on trial. The data that they had is untouched, and comes back if that fails."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field

from orchestrator import guard, state
from orchestrator.access import Access
from orchestrator.errors import OrchError
from orchestrator.git import checkpoints
from orchestrator.git.worktree import Worktree
from orchestrator.inventory import DATABASE, Thing
from orchestrator.labels import Checkpoint, Dataset, Transaction, Verb
from orchestrator.lifecycle import drift, pausing
from orchestrator.lifecycle.data import datasets, files, server
from orchestrator.lifecycle.job import Job
from orchestrator.objects import Objects
from orchestrator.records import Json
from orchestrator.site import Site

_NOT_THE_DATAS_FAULT = ("start", "verify-user-path")


@dataclass
class Replacement:
    site: Site
    verb: Verb
    transaction: Transaction | None = None
    _inspections: dict[str, Json] = field(default_factory=dict)
    _running: list[str] | None = None

    def begin(self, objects: Objects, worktree: Worktree | None = None, commit: str | None = None) -> Checkpoint:
        """Sets the data aside as a checkpoint, and with it the files if `commit` is to replace those."""
        old, name, size = objects.holding.dataset, f"before-{self.verb}", database_bytes(objects)
        found = {role: objects.engine.inspect("container", each.id) for role, each in objects.holding.services.items()}
        self._inspections = {role: each for role, each in found.items() if each}
        self._running = pausing.running(objects)
        pausing.halt(objects)
        server.stop(objects)
        self.transaction = datasets.begin(objects, self.verb, commit=commit)
        before = Checkpoint(
            id=self.transaction.id,
            name=name,
            number=datasets.next_number(objects.holding, name),
            layers=old.layers if old else [],
            prefix=old.prefix if old else datasets.new_prefix(datasets.new_id()),
            bytes=size,
        )
        return files.save(objects, worktree, before) if worktree and commit else datasets.put(objects, before)

    def switch(self, job: Job, frozen: Sequence[str], *, is_fixture: bool = False) -> Dataset:
        """Makes the dataset that the run goes on with. The plan has the old containers' password and ports by now."""
        assert self.transaction
        objects, old = job.objects, job.objects.holding.dataset
        for thing in _bound_to(objects, objects.holding.of("volume", old.prefix) if old else []):
            if thing.role == DATABASE:
                objects.remove([thing])
            else:
                drift.retire(job, thing)
        id = self.transaction.id
        return datasets.create(objects, id, frozen, datasets.new_prefix(id), is_fixture=is_fixture)

    def keep(self) -> None:
        if self.transaction:
            datasets.commit(objects_of(self.site), self.transaction)

    def undo(self) -> None:
        """As far as can be, the services run again as they did, whatever the contract now says."""
        if self._running is None:
            return
        objects = objects_of(self.site)
        if self.transaction:
            roll_back(objects, self.transaction)
        for role, old in self._inspections.items():
            thing = objects.get("container", role)
            if (not thing or thing.id != old["Id"]) and _can_return(objects, old):
                objects.remove([thing], routine=True)
                objects.recreate(old)
        pausing.resume(objects, self._running)


@contextmanager
def replacing(site: Site, verb: Verb, *, force: bool) -> Iterator[Replacement]:
    """With `force`, data that is in place stays although the services or the checks fail on it."""
    replacement = Replacement(site, verb)
    try:
        yield replacement
    except BaseException as error:
        is_in_place = isinstance(error, OrchError) and error.phase in _NOT_THE_DATAS_FAULT
        if force and is_in_place:
            replacement.keep()
            raise
        with suppress(OrchError):  # The next `up` does the rest.
            replacement.undo()
        if isinstance(error, OrchError) and replacement.transaction:
            _say_undone(site, error, verb, may_force=is_in_place)
        raise
    replacement.keep()


def roll_back(objects: Objects, transaction: Transaction) -> None:
    """Also for a transaction whose command was killed."""
    objects.tidy(objects.leftovers())
    dataset = objects.holding.dataset
    if dataset and dataset.id == transaction.id and transaction.verb in ("build", "reset", "restore"):
        pausing.halt(objects)
        server.stop(objects)
        objects.remove(_bound_to(objects, datasets.on_trial(objects.holding, transaction)))
    before = next((each for each in objects.holding.stored(Checkpoint) if each.id == transaction.id), None)
    worktree = objects.site.find_worktree(objects.owner) if transaction.commit and before else None
    if worktree and before and transaction.commit and not guard.protected_branch(worktree, objects.holding):
        files.restore(objects, worktree, before, leave=checkpoints.edited_since(worktree, transaction.commit))
    datasets.abort(objects, transaction)


def objects_of(site: Site) -> Objects:
    holding = site.existing()
    return Objects(site, holding.owner, holding)


def database_bytes(objects: Objects) -> int:
    """Zero if the server is not there to ask."""
    import psycopg

    thing = objects.get("container", DATABASE)
    if thing and thing.running:
        with suppress(psycopg.Error, OrchError), closing(Access(objects.engine, lambda: objects.holding)) as access:
            return int(access.query("select sum(pg_database_size(oid)) from pg_database")[0][0])
    return 0


def state_limits(job: Job, done: str) -> None:
    sidecars = [role for role, member in job.plan.members.items() if not member.is_code]
    if sidecars and done != "reset":
        job.run.limit(f"What {', '.join(sidecars)} kept outside a volume, as in memory, was not {done}.")
    if job.plan.app.binds:
        job.run.limit(
            f"Files that the app wrote to ignored folders of the workspace, such as uploads, were not {done}."
        )


def _bound_to(objects: Objects, volumes: Sequence[Thing]) -> list[Thing]:
    """The services that cannot go on with other data: they hold some of this, or have run once on it."""
    names = [volume.name for volume in volumes]
    users = {each["Id"] for each in objects.engine.search("container", volume=names)} if names else set()
    return [
        thing
        for thing in objects.holding.services.values()
        if thing.id in users or not thing.facts or thing.facts.once or not thing.facts.code
    ]


def _can_return(objects: Objects, inspection: Json) -> bool:
    volumes = [mount["Name"] for mount in inspection["Mounts"] if mount["Type"] == "volume"]
    inspect = objects.engine.inspect
    return bool(inspect("image", inspection["Image"])) and all(inspect("volume", name) for name in volumes)


def _say_undone(site: Site, error: OrchError, verb: Verb, *, may_force: bool) -> None:
    """The usual next step would lead to the data that failed, which has gone."""
    error.message += f" The {verb} was undone, and the data is as it was."
    error.repair = f"Fix the cause, then {verb} again."
    if may_force:
        error.repair += " With --force, the new data stays although it is not ready."
    if error.receipt and error.receipt.error:
        error.receipt.error.message = error.message
        error.receipt.error.repair = error.repair
        with suppress(OSError):
            state.write_json(site.folder.receipt, error.receipt.to_json())
