"""`gc`: collects what has lost its worktree, what killed commands have left, unused caches and old records."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import Literal

from orchestrator.core import cache, locks
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Event, Listener, ignore
from orchestrator.core.failures import explained, failure_of
from orchestrator.upkeep import caches, environments, files
from orchestrator.upkeep.drill import remains
from orchestrator.upkeep.garbage import BUSY, Collection, Find, Item
from orchestrator.upkeep.survey import state_folders, taken

FILE_DAYS = 30
AT_ONCE = 8
_RESULTS: dict[str, Literal["removed", "stopped", "kept"]] = {"remove": "removed", "stop": "stopped", "keep": "kept"}


def collect(
    *, dry_run: bool = False, missing: bool = False, older_than: float | None = None, listener: Listener = ignore
) -> Collection:
    """`older_than` is in days. By default an unused image goes at any age, and a file after `FILE_DAYS`.
    An archive with files that were saved from a container goes only if `older_than` is given.

    A failure stops nothing else. It is raised at the end, with the result as its `partial`.
    """
    result = Collection(dry_run)
    days = FILE_DAYS if older_than is None else older_than

    def sweep(finds: list[Find], at_once: int = 1) -> None:
        result.items += [find.item for find in finds]
        if not dry_run:
            with ThreadPoolExecutor(at_once) as pool:
                list(pool.map(partial(_carry_out, listener=listener), finds))

    with taken() as survey:
        # Listed first, so that what this run archives is not among them.
        old_records = list(files.records(days, with_saved_files=older_than is not None))
        reason = "it does not answer, so what is on it was not judged"
        for endpoint in survey.unreachable:
            result.items.append(Item("engine", endpoint.url, reason, "keep", result="kept", engine=endpoint.url))
        sweep(list(remains.find(survey, listener)))
        lost = list(environments.find(survey, listener, missing=missing))
        with ThreadPoolExecutor(AT_ONCE) as pool:
            list(pool.map(partial(environments.measure, survey=survey), [find.item for find in lost]))
        sweep(lost, AT_ONCE)
        leaving = {each.id for item in result.items if item.action == "remove" and dry_run for each in item.targets}
        with nullcontext() if dry_run else locks.held(cache.GATE):
            busy = {folder.repository for folder in state_folders() if locks.is_held(folder.lock_name)}
            for runtime in survey.inventories:
                sweep(list(caches.find(runtime, older_than or 0, busy, leaving)))
            sweep(list(files.caches(days, busy=bool(busy))))
        sweep(old_records)
    return _concluded(result)


def _carry_out(find: Find, listener: Listener) -> None:
    item = find.item
    try:
        if item.action != "keep":
            if item.kind in ("image", "snapshot", "archive"):
                listener(Event("target", f"remove {item.kind} {item.name}"))
            with locks.if_free(find.lock) if find.lock else nullcontext(True) as is_free:
                if is_free:
                    find.collect()
                else:
                    item.keep(BUSY)
        item.result = _RESULTS[item.action]
    except (OrchError, OSError) as error:
        item.result = "failed"
        item.error = failure_of(explained(error))


def _concluded(result: Collection) -> Collection:
    result.bytes = sum(item.bytes or 0 for item in result.items if item.action == "remove" and not item.error)
    failures = [item.error for item in result.items if item.error]
    if not result.dry_run:
        result.status = "incomplete" if failures else "done"
    if failures:
        first = failures[0]
        others = f" {len(failures) - 1} more could not be collected." if failures[1:] else ""
        error = OrchError(first.code, first.message + others, first.repair, output=first.output)
        error.partial = result
        raise error
    return result
