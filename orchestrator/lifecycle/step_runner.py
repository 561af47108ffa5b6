"""Runs steps in idle containers. Their variables go with each command, so that no saved image can keep them."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Unpack

from orchestrator.contract.values import Command
from orchestrator.core.errors import Code, OrchError
from orchestrator.core.output import Output
from orchestrator.core.shell import with_pipefail
from orchestrator.lifecycle.run import Run
from orchestrator.plan.plan import Plan
from orchestrator.plan.scope import Scope
from orchestrator.runtime.errors import ExecutableNotFound, disk_full
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.provisioner import Provisioner, step_role
from orchestrator.runtime.specs import IDLE, CommandOptions, ContainerSpec, Mount

NOT_FOUND = (126, 127)


@dataclass(frozen=True)
class StepRunner:
    run: Run
    plan: Plan
    provisioner: Provisioner

    def open(
        self,
        name: str,
        image: str,
        *,
        network: str = "none",
        mounts: Sequence[Mount] = (),
        files: IO[bytes] | None = None,
        user: str = "",
    ) -> Resource:
        """The container is removed with the run's other leftovers."""
        container = self.provisioner.container(
            step_role(name), ContainerSpec(image, IDLE, user=user, network=network, mounts=mounts)
        )
        if files:
            self.run.runtime.put(container.id, "/", files)
        try:
            self.run.runtime.start(container.id)
        except ExecutableNotFound as error:
            message = "The app's image has no `sleep`, so no step can run in it."
            raise OrchError("runtime-missing", message, "Use one with a shell.") from error
        return container

    def ask(
        self,
        container: Resource,
        argv: Sequence[str],
        doing: str = "",
        code: Code = "runtime-missing",
        **options: Unpack[CommandOptions],
    ) -> str:
        """The standard output of one of orch's own commands, which must succeed. By default it runs as root.

        A warning on standard error, such as that of Debian's `psql` about a locale, is no part of the answer.
        """
        options.setdefault("user", "0")
        options.setdefault("timeout", 3600)
        output, answer = self.run.runtime.capture_whole(container.id, argv, **options)
        if output.exit_code:
            self.run.background.pause()
            message = f"Could not {doing or f'run {argv[0]} in the image'}."
            repair = f"Fix what the log shows, then run `orch up {self.run.id}`."
            text = answer + output.text
            raise disk_full(doing or "run a step", text) or OrchError(code, message, repair, output=text)
        return answer

    def step(
        self,
        container: Resource,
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
        app = self.plan.app
        progress = self.run.progress(phase)
        progress("$ " + re.sub(r"\s*\\?\n\s*", " ", shown(command)))
        output = self.run.runtime.capture(
            container.id,
            with_pipefail(scope.command(command, app)),
            progress,
            variables={**variables, **scope.variables(app)},
            user=app.user(self.provisioner.user) if user is None else user,
            workdir=app.workdir if workdir is None else workdir,
            timeout=timeout,
        )
        self.run.background.pause()  # A step that was cut short says nothing of the project.
        self.run.log(phase, f"$ {shown(command)}\n{output.text}[exit {output.exit_code}]")
        if output.exit_code and (full := disk_full(f"run `{shown(command)}`", output.text)):
            raise full
        return output


def shown(command: Command) -> str:
    return command.strip() if isinstance(command, str) else shlex.join(command)


def failed(code: Code, command: Command, output: Output, repair: str, about: str = "") -> OrchError:
    how = "ran out of time" if output.timed_out else f"exited with {output.exit_code}"
    return OrchError(code, f"`{shown(command)}` {how}.{about}", repair, output=output.text)


def crlf_hint(plan: Plan, command: Command | None, text: str) -> str:
    """Linux reports a script with CRLF line endings as not found, which names no cause."""
    if not any(sign in text.lower() for sign in ("not found", "no such file", "\r", "\\r")):
        return ""
    words = {word.strip("'\":").rpartition("/")[2] for word in f"{shown(command or '')} {text[-2000:]}".split()}
    for name in plan.source.manifest:
        if name.rpartition("/")[2] in words and (path := plan.worktree.path / name).is_file():
            with path.open("rb") as script:
                first = script.readline(500)
            if first.startswith(b"#!") and first.endswith(b"\r\n"):
                return f" {name} has Windows line endings (CRLF), which Linux cannot run: save it with LF."
    return ""
