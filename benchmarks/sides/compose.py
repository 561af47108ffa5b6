"""Compose, with health checks every 100 ms."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.processes import Failure, run
from benchmarks.project import Project
from benchmarks.sides import images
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
    def fresh(cls, project: Project) -> "Compose":
        side = cls(project, Stack.fresh(project))
        side._write(_document(side.stack))
        return side

    def build_from_now(self, *, with_cache: bool, script: str | None = None) -> None:
        """From now on `up` builds the app's image, from the worktree's requirements as they are at this moment."""
        document = _document(replace(self.stack, script=script or self.stack.script))
        build = {"context": str(images.context(self.project, Path(self.stack.worktree))), "no_cache": not with_cache}
        image = f"localhost/{self.project.lab.name()}"
        document["services"]["app"] |= {"image": image, "build": build, "pull_policy": "build"}
        self._write(document)

    def up(self) -> None:
        self._run("up", "--wait")
        self.project.answer.check(self.stack.port)

    def down(self) -> None:
        self._run("down", "--volumes")

    def _write(self, document: dict[str, Any]) -> None:
        Path(self.stack.worktree, "compose.yaml").write_text(json.dumps(document).replace("$", "$$"))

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
    side = Compose.fresh(project)
    if builds:
        side.build_from_now(with_cache=False)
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
