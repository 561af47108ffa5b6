"""The contract's containers: the app, its sidecars and the database."""

import posixpath
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from orchestrator.contract.compose import syntax
from orchestrator.contract.compose.options import Options, Pairs, ServiceOptions
from orchestrator.contract.section import Section, short_forms
from orchestrator.contract.values import (
    Command,
    Name,
    Port,
    RelativePath,
    Seconds,
    Text,
    each_matching,
    matching,
    relative_path,
)

# Dots and dashes are in use: `discovery.type`.
_VARIABLES = each_matching(r"[^\s=\0$]+", ", which cannot be a variable's name")
_HOST_VARIABLES = each_matching(r"[A-Za-z_][A-Za-z0-9_]*", ", which is not the name of one variable")
_SCRIPT_NAME = matching("text", r"(?!\.\.$)[^/]+", "a file's name, or `.` for the whole folder")


def _in_worktree(path: str) -> str:
    try:
        return relative_path(path)
    except ValueError as error:
        raise ValueError(f"has `{path}`, which {error}") from None


def _working_dir(path: str) -> str:
    return posixpath.normpath(path) if path.startswith("/") else relative_path(path)


class Build(Section):
    context: RelativePath = Field(default=".", description="The build's folder, from the worktree's root.")
    dockerfile: Text = Field(default="Dockerfile", description="The Dockerfile, from the context.")
    args: Pairs = Field(default={}, description="Build arguments.")
    target: Text | None = Field(default=None, description="The stage to build.")

    @model_validator(mode="after")
    def _validate(self) -> Self:
        _in_worktree(posixpath.join(self.context, self.dockerfile))
        return self


class Volume(Section):
    type: Literal["bind", "volume", "tmpfs"] = Field(description="A worktree path, a volume, or memory.")
    source: Text | None = Field(default=None, description="A path from the worktree's root, or a volume's name.")
    target: Annotated[Text, AfterValidator(syntax.container_path)] = Field(
        description="The absolute path in the container."
    )
    read_only: bool = Field(default=False, description="Mount it read-only.")

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if self.type == "bind":
            if not self.source:
                raise ValueError("is a bind, so it needs a `source`")
            source = _in_worktree(self.source)
            vars(self)["source"] = source
            if source.split("/")[0] == ".git" and not self.read_only:
                raise ValueError("would let the container change the repository; mount it read-only")
        elif self.source and self.type == "tmpfs":
            raise ValueError("is a tmpfs, which has no `source`")
        elif self.source and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", self.source):
            raise ValueError(f"has `{self.source}`, which is not a volume's name; a path starts with ./")
        return self


class Healthcheck(Section):
    """orch tries it as often as it can. `interval`, `retries` and `start_period` say how long to keep trying."""

    test: Annotated[Command, BeforeValidator(syntax.health_test)] = Field(
        description="Exits 0 when the service is healthy. A list may start with `CMD`, `CMD-SHELL` or `NONE`."
    )
    timeout: Seconds = Field(default=30, description="The time that one try may take.")
    interval: Seconds | None = Field(default=None, description="Times `retries`, the time it may keep failing.")
    retries: int = Field(default=3, ge=0, description="See `interval`.")
    start_period: Seconds | None = Field(default=None, description="Further time that it may keep failing.")
    start_interval: Seconds | None = Field(default=None, description="Accepted; orch tries more often than this.")
    disable: bool = Field(default=False, description="Switches the check off.")


class Dependency(Section):
    condition: Literal["service_started", "service_healthy", "service_completed_successfully"] = Field(
        default="service_started", description="What to wait for."
    )


BuildOrFolder = Annotated[Build | None, short_forms(syntax.build, Build | str | None)]
Mount = Annotated[Volume, short_forms(syntax.volume, Volume | str)]
Variables = dict[str, Text | None]


