"""Compose, with health checks every 100 ms."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.processes import Failure, run
from benchmarks.project import Project
from benchmarks.sides.stack import Stack
from benchmarks.timing import Watch


@cache
def program() -> tuple[str, ...]:
    for command in (("docker", "compose"), ("docker-compose",)):
        try:
            if not run(*command, "version", "--short").startswith("1."):
                return command
        except (Failure, FileNotFoundError):
            continue
    raise Failure("The benchmarks need Compose v2 or later. `make bench` gets it.")


def version() -> str:
    """conda-forge's build says only "dev", so its package's record is asked."""
    said = run(*program(), "version", "--short").strip()
    records = Path(shutil.which(program()[0]) or ".").parent.parent.glob("conda-meta/docker-compose-*.json")
    return next((str(json.loads(record.read_text())["version"]) for record in records), said)


@dataclass(frozen=True)
class Compose:
    project: Project
    stack: Stack

    @classmethod
    def fresh(cls, project: Project, *, builds: bool = False) -> "Compose":
        """With `builds`, there is no image yet, and `up` has to make it."""
        stack = Stack.fresh(project, app_image=f"localhost/{project.lab.name()}" if builds else None)
        document = _document(stack)
        if builds:
            build = {"context": str(project.build_context), "no_cache": True, "network": "none"}
            document["services"]["app"] |= {"build": build, "pull_policy": "build"}
        Path(stack.worktree, "compose.yaml").write_text(json.dumps(document).replace("$", "$$"))
        return cls(project, stack)

    def up(self) -> None:
        self._run("up", "--wait")
        self.project.answer.check(self.stack.port)

    def down(self) -> None:
        self._run("down", "--volumes")

    def _run(self, *arguments: str) -> None:
        run(*program(), "--progress=quiet", "--file=compose.yaml", *arguments, cwd=Path(self.stack.worktree))


@contextmanager
def running(project: Project) -> Iterator[Compose]:
    """Its health checks keep the engine busy, so it never stays up while another side is timed."""
    side = Compose.fresh(project)
    side.up()
    yield side
    side.down()


def new_environment(project: Project, watch: Watch, *, builds: bool = False) -> None:
    side = Compose.fresh(project, builds=builds)
    with watch():
        side.up()
    side.down()


def _document(stack: Stack) -> dict[str, Any]:
    def service(*test: str) -> dict[str, Any]:
        check = {"test": ["CMD", *test], "interval": "100ms", "timeout": "10s", "retries": 6000}
        return {"healthcheck": check, "labels": stack.labels, "stop_grace_period": "0s", "pull_policy": "never"}

    # Over TCP, because the entrypoint's temporary server answers on the socket.
    db = stack.db | service("pg_isready", "--host=127.0.0.1", "--username=app") | {"tmpfs": stack.tmpfs}
    # The image has no curl, and starting Python ten times a second would slow the app.
    app = stack.app | service("bash", "-c", f": </dev/tcp/127.0.0.1/{stack.app_port}")
    app |= {
        "command": ["sh", "-c", stack.script],
        "depends_on": {"db": {"condition": "service_healthy"}},
        "ports": [f"127.0.0.1:{stack.port}:{stack.app_port}"],
        "volumes": [".:/workspace"],
    }
    return {"name": stack.name, "services": {"db": db, "app": app}, "networks": {"default": {"labels": stack.labels}}}
