"""The contract as a whole."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from orchestrator.contract import references
from orchestrator.contract.checks import Check
from orchestrator.contract.fixed import CLEANUP, ENVIRONMENT_ID, PHASES, RESOURCES, VERSION
from orchestrator.contract.section import Invalid, Section
from orchestrator.contract.services import Database, Service
from orchestrator.contract.steps import Download, FixtureStep, Install, Migrate, Requirement
from orchestrator.contract.values import Line, Name, RelativePath, Script, Seconds, Text, Texts


class Compose(Section):
    files: list[RelativePath] = Field(default=[], description="Default: those that `docker compose` would read.")
    app: Text = Field(description="The service that is the app.")
    database: Text | None = Field(default=None, description="The service that is Postgres.")
    exclude: list[Text] = Field(default=[], description="Services to leave out.")
    profiles: list[Text] = Field(default=[], description="Profiles to turn on.")


class Task(Section):
    verify: Script | None = Field(default=None, description="Exits 0, in the app container, when a task is complete.")
    timeout: Seconds = Field(default=900, description="The time that command may take.")


class Drill(Section):
    a: list[Check] = Field(min_length=1, description="Checks that make a change in the first environment.")
    b: list[Check] = Field(min_length=1, description="Checks that make another change in the second.")
    both: list[Check] = Field(default=[], description="Checks that hold in each, once both changes are made.")


class Contract(Section):
    version: Annotated[Literal[1], VERSION] = Field(description="The contract format's version.")
    name: Line | None = Field(default=None, description="The name in the PASS line. Default: the repository's.")
    protected_branches: Texts = Field(
        default=[],
        alias="protectedBranches",
        description="Globs, protected besides `main`, `master` and the default branch.",
    )
    environment_id: Annotated[object, ENVIRONMENT_ID] = Field(
        default=ENVIRONMENT_ID.value, alias="environmentId", description="Where the ID comes from."
    )
    phases: Annotated[object, PHASES] = Field(default=PHASES.value, description="The phases, in order.")
    resources: Annotated[object, RESOURCES] = Field(
        default=RESOURCES.value, description="What each environment has to itself."
    )
    cleanup: Annotated[object, CLEANUP] = Field(default=CLEANUP.value, description="How things are removed.")
    compose: Compose | None = Field(default=None, description="Take services from Compose files.")
    app: Service = Field(description="The web app.")
    database: Database = Field(default_factory=Database.model_construct, description="Its Postgres.")
    services: dict[Name, Service] = Field(default={}, description="Sidecars and workers, reached by name.")
    requires: list[Requirement] = Field(default=[], description="The runtime that the app's image must have.")
    downloads: list[Download] = Field(default=[], description="Files fetched once and checked.")
    install: Install | None = Field(default=None, description="Installs the dependencies.")
    migrate: Migrate | None = Field(default=None, description="Brings the schema up to date.")
    seed: FixtureStep | None = Field(default=None, description="Fills a new database.")
    verify: list[Check] = Field(min_length=1, description="The user path: run in order, with one cookie jar.")
    task: Task = Field(default_factory=Task.model_construct, description="How `orch task` judges work.")
    drill: Drill | None = Field(default=None, description="The changes that `orch drill` makes.")

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if not self.app.image and self.app.build is None:
            raise Invalid("needs an `image` or a `build`", "app")
        services = {"app": self.app, **self.services}
        references.validate_service_names(self.services)
        references.validate_dependencies(services)
        references.validate_checks(self.verify, services, "verify")
        for part, checks in self.drill or ():
            references.validate_checks(checks, services, "drill", part)
        references.validate_unique([download.name for download in self.downloads], "download", "as", "downloads")
        return self
