"""The contract as a whole."""

from typing import Annotated, Literal

from orchestrator.contract import references
from orchestrator.contract.checks import Check
from orchestrator.contract.fixed import CLEANUP, ENVIRONMENT_ID, PHASES, RESOURCES, VERSION
from orchestrator.contract.section import Section, key
from orchestrator.contract.services import Database, Service
from orchestrator.contract.steps import Download, FixtureStep, Install, Migrate, Requirement
from orchestrator.contract.values import Line, Name, RelativePath, Script, Seconds, Text, Texts


class Compose(Section):
    files: list[RelativePath] = key(default=[], description="Default: those that `docker compose` would read.")
    app: Text = key(description="The service that is the app.")
    database: Text | None = key(default=None, description="The service that is Postgres.")
    exclude: list[Text] = key(default=[], description="Services to leave out.")
    profiles: list[Text] = key(default=[], description="Profiles to turn on.")


class ComposeOnly(Section):
    """The part of a contract that must be sound before Compose files are read."""

    compose: Compose


class Task(Section):
    verify: Script | None = key(default=None, description="Exits 0, in the app container, when a task is complete.")
    timeout: Seconds = key(default=900, description="The time that command may take.")


class Drill(Section):
    a: list[Check] = key(min_length=1, description="Checks that make a change in the first environment.")
    b: list[Check] = key(min_length=1, description="Checks that make another change in the second.")
    both: list[Check] = key(default=[], description="Checks that hold in each, once both changes are made.")


class Contract(Section):
    version: Annotated[Literal[1], VERSION] = key(description="The contract format's version.")
    name: Line | None = key(default=None, description="The name in the PASS line. Default: the repository's.")
    protected_branches: Texts = key(
        default=[],
        alias="protectedBranches",
        description="Globs, protected besides `main`, `master` and the default branch.",
    )
    environment_id: Annotated[object, ENVIRONMENT_ID] = key(
        default=ENVIRONMENT_ID.value, alias="environmentId", description="Where the ID comes from."
    )
    phases: Annotated[object, PHASES] = key(default=PHASES.value, description="The phases, in order.")
    resources: Annotated[object, RESOURCES] = key(
        default=RESOURCES.value, description="What each environment has to itself."
    )
    cleanup: Annotated[object, CLEANUP] = key(default=CLEANUP.value, description="How things are removed.")
    compose: Compose | None = key(default=None, description="Take services from Compose files.")
    app: Service = key(description="The web app.")
    database: Database = key(default=Database(), description="Its Postgres.")
    services: dict[Name, Service] = key(default={}, description="Sidecars and workers, reached by name.")
    requires: list[Requirement] = key(default=[], description="The runtime that the app's image must have.")
    downloads: list[Download] = key(default=[], description="Files fetched once and checked.")
    install: Install | None = key(default=None, description="Installs the dependencies.")
    migrate: Migrate | None = key(default=None, description="Brings the schema up to date.")
    seed: FixtureStep | None = key(default=None, description="Fills a new database.")
    verify: list[Check] = key(min_length=1, description="The user path: run in order, with one cookie jar.")
    task: Task = key(default=Task(), description="How `orch task` judges work.")
    drill: Drill | None = key(default=None, description="The changes that `orch drill` makes.")

    def settle(self) -> None:
        references.check(self)
