"""Every scenario, in the order of a whole run."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from benchmarks.figures import Row
from benchmarks.projects import Projects
from benchmarks.scenarios import commands, daily, living, scale, starting


class Scenario(NamedTuple):
    run: Callable[[Projects, int], Iterable[Row]]
    rounds: int
    """The default. The slow ones have few, so that a whole run takes 20 to 30 minutes on two cores."""


SCENARIOS = {
    "small": Scenario(starting.small, 15),
    "ready": Scenario(living.ready, 7),
    "reset": Scenario(living.reset, 7),
    "down": Scenario(living.down, 7),
    "cold": Scenario(starting.cold, 9),
    "commands": Scenario(commands.quick, 15),
    "api": Scenario(commands.through_api, 31),
    "mcp": Scenario(commands.through_mcp, 31),
    "files": Scenario(scale.files, 15),
    "big": Scenario(starting.big, 3),
    "big-read": Scenario(starting.big_read, 2),
    "wagtail": Scenario(starting.wagtail, 2),
    "browser": Scenario(starting.browser, 3),
    "copy": Scenario(daily.copy, 2),
    "daily": Scenario(daily.commands, 2),
    "burst": Scenario(scale.burst, 2),
    "fleet": Scenario(scale.fleet, 5),
}
