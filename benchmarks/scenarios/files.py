"""A worktree of many files, against a small one."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from benchmarks.edits import Edit
from benchmarks.figures import Row, Target
from benchmarks.processes import run
from benchmarks.project import Project
from benchmarks.projects import Projects
from benchmarks.sides import orch
from benchmarks.timing import Side, Watch, interleave

_EDIT = Edit("web.py", "</title>", " MARK</title>", "/customers")


def mounted(projects: Projects, rounds: int) -> Iterator[Row]:
    sides = {name: partial(orch.new_environment, project) for name, project in _both(projects).items()}
    what = f"New environment, {projects.sizes.files:,} files, mounted"
    yield Row(what, interleave(rounds, sides)[""], Target("within", 1.3))


def copied(projects: Projects, rounds: int) -> Iterator[Row]:
    with ExitStack() as stack:
        sides = {name: stack.enter_context(_editing_main(project)) for name, project in _both(projects).items()}
        figures = interleave(rounds, sides)
    yield Row(f"`up` after one edit, {projects.sizes.files:,} files, copied", figures[""], Target("within", 1.5))


def _both(projects: Projects) -> dict[str, Project]:
    return {"Many files": projects.many_files, "Few": projects.small}


@contextmanager
def _editing_main(project: Project) -> Iterator[Side]:
    """On a protected branch, the container gets a copy of the files."""
    side = orch.Orch(project, project.lab.name(), project.path)

    def one_round(watch: Watch) -> None:
        mark = project.lab.mark()
        _EDIT.apply(side.path, mark)
        with watch():
            receipt = side.ready()
        side.require(_EDIT, mark, receipt)

    side.ready()
    try:
        yield one_round
    finally:
        run("git", "restore", _EDIT.file, cwd=side.path)
    side.down()
