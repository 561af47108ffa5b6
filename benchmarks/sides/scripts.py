"""testcontainers and the floor. Each is a script, timed as a whole process with its imports."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks.edits import Edit
from benchmarks.lab import SIDE_LABEL, remove_objects
from benchmarks.processes import Failure, run
from benchmarks.project import Project
from benchmarks.sides import orch
from benchmarks.sides.stack import Stack
from benchmarks.timing import Watch
from orchestrator.core.secrets import PLACEHOLDER
from orchestrator.lifecycle.data.layers import FOLDER
from orchestrator.plan.variables import PGDATA


def testcontainers(project: Project, watch: Watch) -> None:
    _launch("with_testcontainers", project, Stack.fresh(project), watch)


def snapshot_of(project: Project) -> list[str]:
    """The folders of the frozen layers that orch starts this project's database on, the top one first."""
    with orch.running(project) as side:
        mounts = {each["Destination"]: each["Source"] for each in side.containers()["db"]["Mounts"]}
    layers = [mounts[place] for place in sorted(mounts) if place.startswith("/orch/layers/")]
    if not layers:
        raise Failure("The floor needs an engine that mounts overlay volumes.")
    return layers[1:]


def floor(
    project: Project, snapshot: list[str], watch: Watch, steps: Sequence[str] = (), edit: Edit | None = None
) -> None:
    """The steps run in the app's own container, before it serves."""
    stack = Stack.fresh(project, password=PLACEHOLDER)
    if edit:
        edit.apply(Path(stack.worktree), project.lab.mark())
    entrypoint = ["postgres", "-D", PGDATA, "--listen_addresses=*"]
    db = {"image": stack.db["image"], "entrypoint": entrypoint, "layers": snapshot, "folder": FOLDER}
    _launch("with_bare_calls", project, replace(stack, db=db, script=project.script(*steps)), watch)


def _launch(script: str, project: Project, stack: Stack, watch: Watch) -> None:
    with watch():
        run(sys.executable, "-m", f"{__package__}.{script}", json.dumps(asdict(stack)), cwd=Path(__file__).parents[2])
    project.answer.check(stack.port)
    remove_objects(f"{SIDE_LABEL}={stack.name}")
