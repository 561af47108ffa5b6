"""A repository under test. Its contract is the one description from which every side takes its images and steps."""

import shlex
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from benchmarks.answer import Answer
from benchmarks.lab import RUN_LABEL, Lab
from benchmarks.processes import run
from orchestrator.core import cache
from orchestrator.core.settings import Settings
from orchestrator.lifecycle.images import wheels

Contract = dict[str, Any]


@dataclass
class Project:
    lab: Lab
    path: Path
    contract: Contract
    start: str = "main"
    """The commit that its worktrees start from."""

    @classmethod
    def commit(cls, lab: Lab, path: Path, contract: Contract) -> "Project":
        """Makes a repository of the files at `path`, with this contract."""
        _write_contract(path, contract)
        run("git", "init", "--quiet", "--initial-branch=main", path)
        run("git", "config", "gc.auto", "0", cwd=path)  # It would run in the background, during a lap.
        _commit(path)
        return cls(lab, path, contract)

    def with_checks(self, *checks: Contract) -> "Project":
        """A branch of the same clone, which therefore has the same caches. The first check is the answer."""
        path, contract = self.worktree(name := self.lab.name()), self.contract | {"verify": list(checks)}
        _write_contract(path, contract)
        _commit(path)
        return Project(self.lab, self.path, contract, name)

    def worktree(self, name: str) -> Path:
        path = self.path.with_name(name)
        run("git", "worktree", "add", "--quiet", "-b", name, path, self.start, cwd=self.path)
        return path

    @property
    def answer(self) -> Answer:
        check = self.contract["verify"][0]
        return Answer(check["http"], check["expect"]["text"])

    def image(self, section: str) -> str:
        """The image that orch runs for `app` or `database`, so that the peers run it too."""
        name: str = self.contract.get(section, {}).get("image", "postgres:17")
        return Settings.load().images.get(name, name)

    def command(self, section: str, key: str = "run") -> str:
        command = self.contract[section][key]
        return command if isinstance(command, str) else shlex.join(command)

    def fetch_wheels(self) -> list[Path]:
        """Through orch's cache, which needs no index once it has them. So no side's time holds a download."""
        label = f"--label={RUN_LABEL}={self.lab.token}"
        target = run("docker", "run", "--rm", "--network=none", label, self.image("app"), *wheels.PROBE)
        lock = (self.path / self.contract["install"]["wheels"]).read_bytes()
        return wheels.fetch(lock, target, cache.folder("wheels"), lambda _: None)

    @cached_property
    def build_context(self) -> Path:
        """Installs the dependencies in as few build steps as there can be."""
        context, install = self.lab.folder / self.lab.name(), self.contract["install"]
        (context / "wheels").mkdir(parents=True)
        # Every layer inherits the label from here, so those of an interrupted build are found too.
        base = self._build(context, f"FROM {self.image('app')}\nLABEL {RUN_LABEL}={self.lab.token}")
        for wheel in self.fetch_wheels():
            shutil.copy(wheel, context / "wheels")
        shutil.copy(self.path / install["wheels"], context)
        offline = "export PIP_NO_INDEX=1 PIP_FIND_LINKS=/build/wheels PIP_NO_CACHE_DIR=1"
        steps = [f"FROM {base}", "COPY . /build", f"RUN cd /build && {offline} && {self.command('install')}"]
        (context / "Dockerfile").write_text("\n".join(steps))
        return context

    @cached_property
    def app_image(self) -> str:
        """The peers' image, with the dependencies baked in."""
        return self._build(self.build_context)

    def _build(self, context: Path, dockerfile: str | None = None) -> str:
        if dockerfile:
            (context / "Dockerfile").write_text(dockerfile)
        tag = f"localhost/{self.lab.name()}"
        run("docker", "build", "--quiet", "--force-rm", "--network=none", "--tag", tag, context)
        return tag


def read_contract(path: Path) -> Contract:
    return dict(yaml.safe_load((path / "orch.yml").read_text()))


def answer_check(path: str, text: str) -> Contract:
    return {"name": "answer", "http": path, "expect": {"text": text}}


def _write_contract(path: Path, contract: Contract) -> None:
    (path / "orch.yml").write_text(yaml.safe_dump(contract, sort_keys=False))


def _commit(path: Path) -> None:
    run("git", "add", "--all", cwd=path)
    run("git", "commit", "--quiet", "--message=Set up the project", cwd=path)
