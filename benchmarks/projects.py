"""The projects that the scenarios share. Each is made when it is first needed, and then has warm caches."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.answer import Answer
from benchmarks.apps.app import App
from benchmarks.apps.ihatemoney import I_HATE_MONEY
from benchmarks.apps.wagtail import WAGTAIL
from benchmarks.lab import Lab
from benchmarks.processes import ORCH, run
from benchmarks.project import Project, commit, make_repository, read_contract, write_contract
from benchmarks.sides import orch

SHOP = Path(__file__).with_name("shop")


@dataclass(frozen=True)
class Sizes:
    orders: int
    files: int
    environments: int
    at_once: int


FULL = Sizes(orders=3_000_000, files=50_000, environments=100, at_once=8)
QUICK = Sizes(orders=10_000, files=200, environments=3, at_once=2)


@dataclass
class Projects:
    lab: Lab
    sizes: Sizes

    @cached_property
    def small(self) -> Project:
        return orch.warmed(self.shop())

    @cached_property
    def big_database(self) -> Project:
        return orch.warmed(self.shop(orders=self.sizes.orders))

    @cached_property
    def many_files(self) -> Project:
        return orch.warmed(self.shop(files=self.sizes.files))

    @cached_property
    def wagtail(self) -> Project:
        return orch.warmed(self.real(WAGTAIL))

    @cached_property
    def flask(self) -> Project:
        return orch.warmed(self.real(I_HATE_MONEY))

    def shop(self, *, orders: int = 200, files: int = 0) -> Project:
        """A new clone of the small app, for which nothing is cached."""
        path = self.lab.folder / self.lab.name()
        shutil.copytree(SHOP, path, ignore=shutil.ignore_patterns("__pycache__"))
        for number in range(files):
            file = path / f"src/part{number // 2500}/module{number // 50}/file{number}.txt"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"This is file {number}.\n" * 40)
        make_repository(path)
        contract = read_contract(path) | {"seed": {"run": f"python manage.py seed {orders}"}}
        write_contract(path, contract)
        commit(path)
        check = contract["verify"][0]
        return Project(self.lab, path, contract, Answer(check["http"], check["expect"]["text"]))

    def real(self, app: App) -> Project:
        """A new clone, under the contract that `orch init` writes for it."""
        path = self.lab.folder / self.lab.name()
        app.write(path)
        (path / ".python-version").write_text("3.13\n")
        make_repository(path)
        run(ORCH, "init", cwd=path)
        if app.additions:
            write_contract(path, read_contract(path) | dict(app.additions))
        commit(path)
        return Project(self.lab, path, read_contract(path), app.answer)
