"""An idle container in which steps run. Their variables go with each command, so that no `commit` can keep them."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING

from orchestrator.contract.values import Command
from orchestrator.core.errors import Code, OrchError
from orchestrator.core.output import Output
from orchestrator.core.records import Json
from orchestrator.core.shell import with_pipefail
from orchestrator.lifecycle.services import specs
from orchestrator.plan.scope import Scope
from orchestrator.runtime.docker import commands
from orchestrator.runtime.docker.failures import disk_full
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.provisioner import step_role

if TYPE_CHECKING:
    from orchestrator.lifecycle.job import Job

IDLE = {"Entrypoint": ["sleep", "2147483647"]}
NOT_FOUND = (126, 127)


@dataclass(frozen=True)
class StepContainer:
    """It is removed with the run's other leftovers."""

    job: Job
    resource: Resource

    @classmethod
    def open(
        cls,
        job: Job,
        name: str,
        image: Json,
        *,
        network: str = "none",
        mounts: Sequence[Json] = (),
        files: IO[bytes] | None = None,
    ) -> StepContainer:
        host = {"NetworkMode": network, "Mounts": list(mounts), "SecurityOpt": specs.security_options(job, mounts)}
        resource = job.provisioner.container(step_role(name), IDLE | {"Image": image["Id"], "HostConfig": host})
        if files:
            job.engine.put(resource.id, "/", files)
        try:
            job.engine.start(resource.id)
        except OrchError as error:
            if "executable file not found" not in error.message:
                raise
            raise OrchError(
                "runtime-missing", "The app's image has no `sleep`, so no step can run in it.", "Use one with a shell."
            ) from error
        return cls(job, resource)

    def ask(
        self,
        argv: Sequence[str],
        *,
        user: str = "0",
        workdir: str = "",
        variables: Mapping[str, str] = {},
        stdin: bytes | None = None,
        code: Code = "runtime-missing",
        doing: str = "",
    ) -> str:
        """The output of one of orch's own commands, which must succeed."""
        connection = self.job.engine.connection
        output = commands.capture(
            connection,
            self.resource.id,
            argv,
            user=user,
            workdir=workdir,
            variables=variables,
            stdin=stdin,
            timeout=3600,
        )
        if output.exit_code:
            self.job.tasks.pause()
            raise disk_full(doing or "run a step", output.text) or OrchError(
                code,
                f"Could not {doing or f'run {argv[0]} in the image'}.",
                f"Fix what the log shows, then run `orch up {self.job.id}`.",
                output=output.text,
            )
        return output.text

    def step(
        self,
        phase: str,
        command: Command,
        scope: Scope,
        timeout: float,
        *,
        user: str | None = None,
        workdir: str | None = None,
        variables: Mapping[str, str] = {},
    ) -> Output:
        """Runs one of the contract's commands as the app would be run."""
        job, app = self.job, self.job.plan.app
        progress = job.run.progress(phase)
        progress(f"$ {shown(command)}")
        output = commands.capture(
            job.engine.connection,
            self.resource.id,
            with_pipefail(scope.command(command, app)),
            variables={**variables, **scope.variables(app)},
            user=specs.user(job, app) if user is None else user,
            workdir=app.workdir if workdir is None else workdir,
            timeout=timeout,
            progress=progress,
        )
        job.tasks.pause()  # A step that was cut short says nothing of the project.
        job.run.log(phase, f"$ {shown(command)}\n{output.text}[exit {output.exit_code}]")
        if output.exit_code and (full := disk_full(f"run `{shown(command)}`", output.text)):
            raise full
        return output


def shown(command: Command) -> str:
    return command.strip() if isinstance(command, str) else shlex.join(command)


def failed(code: Code, command: Command, output: Output, repair: str, about: str = "") -> OrchError:
    how = "ran out of time" if output.timed_out else f"exited with {output.exit_code}"
    return OrchError(code, f"`{shown(command)}` {how}.{about}", repair, output=output.text)


def crlf_hint(job: Job, command: Command | None, text: str) -> str:
    """Linux reports a script with CRLF line endings as not found, which names no cause."""
    if not any(sign in text.lower() for sign in ("not found", "no such file", "\r", "\\r")):
        return ""
    words = {word.strip("'\":").rpartition("/")[2] for word in f"{shown(command or '')} {text[-2000:]}".split()}
    for name in job.plan.source.manifest:
        if name.rpartition("/")[2] in words and (path := job.plan.worktree.path / name).is_file():
            with path.open("rb") as script:
                if (first := script.readline(500)).startswith(b"#!") and first.endswith(b"\r\n"):
                    return f" {name} has Windows line endings (CRLF), which Linux cannot run: save it with LF."
    return ""
