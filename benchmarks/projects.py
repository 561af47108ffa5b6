"""The projects that the scenarios share. Each is made when it is first needed."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.fixtures import from_tests
from benchmarks.lab import Lab
from benchmarks.project import Project, answer_check, read_contract
from benchmarks.sides import orch

SHOP = Path(__file__).with_name("shop")


@dataclass(frozen=True)
class Sizes:
    big_orders: int
    large_orders: int
    files: int
    environments: int
    at_once: int


FULL = Sizes(big_orders=3_000_000, large_orders=300_000, files=50_000, environments=100, at_once=8)
QUICK = Sizes(big_orders=10_000, large_orders=1_000, files=200, environments=3, at_once=2)


@dataclass
class Projects:
    lab: Lab
    sizes: Sizes

    def shop(self, *, orders: int = 200, files: int = 0, with_inputs: bool = True) -> Project:
        """A new clone of the small app, for which nothing is cached."""
        path = self.lab.folder / self.lab.name()
        shutil.copytree(SHOP, path, ignore=shutil.ignore_patterns("__pycache__"))
        for number in range(files):
            file = path / f"src/part{number // 2500}/module{number // 50}/file{number}.txt"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"This is file {number}.\n" * 40)
        contract = read_contract(path)
        contract["seed"]["run"] = f"python manage.py seed {orders}"
        for step in () if with_inputs else ("install", "migrate", "seed"):
            del contract[step]["inputs"]
        return Project.commit(self.lab, path, contract)

    def fetch(self, *, with_wagtail: bool) -> set[str]:
        """Gets all that needs a package index, and returns the base images."""
        wanted = [self.shop(), *([self.wagtail] if with_wagtail else [])]
        for project in wanted:
            project.fetch_wheels()
        return {project.image(section) for project in wanted for section in ("app", "database")}

    @cached_property
    def small(self) -> Project:
        return orch.warmed(self.shop())

    @cached_property
    def big_database(self) -> Project:
        return orch.warmed(self.shop(orders=self.sizes.big_orders))

    @cached_property
    def large(self) -> Project:
        """Many files, and a larger database."""
        return orch.warmed(self.shop(orders=self.sizes.large_orders, files=self.sizes.files))

    @cached_property
    def wagtail(self) -> Project:
        """Not yet warmed. It keeps only the steps and the check that the peers run too."""
        path = self.lab.folder / self.lab.name()
        from_tests("wagtail").write_project(path)
        contract = read_contract(path)
        contract["verify"] = [answer_check("/", "Home")]  # The page's title, which a migration stored.
        del contract["migrate"]["status"]
        return Project.commit(self.lab, path, contract)
