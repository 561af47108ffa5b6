"""The small app, from no environment to a checked answer."""

from collections.abc import Iterator
from functools import partial

from benchmarks.figures import Row, Target
from benchmarks.processes import ORCH, run
from benchmarks.project import Project
from benchmarks.projects import Projects
from benchmarks.sides import compose, orch, scripts
from benchmarks.timing import Side, Watch, interleave


def small(projects: Projects, rounds: int) -> Iterator[Row]:
    project = projects.small
    sides: dict[str, Side] = {
        "orch": partial(orch.new_environment, project),
        "Compose": partial(compose.new_environment, project),
        "testcontainers": partial(scripts.testcontainers, project),
        "Floor": partial(scripts.floor, project, scripts.snapshot_of(project)),
    }
    figures = interleave(rounds, sides)[""]
    floor = figures.pop("Floor")
    yield Row("New environment, small app", figures, Target("faster", 2))
    yield Row("New environment, small app", {"orch": figures["orch"], "Floor": floor}, Target("within", 1.3))


def cold(projects: Projects, rounds: int) -> Iterator[Row]:
    sides: dict[str, Side] = {
        "orch": lambda watch: orch.new_environment(projects.shop(), watch),
        "Compose": partial(compose.new_environment, projects.small, builds=True),
    }
    yield Row("`up` with nothing cached but base images", interleave(rounds, sides)[""], Target("within", 1.25))


def browser(projects: Projects, rounds: int) -> Iterator[Row]:
    project = projects.small
    steps = [{"goto": project.answer.path}, {"see": project.answer.text}, {"screenshot": "customers"}]
    side = partial(orch.new_environment, project.with_check({"name": "browser", "browser": steps}))
    yield _against_a_new_environment("New environment with a browser check", side, project, rounds, 1.5)


def task(projects: Projects, rounds: int) -> Iterator[Row]:
    """The agent is an `echo` and the tests are a `grep`, so there is no time of theirs to take off."""
    project = projects.small

    def side(watch: Watch) -> None:
        mark = project.lab.mark()
        arguments = [f"--verify=grep -q {mark} web.py", "--", "sh", "-c", f"echo '# {mark}' >> web.py"]
        with watch():
            run(ORCH, "task", project.lab.name(), *arguments, cwd=project.path)

    yield _against_a_new_environment("`task`, with an agent that edits one line", side, project, rounds, 2.5)


def _against_a_new_environment(what: str, side: Side, project: Project, rounds: int, limit: float) -> Row:
    figures = interleave(rounds, {"orch": side, "New environment": partial(orch.new_environment, project)})
    return Row(what, figures[""], Target("within", limit))
