"""testcontainers and the floor. Each is a script, timed as a whole process with its imports."""

import json
import sys
from dataclasses import asdict, replace
from pathlib import Path

from orchestrator.lifecycle.data.database import PGDATA

from benchmarks.lab import SIDE_LABEL, remove_objects
from benchmarks.processes import run
from benchmarks.project import Project
from benchmarks.sides import orch
from benchmarks.sides.stack import Stack
from benchmarks.timing import Watch
from orchestrator.core.secrets import PLACEHOLDER


def testcontainers(project: Project, watch: Watch) -> None:
    _launch("with_testcontainers", project, Stack.fresh(project), watch)


def snapshot_of(project: Project) -> str:
    """The committed image that orch starts this project's database from."""
    with orch.running(project) as side:
        return str(side.containers()["db"]["ImageID"])


def floor(project: Project, snapshot: str, watch: Watch) -> None:
    stack = Stack.fresh(project, password=PLACEHOLDER)
    db = {"image": snapshot, "user": "postgres", "entrypoint": ["postgres", "-D", PGDATA, "--listen_addresses=*"]}
    _launch(
        "with_bare_calls", project, replace(stack, db=db, script=f"exec {project.command('app', 'command')}"), watch
    )


def _launch(script: str, project: Project, stack: Stack, watch: Watch) -> None:
    with watch():
        run(sys.executable, "-m", f"{__package__}.{script}", json.dumps(asdict(stack)), cwd=Path(__file__).parents[2])
        project.answer.check(stack.port)
    remove_objects(f"{SIDE_LABEL}={stack.name}")
