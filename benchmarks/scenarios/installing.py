"""Edits that bear on `install`, made to a running environment of the Flask app. pip runs in the container."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Row, Target
from benchmarks.processes import Failure, run
from benchmarks.project import write_contract
from benchmarks.projects import Projects
from benchmarks.sides import compose, orch
from benchmarks.timing import Watch, interleave

PACKAGES = {
    "humanize": "4.17.0",
    "inflection": "0.6.1",
    "semver": "3.2.2",
    "tabulate": "0.10.0",
    "toolz": "1.2.0",
    "xmltodict": "1.1.1",
}
"""One for each round. None needs another, or is among the app's own."""


def dependency(projects: Projects, rounds: int) -> Iterator[Row]:
    project = projects.flask
    for_orch = iter(PACKAGES)
    for_compose = iter(PACKAGES)

    def with_orch(watch: Watch) -> None:
        with orch.running(project) as side:
            package = _add(next(for_orch), side.path)
            with watch():
                side.ready()
            side("exec", "--", "python", "-c", f"import {package}")

    def with_compose(watch: Watch) -> None:
        with compose.running(project) as side:
            package = _add(next(for_compose), Path(side.stack.worktree))
            side.build_from_now(with_cache=True, script=project.script("migrate"))  # Its database has the seed's rows.
            with watch():
                side.up()
            run("docker", "exec", f"{side.stack.name}-app-1", "python", "-c", f"import {package}")

    figures = interleave(min(rounds, len(PACKAGES)), {"orch": with_orch, "Compose": with_compose})
    yield Row("`up` after one added dependency, against `up --build`", figures[""], Target("faster", 3))


def variable(projects: Projects, rounds: int) -> Iterator[Row]:
    project = projects.flask

    def one_round(watch: Watch) -> None:
        mark = project.lab.mark()
        app = project.contract["app"]
        edited = app | {"environment": app.get("environment", {}) | {"GREETING": mark}}
        write_contract(side.path, project.contract | {"app": edited})
        image = side.containers()["app"]["ImageID"]
        with watch("time"):
            side.ready()
        if side("exec", "--", "printenv", "GREETING").strip() != mark:
            raise Failure("The app does not have the variable.")
        watch.note("images", side.containers()["app"]["ImageID"] != image, "images")

    with orch.running(project) as side:
        figures = interleave(rounds, {"orch": one_round})
    yield Row("`up` after an app variable is edited", figures["time"])
    yield Row("What that `up` installs", figures["images"], Target("at most", 0))


def _add(package: str, worktree: Path) -> str:
    with (worktree / "requirements.txt").open("a") as pins:
        pins.write(f"{package}=={PACKAGES[package]}\n")
    return package
