"""The contract's steps: what must be there, and what builds the dependencies and the fixture."""

from pydantic import Field

from orchestrator.contract.section import Section
from orchestrator.contract.values import FileName, RelativePath, Script, Seconds, Sha256, Text, Url


class ExpectedOutput(Section):
    text: Text | None = Field(default=None, description="Text that the output must contain.")


class Requirement(Section):
    run: Script = Field(description="Runs in the app's image and must exit 0.")
    expect: ExpectedOutput = Field(default_factory=ExpectedOutput.model_construct, description="What it must print.")
    timeout: Seconds = Field(default=60, description="The time it may take.")


class Download(Section):
    url: Url = Field(description="An `http` or `https` address, fetched by the host.")
    sha256: Sha256 = Field(description="The file's checksum.")
    name: FileName = Field(alias="as", description="Its name in `/downloads`.")


class Step(Section):
    run: Script = Field(description="The command.")
    inputs: list[RelativePath] | None = Field(
        default=None, description="All the files it can see, as globs. Default: every file that git does not ignore."
    )
    timeout: Seconds = Field(default=900, description="The time it may take.")


class Install(Step):
    check: Script | None = Field(default=None, description="Exits 0 when the lockfile matches the manifest.")
    outputs: list[RelativePath] = Field(default=[], description="Folders it makes in the workspace, kept off the host.")
    wheels: RelativePath | None = Field(
        default=None,
        description="A pinned requirements file. The host fetches its wheels, and pip and uv use only those.",
    )


class FixtureStep(Step):
    network: bool = Field(default=False, description="Give it a route out.")
    snapshot: bool | None = Field(default=None, description="Cache its result, or never. Default: when that is safe.")


class Migrate(FixtureStep):
    status: Script | None = Field(default=None, description="Read-only; exits 0 when all migrations are applied.")
    files: list[RelativePath] | None = Field(
        default=None, description="The migrations. Default: the usual frameworks' places."
    )
