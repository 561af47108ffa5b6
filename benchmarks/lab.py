"""The temporary place that a run works in, and the removal of all that it made."""

import itertools
import os
import secrets
import signal
import socket
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path

import docker

from benchmarks.processes import at_once

RUN_LABEL = "orch-benchmark.run"
SIDE_LABEL = "orch-benchmark.side"
_GIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"} | {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "Benchmark"), ("EMAIL", "benchmark@example.test"))
}


@dataclass
class Lab:
    folder: Path
    token: str = field(default_factory=lambda: secrets.token_hex(4))
    _numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    @property
    def home(self) -> Path:
        return self.folder / "home"

    def name(self) -> str:
        """One that nothing on the engine has had."""
        return f"bench-{self.token}-{next(self._numbers)}"

    def labels(self, name: str) -> dict[str, str]:
        """For the objects of one peer's environment."""
        return {RUN_LABEL: self.token, SIDE_LABEL: name}

    def remove_environments(self) -> None:
        for label in (f"orch.home={self.home}", f"{RUN_LABEL}={self.token}"):
            remove_objects(label)

    def mark(self) -> str:
        """A word that no file has had, and that can name a module or a table."""
        return self.name().replace("-", "_")

    def remove_caches(self) -> None:
        remove_objects(f"orch.cache.home={self.home}")
        with engine() as api:
            for label in (f"orch.cache.home={self.home}", f"{RUN_LABEL}={self.token}"):
                # Only images without children are listed, so a parent shows once its child has gone.
                while images := api.images(filters={"label": label}):
                    parents = {each["ParentId"] for each in api.images(all=True, filters={"label": label})}
                    for image in (each for each in images if each["Id"] not in parents):
                        api.remove_image(image["Id"], force=True, noprune=True)


@contextmanager
def opened() -> Iterator[Lab]:
    """Sets this process's variables, which every side then inherits."""
    with tempfile.TemporaryDirectory(prefix="orch-bench-") as folder:
        lab = Lab(Path(folder).resolve())
        for name in [name for name in os.environ if name.startswith(("GIT_", "COMPOSE_"))]:
            del os.environ[name]
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.update(_GIT, ORCH_HOME=str(lab.home), TESTCONTAINERS_RYUK_DISABLED="true")
        yield lab


@contextmanager
def swept(lab: Lab) -> Iterator[None]:
    """Leaves the current engine as it was. From then on the process is only clearing up, and Ctrl-C is ignored."""
    try:
        yield
    finally:
        for sign in (signal.SIGINT, signal.SIGTERM):
            signal.signal(sign, signal.SIG_IGN)
        lab.remove_environments()
        lab.remove_caches()


def engine() -> closing[docker.APIClient]:
    return closing(docker.from_env(timeout=600).api)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def remove_objects(label: str) -> None:
    """The containers, networks and volumes that have exactly this label."""

    def remove_container(identifier: str) -> None:
        with engine() as own:
            try:
                own.remove_container(identifier, force=True, v=True)
            except docker.errors.APIError as error:
                # The engine itself may be removing that of an interrupted build.
                if error.status_code not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                    raise

    filters = {"label": label}
    with engine() as api:
        at_once(remove_container, [each["Id"] for each in api.containers(all=True, filters=filters)])
        for network in api.networks(filters=filters):
            api.remove_network(network["Id"])
        for volume in api.volumes(filters=filters)["Volumes"] or ():
            api.remove_volume(volume["Name"])
