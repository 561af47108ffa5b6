"""`new`: a worktree on a branch of its own, with its environment."""

from collections.abc import Sequence
from concurrent.futures import wait
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orchestrator.api import Environment
from orchestrator.core import concurrency, identity
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Event, Listener, ignore
from orchestrator.core.failures import explained
from orchestrator.core.receipt import Receipt
from orchestrator.git import adding, unsaved
from orchestrator.git.base import commit_of, resolve_base
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle import starting_point
from orchestrator.lifecycle.phases.claim import in_use

_INTERRUPTIONS = 10


@dataclass
class Made:
    id: str
    environment: Environment | None = None
    outcome: Receipt | OrchError | None = None


def new(
    id: str,
    *,
    folder: Path | str | None = None,
    base: str | None = None,
    fork: str | None = None,
    listener: Listener = ignore,
) -> Environment:
    """Makes `../wt-ID` on `agent/ID`, or resumes it, and brings it up. `fork` names an environment to start from."""
    (made,) = new_many([id], folder=folder, base=base, fork=fork, listener=listener)
    if isinstance(made.outcome, OrchError):
        raise made.outcome
    assert made.environment
    return made.environment


def new_many(
    ids: Sequence[str],
    *,
    folder: Path | str | None = None,
    base: str | None = None,
    fork: str | None = None,
    listener: Listener = ignore,
    no_cache: bool = False,
) -> list[Made]:
    """All at once, from one fetch. One that fails does not stop the others."""
    everyone = [Made(identity.checked(each)) for each in dict.fromkeys(ids)]
    if fork and (base or fork in ids):
        raise OrchError(
            "usage", "A fork starts from the commit of another environment.", "Leave out --base, and use a new ID."
        )
    origin = starting_point.origin_at(Path(folder or Path.cwd()))
    shared = concurrency.Background()

    def note(environment: str, text: str) -> None:
        listener(Event("note", text, environment=environment))

    def find_commit() -> str:
        if not fork:
            return resolve_base(origin, base, partial(note, ""))
        with closing(Environment(fork, folder=origin.path)) as parent:
            worktree = parent.handle.worktree(parent.handle.inventory(("container",)) or parent.handle.existing())
        if count := unsaved.changed_count(worktree.path):
            note("", f"{fork} has {count} uncommitted changes, which stay there. The fork starts from its last commit.")
        return resolve_base(worktree, "HEAD", partial(note, ""))

    commit = concurrency.Once(shared, find_commit)

    def check_start(id: str) -> None:
        branch = adding.branch_for(id)
        tip = commit_of(origin, f"refs/heads/{branch}")
        if not tip:
            what = f"The last commit of {fork}" if fork else base or "The default branch"
            starting_point.require_contract(origin, commit(), what)
            return
        if base:
            starting_point.require_start(origin, branch, tip, base, commit())
        if not adding.folder_for(origin, id).exists():
            starting_point.require_contract(origin, tip, f"The branch {branch}")

    def make(made: Made) -> None:
        try:
            refuse_if_in_use(origin, made.id)
            check_start(made.id)
            worktree = adding.add(origin, made.id, commit, partial(note, made.id))
            made.environment = Environment(made.id, folder=worktree.path, listener=listener)
            parent = Environment(fork, folder=origin.path, listener=listener) if fork else None
            shared.pause()
            try:
                made.outcome = made.environment.up(no_cache=no_cache, data_from=parent)
            finally:
                for each in filter(None, (made.environment, parent)):
                    each.close()
        except Exception as error:
            made.outcome = explained(error)

    if len(everyone) == 1:
        make(everyone[0])
        return everyone
    futures = [concurrency.spawn(partial(make, each)) for each in everyone]
    try:
        wait(futures)
    except BaseException:  # Only this thread hears of Ctrl-C.
        shared.cancel()
        for _ in range(_INTERRUPTIONS):  # A run that had not quite begun hears only a later one.
            handles = [made.environment.handle for made in everyone if made.environment]
            concurrency.each(lambda handle: handle.interrupt(), handles)
            if not wait(futures, timeout=0.5).not_done:
                break
        raise
    return everyone


def refuse_if_in_use(origin: Worktree, environment_id: str) -> None:
    """Before anything is made. It also finds out that there is no engine."""
    with closing(Environment(environment_id, folder=origin.path)) as environment:
        owned = environment.handle.inventory()
    own = adding.existing(origin, environment_id) if owned else None
    if owned and not (own and own.key == owned.owner.worktree):
        raise in_use(environment_id, owned.owner.path, f"run `orch down {environment_id}` first")
