"""What is done to an environment that is ready."""

from collections.abc import Iterator
from functools import partial

from benchmarks.figures import Row, Target
from benchmarks.processes import run
from benchmarks.project import Project
from benchmarks.projects import Projects
from benchmarks.sides import compose, orch
from benchmarks.timing import Watch, interleave

_PLAIN = {
    "`run`": ["run", "--", "true"],
    "`psql`": ["psql", "-c", "select count(*) from customers"],
    "`logs`": ["logs"],
    "`screenshot`": ["screenshot", "--path", "/customers"],
    "`exec --scratch-db`": ["exec", "--scratch-db", "--", "true"],
    "`report`": ["report"],
    "`doctor`": ["doctor"],
    "`stop`": ["stop"],
}


def against_compose(projects: Projects, rounds: int) -> Iterator[Row]:
    def with_orch(watch: Watch) -> None:
        side = orch.Orch.fresh(projects.small)
        side.ready()
        for command in ("up", "reset"):
            with watch(command):
                side.ready(command)
        with watch("down"):
            side.down()

    def with_compose(watch: Watch) -> None:
        side = compose.Compose.fresh(projects.small)
        side.up()
        with watch("up"):
            side.up()
        with watch("reset"):
            side.down()
            side.up()
        with watch("down"):
            side.down()

    figures = interleave(rounds, {"orch": with_orch, "Compose": with_compose})
    yield Row("`up` on a ready environment, against a second `up --wait`", figures["up"], Target("faster", 3))
    yield Row("`reset`, against `down -v` and `up --wait`", figures["reset"], Target("faster", 3))
    yield Row("`down`, against `down -v`", figures["down"], Target("within", 1.25))


def daily(projects: Projects, rounds: int) -> Iterator[Row]:
    """These have no peer and no target."""
    for what, figures in interleave(rounds, {"orch": partial(_daily, projects.small)}).items():
        yield Row(what, figures)


def _daily(project: Project, watch: Watch) -> None:
    with orch.running(project) as side:
        for what, arguments in _PLAIN.items():
            with watch(what):
                side(*arguments)
        with watch("`up` after `stop`"):
            side.ready()
        run("docker", "kill", side.containers()["app"]["Id"])
        with watch("`repair` of a killed app"):
            side.ready("repair")
