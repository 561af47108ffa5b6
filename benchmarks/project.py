"""A repository under test. Its contract is the one description from which every side takes its images and steps."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from benchmarks.answer import Answer
from benchmarks.lab import Lab
from benchmarks.processes import run
from orchestrator.core.settings import Settings

Contract = dict[str, Any]


@dataclass(eq=False)
class Project:
    lab: Lab
    path: Path
    contract: Contract
    answer: Answer
    start: str = "main"
    """The commit that its worktrees start from."""

    def with_check(self, check: Contract) -> "Project":
        """A branch of the same clone, which therefore has the same caches."""
        name = self.lab.name()
        path = self.worktree(name)
        contract = self.contract | {"verify": [*self.contract["verify"], check]}
        write_contract(path, contract)
        commit(path)
        return replace(self, contract=contract, start=name)

    def worktree(self, name: str) -> Path:
        path = self.path.with_name(name)
        run("git", "worktree", "add", "--quiet", "-b", name, path, self.start, cwd=self.path)
        return path

    def image(self, section: str) -> str:
        """The image that orch runs for `app` or `database`, so that the peers run it too."""
        name: str = self.contract.get(section, {}).get("image", "postgres:17")
        return Settings.load().images.get(name, name)

    def command(self, section: str, key: str = "run") -> str:
        command = self.contract[section][key]
        return command if isinstance(command, str) else shlex.join(command)

    def script(self, *steps: str) -> str:
        """Runs the steps, and then serves."""
        scripts = [f"({self.command(step)}\n)" for step in steps]  # One may have several lines.
        return " && ".join([*scripts, f"exec env {self.command('app', 'command')}"])  # It may set variables.


def make_repository(path: Path) -> None:
    (path / ".gitignore").write_text("__pycache__/\n")
    run("git", "init", "--quiet", "--initial-branch=main", path)
    run("git", "config", "gc.auto", "0", cwd=path)  # It would run in the background, during a lap.


def read_contract(path: Path) -> Contract:
    return dict(yaml.safe_load((path / "orch.yml").read_text()))


def write_contract(path: Path, contract: Contract) -> None:
    (path / "orch.yml").write_text(yaml.safe_dump(contract, sort_keys=False))


def commit(path: Path) -> None:
    run("git", "add", "--all", cwd=path)
    run("git", "commit", "--quiet", "--message=Change the project", cwd=path)
