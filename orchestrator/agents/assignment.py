"""What a task is asked to do, from the command line or from a file of tasks."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from pydantic import Field

from orchestrator.contract import document, locate
from orchestrator.contract.section import Invalid, Section
from orchestrator.contract.values import RelativePath, Script, Seconds, Text, Texts
from orchestrator.core import identity
from orchestrator.core.errors import OrchError


class Criteria(Section):
    """What work is judged by, besides the base commit's contract."""

    verify: Script | None = None
    """The completion command, in place of the contract's."""
    protect: list[RelativePath] = Field(default=[])
    """Globs of further files that must stay as the base commit has them."""
    may_edit: list[RelativePath] = Field(default=[], alias="mayEdit")
    """Globs of protected files that this task may change after all."""
    hidden: Texts = Field(default=[])
    """Files and folders of tests that only the judge gets."""
    must_fail_first: bool = Field(default=False, alias="mustFailFirst")


class Assignment(Criteria):
    id: Text
    run: Script
    """The agent's command."""
    timeout: Seconds = 3600
    idle_timeout: Seconds | None = Field(default=None, alias="idleTimeout")
    total_timeout: Seconds | None = Field(default=None, alias="totalTimeout")
    attempts: int = Field(default=1, ge=1, le=100)
    base: Text | None = None
    after: Text | None = None
    """A task of the same file, which this one waits for and starts from."""
    message: Text | None = None


def criteria_of(fields: object) -> Criteria:
    with _as_usage("The options"):
        return Criteria.read(fields)


def assignment_of(fields: object, where: str = "The task") -> Assignment:
    with _as_usage(where):
        assignment = Assignment.read(fields)
    identity.checked(assignment.id)
    return assignment


def read_file(path: Path, defaults: dict[str, object]) -> list[Assignment]:
    """A YAML or JSON list of tasks. `defaults` fill in the keys that one leaves out."""
    try:
        tree = document.read(locate.contents(path), path.name)
    except OrchError as error:
        raise OrchError("usage", error.message, "Give a YAML list of tasks, each with `id` and `run`.") from error
    entries = tree.plain()
    if not (isinstance(entries, list) and entries and all(isinstance(entry, dict) for entry in entries)):
        raise OrchError("usage", f"{path} is not a list of tasks.", "Write one `- {id: ID, run: COMMAND}` for each.")
    found = []
    for number, entry in enumerate(entries):
        where = f"{path.name}, line {tree.line_of([number])}"
        if {"after", "base"} <= entry.keys():
            raise OrchError("usage", f"{where}: it has both `after` and `base`.", "It starts from one of them.")
        task = assignment_of(defaults | entry, where)
        if "hidden" in entry:
            task = task.model_copy(update={"hidden": [str(path.parent / each) for each in task.hidden]})
        found.append(task)
    repeated, count = Counter(each.id for each in found).most_common(1)[0]
    if count > 1:
        raise OrchError("usage", f"{path} has {count} tasks called {repeated}.", "Give each an ID of its own.")
    _check_order(found, path)
    return found


def _check_order(tasks: list[Assignment], path: Path) -> None:
    waits_for = {task.id: [task.after] if task.after else [] for task in tasks}
    for task in tasks:
        if task.after and task.after not in waits_for:
            message = f"{task.id} waits for {task.after}, which is not in {path}."
            raise OrchError("usage", message, f"Add that task, or use `base: agent/{task.after}`.")
    try:
        TopologicalSorter(waits_for).prepare()
    except CycleError as error:
        message = f"In {path}, tasks wait for each other: {' -> '.join(error.args[1])}."
        raise OrchError("usage", message, "Remove one `after`.") from None


@contextmanager
def _as_usage(where: str) -> Iterator[None]:
    try:
        yield
    except Invalid as mistake:
        subject = f"`{'.'.join(map(str, mistake.path))}`" if mistake.path else "it"
        raise OrchError("usage", f"{where}: {subject} {mistake}.", mistake.repair or "orch task --help") from None
