"""A new environment of a real app, on a branch that differs from every earlier one."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.apps.app import App
from benchmarks.apps.ihatemoney import I_HATE_MONEY
from benchmarks.apps.wagtail import WAGTAIL
from benchmarks.figures import Row, Target
from benchmarks.processes import Failure
from benchmarks.project import Project
from benchmarks.projects import Projects
from benchmarks.sides import compose, orch, scripts
from benchmarks.timing import Watch, interleave

_ON_A_LATER_DAY = Path(orch.__file__).with_name("on_a_later_day.py")


def wagtail(projects: Projects, rounds: int) -> Iterator[Row]:
    return _each_edit(WAGTAIL, projects.wagtail, rounds)


def flask(projects: Projects, rounds: int) -> Iterator[Row]:
    return _each_edit(I_HATE_MONEY, projects.flask, rounds)


def _each_edit(app: App, project: Project, rounds: int) -> Iterator[Row]:
    """Compose migrates and seeds from nothing whatever the edit, so every row shares its samples, which have none."""
    after = partial(orch.new_environment, project)
    cases = {
        "no edit": (after, 6),
        "one line in a template": (partial(after, edit=app.template), 5),
        "one line in a view": (partial(after, edit=app.view), 3),
        "one added migration": (partial(after, edit=app.migration), 3),
        "the first of the next day": (partial(_next_day, project, count(1)), 3),
    }
    seeded = scripts.snapshot_of(project)
    on_migrated = partial(scripts.floor, project, seeded[1:])
    floors = {
        "only the server": (partial(scripts.floor, project, seeded), 6),
        "the seed, then the server": (partial(on_migrated, steps=["seed"]), 3),
        "a migration, then both": (partial(on_migrated, steps=["migrate", "seed"], edit=app.migration), 3),
    }
    sides = {case: side for case, (side, _) in (cases | floors).items()}
    figures = interleave(rounds, sides | {"Compose": partial(compose.new_environment, project)})[""]
    for case, (_, speedup) in (cases | floors).items():
        both = {"orch" if case in cases else "Floor": figures[case], "Compose": figures["Compose"]}
        yield Row(f"{app.name}, {case}", both, Target("faster", speedup))


def _next_day(project: Project, days: Iterator[int], watch: Watch) -> None:
    side = replace(orch.Orch.fresh(project), program=(sys.executable, "-P", _ON_A_LATER_DAY, str(next(days))))
    with watch():
        receipt = side.ready()
    if receipt["reused"]["seed"]:
        raise Failure("The seed did not run again, so orch did not take it for another day.")
    side.down()
