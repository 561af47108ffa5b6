"""orch, run as its users run it."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.lab import engine
from benchmarks.processes import Failure, run
from benchmarks.project import Project
from benchmarks.timing import Watch

PROGRAM = Path(sys.executable).with_name("orch")


@dataclass(frozen=True)
class Orch:
    """An ID and its worktree."""

    project: Project
    id: str
    path: Path

    @classmethod
    def fresh(cls, project: Project) -> "Orch":
        name = project.lab.name()
        return cls(project, name, project.worktree(name))

    def __call__(self, *arguments: str | Path) -> str:
        return run(PROGRAM, *arguments, cwd=self.path)

    def ready(self, command: str = "up", *more: str) -> None:
        """Runs a command that ends with a ready environment, and checks the answer as for any other side."""
        output = self(command, self.id, *more)
        if not (found := re.search(r"^app http://\S+:(\d+)$", output, re.MULTILINE)):
            raise Failure(f"`orch {command}` gave no address:\n{output}")
        self.project.answer.check(int(found[1]))

    def down(self) -> None:
        self("down", self.id)

    def containers(self, *, size: bool = False) -> dict[str, dict[str, Any]]:
        """The engine's listing, by role."""
        labels = [f"orch.home={self.project.lab.home}", f"orch.environment={self.id}"]
        with engine() as api:
            found = api.containers(all=True, size=size, filters={"label": labels})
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


def new_environment(project: Project, watch: Watch, *, with_disk: bool = False) -> None:
    side = Orch.fresh(project)
    with watch():
        side.ready()
    if with_disk:
        watch.note("disk", sum(each.get("SizeRw", 0) for each in side.containers(size=True).values()) / 1e6, "MB")
    side.down()
