"""Every scenario, in the order of a whole run."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from benchmarks.figures import Row
from benchmarks.projects import Projects
from benchmarks.scenarios import branches, cluster, commands, data, files, fleet, installing, living, starting


class Scenario(NamedTuple):
    run: Callable[[Projects, int], Iterable[Row]]
    rounds: int
    """The default. The slow ones have few, so that a usual run takes a quarter of an hour on two cores."""


SCENARIOS = {
    "wagtail": Scenario(branches.wagtail, 3),
    "flask": Scenario(branches.flask, 3),
    "dependency": Scenario(installing.dependency, 2),
    "variable": Scenario(installing.variable, 3),
    "small": Scenario(starting.small, 7),
    "browser": Scenario(starting.browser, 3),
    "task": Scenario(starting.task, 3),
    "data": Scenario(data.checkpoints, 3),
    "copy": Scenario(files.copied, 3),
    "files": Scenario(files.mounted, 3),
    "big": Scenario(data.big, 1),
    "living": Scenario(living.against_compose, 3),
    "cold": Scenario(starting.cold, 2),
    "commands": Scenario(commands.every_front, 9),
    "daily": Scenario(living.daily, 2),
    "fleet": Scenario(fleet.fleet, 5),
    "cluster": Scenario(cluster.wagtail, 3),
    "cluster-fleet": Scenario(cluster.fleet, 5),
}
USUAL = [name for name in SCENARIOS if name not in ("fleet", "cluster", "cluster-fleet")]
"""The fleet takes five minutes and 6 GB, and a cluster needs root, so these run only when they are named."""
