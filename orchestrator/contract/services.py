"""The contract's containers: the app, its sidecars and the database."""

from typing import Literal

from pydantic import Field

from orchestrator.contract.values import Bytes, Command, Name, Port, RelativePath, Seconds, Section, Text


class Build(Section):
    context: RelativePath = Field(".", description="The build's folder, from the worktree's root.")
    dockerfile: Text = Field("Dockerfile", description="The Dockerfile, from the context.")
    args: dict[str, Text] = Field({}, description="Build arguments.")
    target: Text | None = Field(None, description="The stage to build.")


class Volume(Section):
    type: Literal["bind", "volume", "tmpfs"] = Field(description="A worktree path, a volume, or memory.")
    source: Text | None = Field(None, description="A path from the worktree's root, or a volume's name.")
    target: Text = Field(description="The absolute path in the container.")
    read_only: bool = Field(False, description="Mount it read-only.")


class Healthcheck(Section):
    test: Command = Field(description="Exits 0 when the service is healthy.")
    timeout: Seconds = Field(30, description="The time that one try may take.")


class Dependency(Section):
    condition: Literal["service_started", "service_healthy", "service_completed_successfully"] = Field(
        "service_started", description="What to wait for."
    )


class Limits(Section):
    mem_limit: Bytes | None = Field(None, description="The memory limit, such as `512m`.")
    cpus: float | None = Field(None, gt=0, description="The CPU limit, in cores.")
    shm_size: Bytes | None = Field(None, description="The size of `/dev/shm`.")


class Service(Limits):
    """A container. One with neither `image` nor `build` is a worker: it gets the app's image, files and variables."""

    image: Text | None = Field(None, description="The image to run.")
    build: Build | None = Field(None, description="How to build the image.")
    command: Command | None = Field(None, description="What to run. Default: the image's command.")
    entrypoint: Command | None = Field(None, description="Replaces the image's entrypoint.")
    port: Port | None = Field(None, description="The port it listens on; published on the engine's loopback.")
    ports: list[Port] = Field([], description="Further ports to publish.")
    scheme: Text | None = Field(None, description="The scheme of `<SERVICE>_URL`. Default: guessed from the port.")
    aliases: list[Text] = Field([], description="Further host names.")
    env_file: list[RelativePath] = Field([], description="Dotenv files to load. orch's own variables beat them.")
    environment: dict[str, Text | None] = Field({}, description="Variables. `null` unsets one of orch's own.")
    pass_env: list[str] = Field([], alias="passEnv", description="Host variables to let in, treated as secrets.")
    workspace: bool | None = Field(None, description="Mount the worktree. Default: in the app and its workers.")
    working_dir: Text | None = Field(
        None, description="An absolute path to mount the worktree at, or a subfolder of the worktree to work in."
    )
    user: Text | None = Field(None, description="Who runs it. Default: you, where the worktree is mounted.")
    volumes: list[Volume] = Field([], description="Worktree paths and volumes, all private to the environment.")
    healthcheck: Healthcheck | None = Field(None, description="Must pass before the service counts as started.")
    depends_on: dict[Name, Dependency] = Field({}, description="Services to wait for; `db` is the database.")
    once: bool = Field(False, description="It runs to its end and must exit 0.")
    reload: bool = Field(False, description="It picks up edits by itself, so they need no restart.")
    watch: list[RelativePath] | None = Field(None, description="Its source files. Default: all that it mounts.")
    start_timeout: Seconds = Field(60, alias="startTimeout", description="The time it has to start answering.")


class Database(Limits):
    image: Text = Field("postgres:17", description="Any image that follows the official Postgres one.")
    user: Text = Field("app", description="The app's role, a superuser.")
    name: Text = Field("app", description="The app's database.")
    password: Text | None = Field(None, description="A fixed password. Default: a random one for each environment.")
    aliases: list[Text] = Field([], description="Host names besides `db`.")
    environment: dict[str, Text] = Field({}, description="Variables for the image, such as `POSTGRES_INITDB_ARGS`.")
    settings: dict[str, Text] = Field({}, description="Server settings, such as `shared_preload_libraries`.")
    init: dict[Text, RelativePath] = Field(
        {}, description="Init scripts: a name in `/docker-entrypoint-initdb.d` (`.` for the folder) to its source."
    )
