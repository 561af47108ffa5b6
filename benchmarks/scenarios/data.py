"""Databases of about 1 GB, against a tiny one."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from benchmarks.answer import Answer
from benchmarks.figures import Figure, Row, Target
from benchmarks.processes import Failure
from benchmarks.project import Project
from benchmarks.projects import Projects
from benchmarks.sides import orch, scripts
from benchmarks.timing import Side, Watch, interleave

_COMMANDS = ("`checkpoint`", "`restore`", "`new --from`")
_NEW = "New environment"


def checkpoints(projects: Projects, rounds: int) -> Iterator[Row]:
    sides = {"Big": partial(_one_round, projects.big_database), "Tiny": partial(_one_round, projects.small)}
    figures = interleave(rounds, sides)
    for what in (_NEW, *_COMMANDS):
        yield Row(f"{what}, {projects.sizes.orders:,} rows", figures[what], Target("within", 1.5))
    for what in _COMMANDS:
        both = {"orch": figures[what]["Tiny"], _NEW: figures[_NEW]["Tiny"]}
        yield Row(f"{what}, tiny database", both, Target("within", 1.5))


def _one_round(project: Project, watch: Watch) -> None:
    """One row is added before the checkpoint, and one after it. The fork must have only the first."""
    side = orch.Orch.fresh(project)
    fork = replace(side, id=project.lab.name())
    with watch(_NEW):
        side.ready()
    side.sql("insert into customers values (101, 'before@example.test')")
    with watch("`checkpoint`"):
        side("checkpoint", "saved")
    side.sql("insert into customers values (102, 'after@example.test')")
    with watch("`restore`"):
        side.ready("restore", "saved")
    with watch("`new --from`"):
        fork.ready("new", "--from", side.id)
    if fork.sql("select id from customers where id > 100") != "101":
        raise Failure("The fork does not have the checkpoint's rows.")
    fork.down()
    side.down()


def big(projects: Projects, rounds: int) -> Iterator[Row]:
    """The usual answer never opens the largest table. This one reads it all, so the engine has to copy it first."""
    orders = projects.sizes.orders
    project = replace(projects.big_database, answer=Answer("/total", f"{orders} orders"))
    sides: dict[str, Side] = {
        "orch": partial(orch.new_environment, project),
        "testcontainers": partial(scripts.testcontainers, project),
    }
    yield Row(f"New environment, {orders:,} rows, all read", interleave(rounds, sides)[""], Target("faster", 5))
    with orch.running(projects.big_database) as side:
        size = int(side.sql("select pg_database_size(current_database())"))
    yield Row("Size of that database", {"orch": Figure([size / 1e6], "MB")})
