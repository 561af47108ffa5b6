"""Many environments."""

import os
import sys
from collections.abc import Iterator

from benchmarks import machine
from benchmarks.figures import Figure, Row, Target
from benchmarks.lab import engine
from benchmarks.processes import Failure, at_once, run
from benchmarks.projects import Projects
from benchmarks.sides.orch import Orch
from benchmarks.timing import Watch, interleave


def fleet(projects: Projects, rounds: int) -> Iterator[Row]:
    """The fleet is started once. `rounds` is the number of samples taken at each end."""
    yield from _burst(projects)
    count, watch = projects.sizes.environments, Watch()
    sides = [Orch.fresh(projects.small) for _ in range(count)]
    before = machine.available_megabytes()
    for number, side in enumerate(sides, 1):
        with watch("up"):
            side.ready()
        for _ in range(rounds if number in (1, count) else 0):
            with watch("ls"):
                listed = side("ls")
            if listed.count(" ready ") != number:
                raise Failure(f"`orch ls` should show {number} ready environments:\n{listed}")
    after = machine.available_megabytes()

    for lap, what, limit in (("up", f"`up`, the last and the first of {count}", 1.6), ("ls", f"`ls` with {count}", 2)):
        samples = watch.laps[lap].samples
        ends = min(rounds, len(samples) // 2)
        yield Row(what, {"Last": Figure(samples[-ends:]), "First": Figure(samples[:ends])}, Target("within", limit))
    memory = {"its containers' working set": at_once(_working_megabytes, sides, 32)}
    if before and after:
        memory["the fall in the host's available memory"] = [(before - after) / count]
    for method, samples in memory.items():
        yield Row(f"Memory for each of {count}, by {method}", {"orch": Figure(samples, "MB")}, Target("at most", 60))
    healthy = Figure([sum(at_once(_is_healthy, sides, os.cpu_count() or 1))], "environments")
    yield Row(f"`health` passes, with all {count} up", {"orch": healthy}, Target("at least", count))


def _burst(projects: Projects) -> Iterator[Row]:
    project, count = projects.small, projects.sizes.at_once

    def one_round(watch: Watch) -> None:
        sides = [Orch(project, project.lab.name(), project.path) for _ in range(count)]
        with watch(f"{count} `new` at once, each its own process"):
            at_once(lambda side: side.ready("new"), sides, count)
        for side in sides:
            run("git", "worktree", "remove", "--force", project.path.with_name(f"wt-{side.id}"), cwd=project.path)
        with watch(f"`gc` of {count} environments whose worktrees were removed"):
            sides[0]("gc", "--older-than", "1")  # The fleet needs the caches.
        if left := [side.id for side in sides if side.containers()]:
            raise Failure(f"`orch gc` left {', '.join(left)}.")

    for what, figures in interleave(1, {"orch": one_round}).items():
        yield Row(what, figures)


def _is_healthy(side: Orch) -> bool:
    try:
        side.ready("health")
    except Failure as failure:
        print(failure, file=sys.stderr)
        return False
    return True


def _working_megabytes(side: Orch) -> float:
    """What `docker stats` shows: the cgroup's usage, less the file cache that is not in use."""
    total = 0
    with engine() as api:
        for container in side.containers().values():
            memory = api.stats(container["Id"], stream=False, one_shot=True)["memory_stats"]
            total += memory["usage"] - memory["stats"].get("total_inactive_file", memory["stats"]["inactive_file"])
    return total / 1e6
