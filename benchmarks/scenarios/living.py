"""What is done to an environment that is ready: asking again, resetting, removing."""

from collections.abc import Iterator

from benchmarks.figures import Row, Target
from benchmarks.projects import Projects
from benchmarks.sides import compose, orch
from benchmarks.timing import Watch, interleave


def ready(projects: Projects, rounds: int) -> Iterator[Row]:
    commands = ("up", "health")

    def with_orch(watch: Watch) -> None:
        with orch.running(projects.small) as side:
            for command in commands:
                with watch(command):
                    side.ready(command)

    def with_compose(watch: Watch) -> None:
        with compose.running(projects.small) as side, watch():
            side.up()

    figures = interleave(rounds, {"orch": with_orch, "Compose": with_compose})
    for command in commands:
        what = f"`{command}` on a ready environment, against a second `up --wait`"
        yield Row(what, figures[command] | figures[""], Target("faster", 3))


def reset(projects: Projects, rounds: int) -> Iterator[Row]:
    def with_orch(watch: Watch) -> None:
        with orch.running(projects.small) as side, watch():
            side.ready("reset")

    def with_compose(watch: Watch) -> None:
        with compose.running(projects.small) as side, watch():
            side.down()
            side.up()

    figures = interleave(rounds, {"orch": with_orch, "Compose": with_compose})
    yield Row("`reset`, against `down -v` and `up --wait`", figures[""], Target("faster", 3))


def down(projects: Projects, rounds: int) -> Iterator[Row]:
    def with_orch(watch: Watch) -> None:
        side = orch.Orch.fresh(projects.small)
        side.ready()
        with watch():
            side.down()

    def with_compose(watch: Watch) -> None:
        side = compose.Compose.fresh(projects.small)
        side.up()
        with watch():
            side.down()

    figures = interleave(rounds, {"orch": with_orch, "Compose": with_compose})
    yield Row("`down`, against `down -v`", figures[""], Target("within", 1.25))
