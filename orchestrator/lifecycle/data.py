"""`reset`, `checkpoint`, `restore` and forks. Each is `up` with other data, and the caller holds the lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from orchestrator.errors import OrchError
from orchestrator.git import checkpoints as files
from orchestrator.git.worktree import Worktree
from orchestrator.guard import protected_branch
from orchestrator.inventory import DATABASE, Holding
from orchestrator.lifecycle import checkpoints, fixture, pausing, snapshots
from orchestrator.lifecycle.checkpoints import Checkpoint
from orchestrator.lifecycle.database import Record
from orchestrator.lifecycle.job import Job, Request
from orchestrator.lifecycle.up import up
from orchestrator.objects import Objects
from orchestrator.receipt import Receipt
from orchestrator.site import Site
from orchestrator.source import Scan

BEFORE_RESTORE = "before-restore"


@dataclass(frozen=True)
class Saved:
    """A checkpoint, as users see it."""

    name: str
    time: str | None
    bytes: int
    files: str | None
    """The git ref that holds the worktree's files."""


def reset(site: Site, worktree: Worktree, request: Request, scan: Scan | None = None) -> Receipt:
    def back_to_fixture(job: Job) -> None:
        snapshots.obtain(job)  # If the fixture cannot be built, the data stays.
        site.folder.remember(incoming=[], hasData=False)
        fixture.discard(job, with_volumes=True)
        _state_limits(job, "reset")

    site.existing()
    receipt = up(site, worktree, replace(request, replace_data=back_to_fixture), scan)
    site.folder.trace("checkpoint", "reset", "done")
    return receipt


def checkpoint(site: Site, name: str, *, overwrite: bool = False) -> Saved:
    ref, holding = files.ref_of(site.id, name), site.existing()
    if name in checkpoints.every(site.folder) and not overwrite:
        raise OrchError("usage", f"{site.id} already has a checkpoint {name}.", "Choose another name, or add --force.")
    worktree = site.find_worktree(holding.owner)
    with _still(site, holding) as objects:
        saved = checkpoints.save(objects, site.folder, name)
        commit = files.save(worktree, site.id, name) if worktree and worktree.path.is_dir() else None
    checkpoints.drop_superseded(site)
    site.folder.trace("checkpoint", f"checkpoint {name}", "done")
    return _described(saved, ref if commit else None)


def listing(site: Site) -> list[Saved]:
    worktree = site.find_worktree(site.existing().owner)
    return [
        _described(each, files.ref_of(site.id, name) if worktree and files.find(worktree, site.id, name) else None)
        for name, each in checkpoints.every(site.folder).items()
    ]


def restore(site: Site, worktree: Worktree, request: Request, name: str, *, with_files: bool = True) -> Receipt:
    """Saves what it replaces first. If the data cannot be loaded, both it and the files are put back."""
    holding, wanted = site.existing(), checkpoints.every(site.folder).get(name)
    commit = files.find(worktree, site.id, name) if with_files else None
    if not (wanted or commit):
        known = ", ".join(checkpoints.every(site.folder)) or "none"
        raise OrchError("not-found", f"{site.id} has no checkpoint {name}. It has: {known}.", "orch checkpoint --list")
    if wanted:
        wanted.verify()
    else:
        site.emit("note", f"The data of {name} went with an earlier `down`. Only its files are restored.")
    if commit and (branch := protected_branch(worktree, holding)):
        site.emit("note", f"{branch} is protected, so the worktree's files are left as they are.")
        commit = None

    def swap(job: Job) -> None:
        if wanted:
            checkpoints.expect(site.folder, [wanted, *_save_present(job)])
            _state_limits(job, "restored")

    site.folder.create()
    site.folder.remember(loaded=None)
    try:
        with _files_restored(site, worktree, commit):
            receipt = up(site, worktree, replace(request, replace_data=swap))
            if wanted and site.folder.recall().get("loaded") != wanted.path.name:
                reason = " ".join(receipt.notes[-1:])
                raise OrchError("restore-failed", f"{reason} The data is as it was.", f"orch up {site.id}")
    except OrchError:
        site.folder.trace("checkpoint", f"restore {name}", "failed")
        raise
    site.folder.trace("checkpoint", f"restore {name}", "done")
    return receipt


def forked_from(parent: Site, request: Request) -> Request:
    """Has a new environment start from another's data. One that already has data keeps it."""

    def copy(job: Job) -> None:
        site, own = job.run.site, job.objects.get("container", DATABASE)
        if checkpoints.incoming(site.folder) or (own and own.state != "created"):
            job.run.note(f"{site.id} already has data, which it keeps.")
            return
        with parent.locked(), _still(parent, parent.existing()) as objects:
            checkpoints.expect(site.folder, [checkpoints.save(objects, site.folder, checkpoints.PASSING)])
        _state_limits(job, f"copied from {parent.id}")

    return replace(request, replace_data=copy)


@contextmanager
def _files_restored(site: Site, worktree: Worktree, commit: str | None) -> Iterator[None]:
    """Undone on a failure, unless the checkpoint's data is in place: then it is that state which is not ready."""
    if commit is None:
        yield
        return
    present = files.save(worktree, site.id, BEFORE_RESTORE)
    files.restore(worktree, commit)
    try:
        yield
    except OrchError as error:
        record = site.folder.recall()
        if error.code == "restore-failed" or not (
            record.get("loaded") or record.get("incoming") or error.phase == "verify-user-path"
        ):
            files.restore(worktree, present)
        raise


def _save_present(job: Job) -> list[Checkpoint]:
    site, database = job.run.site, job.objects.get("container", DATABASE)
    if unfinished := checkpoints.incoming(site.folder):
        return unfinished
    if not database or database.state == "created":
        return []
    with pausing.paused(site, job.objects, resume_on_success=False):
        return [checkpoints.save(job.objects, site.folder, BEFORE_RESTORE)]


@contextmanager
def _still(site: Site, holding: Holding) -> Iterator[Objects]:
    """The environment with all of its services stopped, so that the database and the sidecars agree."""
    database = holding.get("container", DATABASE)
    is_whole = database and database.state != "created" and not Record.read(site.engine, database.id).building
    if not is_whole or checkpoints.incoming(site.folder):
        raise OrchError("not-ready", f"{site.id} has no finished database to save.", f"orch up {site.id}")
    objects = Objects(site, holding.owner, holding)
    site.learn_secrets(holding)
    objects.tidy(objects.leftovers())
    with pausing.paused(site, objects):
        yield objects


def _described(saved: Checkpoint, ref: str | None) -> Saved:
    return Saved(saved.name, saved.facts.get("time"), sum(path.stat().st_size for path in saved.path.iterdir()), ref)


def _state_limits(job: Job, done: str) -> None:
    sidecars = [role for role, member in job.plan.members.items() if not member.is_code]
    if sidecars and done != "reset":
        job.run.limit(f"What {', '.join(sidecars)} kept outside a volume, as in memory, was not {done}.")
    if job.plan.app.binds:
        job.run.limit(
            f"Files that the app wrote to ignored folders of the workspace, such as uploads, were not {done}."
        )
