"""orch, run as its users run it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from benchmarks.answer import Answer
from benchmarks.edits import Edit
from benchmarks.lab import engine
from benchmarks.processes import ORCH, run
from benchmarks.project import Project, commit
from benchmarks.timing import Watch


@dataclass(frozen=True)
class Orch:
    """An ID and its worktree."""

    project: Project
    id: str
    path: Path
    program: tuple[str | Path, ...] = (ORCH,)

    @classmethod
    def fresh(cls, project: Project) -> "Orch":
        name = project.lab.name()
        return cls(project, name, project.worktree(name))

    def __call__(self, *arguments: str | Path) -> str:
        return run(*self.program, *arguments, cwd=self.path)

    def ready(self, command: str = "up", *more: str) -> dict[str, Any]:
        """Runs a command that ends with a ready environment, and checks the answer as for any other side."""
        receipt: dict[str, Any] = json.loads(self(command, self.id, *more, "--json"))
        self.project.answer.check(_port(receipt))
        return receipt

    def sql(self, query: str) -> str:
        return self("psql", self.id, "-c", query, "--", "--tuples-only").strip()

    def require(self, edit: Edit, mark: str, receipt: dict[str, Any]) -> None:
        """A time counts only if the environment has the edit."""
        if edit.page:
            Answer(edit.page, mark).check(_port(receipt))
        else:
            self.sql(f"select from {mark}")

    def down(self) -> None:
        self("down", self.id)

    def containers(self) -> dict[str, dict[str, Any]]:
        """The engine's listing, by role."""
        labels = [f"orch.home={self.project.lab.home}", f"orch.environment={self.id}"]
        with engine() as api:
            found = api.containers(all=True, filters={"label": labels})
        return {each["Labels"]["orch.role"]: each for each in found}


@contextmanager
def running(project: Project) -> Iterator[Orch]:
    """A ready environment. After a failure it is left for the sweep."""
    side = Orch.fresh(project)
    side.ready()
    yield side
    side.down()


def warmed(project: Project) -> Project:
    with running(project):
        return project


def new_environment(project: Project, watch: Watch, edit: Edit | None = None) -> None:
    """On a new branch, which has the edit as a commit."""
    side = Orch.fresh(project)
    mark = project.lab.mark()
    if edit:
        edit.apply(side.path, mark)
        commit(side.path)
    with watch():
        receipt = side.ready()
    if edit:
        side.require(edit, mark, receipt)
    side.down()


def _port(receipt: dict[str, Any]) -> int:
    return int(urlsplit(receipt["resources"]["urls"]["app"]).port)
