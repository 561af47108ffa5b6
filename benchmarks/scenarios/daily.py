"""Each daily and data command, on a small and a large project. These have no targets."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from benchmarks.figures import Row
from benchmarks.processes import run
from benchmarks.project import Project
from benchmarks.projects import Projects
from benchmarks.sides import orch
from benchmarks.timing import Watch, interleave

_PLAIN = {
    "run": ["run", "--", "true"],
    "psql": ["psql", "-c", "select count(*) from customers"],
    "logs": ["logs"],
    "screenshot": ["screenshot", "--path", "/customers"],
    "exec --scratch-db": ["exec", "--scratch-db", "--", "true"],
    "checkpoint": ["checkpoint", "saved"],
    "report": ["report"],
    "doctor": ["doctor"],
}


def commands(projects: Projects, rounds: int) -> Iterator[Row]:
    return _on_both(projects, rounds, _commands)


def copy(projects: Projects, rounds: int) -> Iterator[Row]:
    return _on_both(projects, rounds, _copy)


def _on_both(projects: Projects, rounds: int, one_round: Callable[[Project, Watch], None]) -> Iterator[Row]:
    sides = {"Large project": partial(one_round, projects.large), "Small project": partial(one_round, projects.small)}
    return (Row(what, figures) for what, figures in interleave(rounds, sides).items())


def _commands(project: Project, watch: Watch) -> None:
    with orch.running(project) as side:
        fork, file = replace(side, id=project.lab.name()), project.lab.folder / project.lab.name()
        laps: dict[str, Callable[[], object]] = {f"`{name}`": partial(side, *words) for name, words in _PLAIN.items()}
        laps |= {
            "`cp`, out": partial(side, "cp", "app:web.py", file),
            "`cp`, in": partial(side, "cp", file, "app:/tmp/web.py"),
            "`restore`": partial(side.ready, "restore", "saved"),
            "`new --from`": partial(fork.ready, "new", "--from", side.id),
            "`down --worktree`": partial(side, "down", fork.id, "--worktree"),
            "`stop`": partial(side, "stop"),
            "`up` after `stop`": side.ready,
        }
        for what, action in laps.items():
            with watch(what):
                action()
        run("docker", "kill", side.containers()["app"]["Id"])
        with watch("`repair` of a killed app"):
            side.ready("repair")
    (side.path / "orch.yml").unlink()
    with watch("`init`"):
        side("init")


def _copy(project: Project, watch: Watch) -> None:
    """On a protected branch, the container gets a copy of the files."""
    side = orch.Orch(project, project.lab.name(), project.path)
    with watch("Copy mode, the first `up`"):
        side.ready()
    with (project.path / "web.py").open("a") as source:
        source.write(f"# {side.id}\n")
    with watch("Copy mode, `up` after one edit"):
        side.ready()
    side.down()
    run("git", "restore", "web.py", cwd=project.path)
