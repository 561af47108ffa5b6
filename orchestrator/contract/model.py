"""The contract as a whole."""

from typing import Literal

from pydantic import Field

from orchestrator.contract.checks import Check
from orchestrator.contract.services import Database, Service
from orchestrator.contract.steps import Download, FixtureStep, Install, Migrate, Requirement
from orchestrator.contract.values import Command, Name, RelativePath, Seconds, Section, Text


class Compose(Section):
    files: list[RelativePath] = Field([], description="Default: those that `docker compose` would read.")
    app: Text = Field(description="The service that is the app.")
    database: Text | None = Field(None, description="The service that is Postgres.")
    exclude: list[Text] = Field([], description="Services to leave out.")
    profiles: list[Text] = Field([], description="Profiles to turn on.")


class Task(Section):
    verify: Command | None = Field(None, description="Exits 0, in the app container, when a task is complete.")
    timeout: Seconds = Field(900, description="The time that command may take.")


class Drill(Section):
    a: list[Check] = Field(min_length=1, description="Checks that make a change in the first environment.")
    b: list[Check] = Field(min_length=1, description="Checks that make another change in the second.")
    both: list[Check] = Field([], description="Checks that hold in each, once both changes are made.")


class Contract(Section):
    version: Literal[1] = Field(description="The contract format's version.")
    name: Text | None = Field(None, description="The name in the PASS line. Default: the repository's.")
    protected_branches: list[Text] = Field(
        [], alias="protectedBranches", description="Globs, protected besides `main`, `master` and the default branch."
    )
    compose: Compose | None = Field(None, description="Take services from Compose files.")
    app: Service = Field(description="The web app.")
    database: Database = Field(default_factory=Database, description="Its Postgres.")
    services: dict[Name, Service] = Field({}, description="Sidecars and workers, reached by name.")
    requires: list[Requirement] = Field([], description="The runtime that the app's image must have.")
    downloads: list[Download] = Field([], description="Files fetched once and checked.")
    install: Install | None = Field(None, description="Installs the dependencies.")
    migrate: Migrate | None = Field(None, description="Brings the schema up to date.")
    seed: FixtureStep | None = Field(None, description="Fills a new database.")
    verify: list[Check] = Field(min_length=1, description="The user path: run in order, with one cookie jar.")
    task: Task = Field(default_factory=Task, description="How `orch task` judges work.")
    drill: Drill | None = Field(None, description="The changes that `orch drill` makes.")
