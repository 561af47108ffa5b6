"""From no environment to a checked answer."""

from collections.abc import Iterator
from functools import partial

from benchmarks.figures import FLOOR, Figure, Row, Target
from benchmarks.project import Project, answer_check
from benchmarks.projects import Projects
from benchmarks.sides import compose, orch, scripts
from benchmarks.timing import Side, interleave


def small(projects: Projects, rounds: int) -> Iterator[Row]:
    figures = interleave(rounds, _all_sides(projects.small))
    yield Row("New environment, small app", figures[""], Target("faster", 2.5))


def wagtail(projects: Projects, rounds: int) -> Iterator[Row]:
    figures = interleave(rounds, _all_sides(projects.wagtail))
    yield Row("New environment, Wagtail", figures[""], Target("faster", 4))


def big(projects: Projects, rounds: int) -> Iterator[Row]:
    project = projects.big_database
    yield from _with_disk(project, rounds, f"{projects.sizes.big_orders:,} rows", 20)
    with orch.running(project) as side:
        size = side("psql", "-c", "select pg_database_size(current_database())", "--", "--tuples-only")
    yield Row("Size of that database, stored once", {"orch": Figure([int(size) / 1e6], "MB")})


def big_read(projects: Projects, rounds: int) -> Iterator[Row]:
    orders = projects.sizes.big_orders
    project = projects.big_database.with_checks(answer_check("/total", f"{orders} orders") | {"timeout": 600})
    yield from _with_disk(project, rounds, f"{orders:,} rows, all read by the check", 5)


def cold(projects: Projects, rounds: int) -> Iterator[Row]:
    sides: dict[str, Side] = {
        "orch": lambda watch: orch.new_environment(projects.shop(), watch),
        "Compose": partial(compose.new_environment, projects.small, builds=True),
    }
    yield Row("`up` with nothing cached but base images", interleave(rounds, sides)[""], Target("within", 1.25))


def browser(projects: Projects, rounds: int) -> Iterator[Row]:
    plain = projects.small
    steps = [{"goto": plain.answer.path}, {"see": plain.answer.text}, {"screenshot": "customers"}]
    browsing = plain.with_checks(*plain.contract["verify"], {"name": "browser", "browser": steps})
    sides = {"With": partial(orch.new_environment, browsing), "Without": partial(orch.new_environment, plain)}
    yield Row("New environment, with a browser check", interleave(rounds, sides)[""])


def _with_disk(project: Project, rounds: int, what: str, speedup: float) -> Iterator[Row]:
    figures = interleave(rounds, _all_sides(project) | {"orch": partial(orch.new_environment, project, with_disk=True)})
    yield Row(f"New environment, {what}", figures[""], Target("faster", speedup))
    yield Row(f"Disk for each environment, {what}", figures["disk"])


def _all_sides(project: Project) -> dict[str, Side]:
    """Finding the snapshot also warms orch's caches."""
    return {
        "orch": partial(orch.new_environment, project),
        "Compose": partial(compose.new_environment, project),
        "testcontainers": partial(scripts.testcontainers, project),
        FLOOR: partial(scripts.floor, project, scripts.snapshot_of(project)),
    }
