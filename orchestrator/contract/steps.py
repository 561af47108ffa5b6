"""The contract's steps: what must be there, and what builds the dependencies and the fixture."""

from orchestrator.contract.section import Section, key
from orchestrator.contract.values import FileName, RelativePath, Script, Seconds, Sha256, Text, Url


class ExpectedOutput(Section):
    text: Text | None = key(default=None, description="Text that the output must contain.")


class Requirement(Section):
    run: Script = key(description="Runs in the app's image and must exit 0.")
    expect: ExpectedOutput = key(default=ExpectedOutput(), description="What it must print.")
    timeout: Seconds = key(default=60, description="The time it may take.")


class Download(Section):
    url: Url = key(description="An `http` or `https` address, fetched by the host.")
    sha256: Sha256 = key(description="The file's checksum.")
    name: FileName = key(alias="as", description="Its name in `/downloads`.")


class Step(Section):
    run: Script = key(description="The command.")
    inputs: list[RelativePath] | None = key(
        default=None, description="All the files it can see, as globs. Default: every file that git does not ignore."
    )
    timeout: Seconds = key(default=900, description="The time it may take.")


class Install(Step):
    check: Script | None = key(default=None, description="Exits 0 when the lockfile matches the manifest.")
    outputs: list[RelativePath] = key(default=[], description="Folders it makes in the workspace, kept off the host.")
    wheels: RelativePath | None = key(
        default=None,
        description="A pinned requirements file. The host fetches its wheels, and pip and uv use only those.",
    )


class FixtureStep(Step):
    network: bool = key(default=False, description="Give it a route out.")
    snapshot: bool | None = key(default=None, description="Cache its result, or never. Default: when that is safe.")


class Migrate(FixtureStep):
    status: Script | None = key(default=None, description="Read-only; exits 0 when all migrations are applied.")
    files: list[RelativePath] | None = key(
        default=None, description="The migrations, never edited once applied. Default: the usual frameworks' places."
    )
