"""What a task is asked to do, from the command line or from a file of tasks."""

from collections import Counter
from pathlib import Path

from pydantic import Field

from orchestrator.contract import document, locate
from orchestrator.contract.section import Invalid, Section
from orchestrator.contract.values import RelativePath, Script, Seconds, Text
from orchestrator.core import identity
from orchestrator.core.errors import OrchError


class Assignment(Section):
    id: Text
    run: Script
    """The agent's command."""
    verify: Script | None = None
    """The completion command, in place of the contract's."""
    timeout: Seconds = 3600
    base: Text | None = None
    message: Text | None = None
    protect: list[RelativePath] = Field(default=[])
    """Globs of further files that must stay as the base commit has them."""
    may_edit: list[RelativePath] = Field(default=[], alias="mayEdit")
    """Globs of protected files that this task may change after all."""


def assignment_of(fields: object, where: str = "The task") -> Assignment:
    try:
        assignment = Assignment.read(fields)
    except Invalid as mistake:
        subject = f"`{'.'.join(map(str, mistake.path))}`" if mistake.path else "it"
        raise OrchError("usage", f"{where}: {subject} {mistake}.", mistake.repair or "orch task --help") from None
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
    found = [
        assignment_of(defaults | entry, f"{path.name}, line {tree.line_of([number])}")
        for number, entry in enumerate(entries)
    ]
    repeated, count = Counter(each.id for each in found).most_common(1)[0]
    if count > 1:
        raise OrchError("usage", f"{path} has {count} tasks called {repeated}.", "Give each an ID of its own.")
    return found