class Service(ServiceOptions):
    """A container. One with neither `image` nor `build` is a worker: it gets the app's image, files and variables."""

    image: Text | None = Field(default=None, description="The image to run.")
    build: BuildOrFolder = Field(default=None, description="How to build the image, or just its folder.")
    command: Command | None = Field(default=None, description="What to run. Default: the image's command.")
    entrypoint: Command | None = Field(default=None, description="Replaces the image's entrypoint.")
    port: Port | None = Field(default=None, description="The port it listens on; published on the engine's loopback.")
    ports: Annotated[list[Port], short_forms(syntax.ports, list[int | str | dict[str, Any]])] = Field(
        default=[], description="Further ports to publish; orch picks the host's side. The first is the default `port`."
    )
    scheme: Text | None = Field(
        default=None, description="The scheme of `<SERVICE>_URL`. Default: guessed from the port."
    )
    aliases: list[Text] = Field(default=[], description="Further host names.")
    env_file: Annotated[list[RelativePath], short_forms(syntax.listed, str | list[str])] = Field(
        default=[], description="Dotenv files to load. orch's own variables beat them."
    )
    environment: Annotated[Variables, short_forms(syntax.pairs, Variables | list[str]), _VARIABLES] = Field(
        default={}, description="Variables. `null` unsets one of orch's own."
    )
    pass_env: Annotated[list[str], _HOST_VARIABLES] = Field(
        default=[], alias="passEnv", description="Host variables to let in, treated as secrets."
    )
    workspace: bool | None = Field(default=None, description="Mount the worktree. Default: in the app and its workers.")
    working_dir: Annotated[Text, AfterValidator(_working_dir)] | None = Field(
        default=None,
        description="An absolute path to mount the worktree at, or a subfolder of the worktree to work in.",
    )
    user: Text | None = Field(default=None, description="Who runs it. Default: you, where the worktree is mounted.")
    volumes: list[Mount] = Field(default=[], description="Worktree paths and volumes, all private to the environment.")
    healthcheck: Annotated[
        Healthcheck | None,
        short_forms(syntax.healthcheck, Healthcheck | dict[Literal["disable"], bool] | None),
    ] = Field(default=None, description="Must pass before the service counts as started.")
    depends_on: Annotated[
        dict[Name, Dependency],
        short_forms(syntax.dependencies, dict[Name, Dependency] | list[Name]),
    ] = Field(default={}, description="Services to wait for; `db` is the database.")
    once: bool = Field(default=False, description="It runs to its end and must exit 0.")
    reload: bool = Field(default=False, description="It picks up edits to its code, pages and assets by itself.")
    watch: list[RelativePath] | None = Field(default=None, description="Its source files. Default: all that it mounts.")
    start_timeout: Seconds = Field(default=60, alias="startTimeout", description="The time it has to start answering.")

    @model_validator(mode="after")
    def _validate(self) -> Self:
        """Fills in the defaults that follow from other keys."""
        targets = [volume.target for volume in self.volumes]
        if twice := [target for target in targets if targets.count(target) > 1]:
            raise ValueError(f"has two volumes at {twice[0]}")
        if self.ports:
            vars(self)["port"] = self.port if "port" in self.given else self.ports[0]
            vars(self)["ports"] = [port for port in self.ports if port != self.port]
        check = self.healthcheck
        if check and "start_timeout" not in self.given:
            patience = (check.start_period or 0) + (check.interval or 0) * check.retries
            vars(self)["start_timeout"] = max(self.start_timeout, patience)
        return self


class Database(Options):
    image: Text = Field(default="postgres:17", description="Any image that follows the official Postgres one.")
    build: BuildOrFolder = Field(default=None, description="How to build such an image, in place of `image`.")
    user: Text = Field(default="app", description="The app's role, a superuser.")
    name: Text = Field(default="app", description="The app's database.")
    password: Text | None = Field(
        default=None, description="A fixed password. Default: a random one for each environment."
    )
    aliases: list[Text] = Field(default=[], description="Host names besides `db`.")
    environment: Annotated[Pairs, _VARIABLES] = Field(
        default={}, description="Variables for the image, such as `POSTGRES_INITDB_ARGS`."
    )
    settings: dict[str, Text] = Field(default={}, description="Server settings, such as `shared_preload_libraries`.")
    init: dict[Annotated[Text, _SCRIPT_NAME], RelativePath] = Field(
        default={},
        description="Init scripts: a name in `/docker-entrypoint-initdb.d` (`.` for the folder) to its source.",
    )
    dump_file: Text | None = Field(
        default=None,
        alias="dump",
        min_length=1,
        description="A dump to load before `migrate`: a path in any checkout of the clone, or outside them.",
    )
