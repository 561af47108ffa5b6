"""Runs `install`, with its downloads and wheels, in the container that becomes the app's image."""

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from orchestrator.contract.steps import Install
from orchestrator.contract.values import Command
from orchestrator.core import cache, paths
from orchestrator.core.errors import Code, OrchError
from orchestrator.core.output import Output
from orchestrator.git.packing import tar_of
from orchestrator.lifecycle.images import way_out
from orchestrator.lifecycle.run import Run
from orchestrator.lifecycle.step_runner import NOT_FOUND, StepRunner, crlf_hint, failed
from orchestrator.plan.keys import CacheKeys
from orchestrator.plan.scope import HOME
from orchestrator.runtime.inventory import Resource

PHASE = "install"
DOWNLOADS = "/downloads"
WHEELS = "/orch/wheels"
# How installers that check the lockfile themselves say that it is out of date.
_MISMATCH = re.compile(
    "lockfile.* needs to be updated|are in sync|OUTDATED_LOCKFILE|lockfile would have been modified"
    "|pyproject.toml changed significantly|DO NOT MATCH THE HASHES|lockfile can't be updated|updates to go.mod needed"
)


@dataclass
class Installer:
    run: Run
    keys: CacheKeys
    runner: StepRunner

    def __post_init__(self) -> None:
        self._plan = self.keys.plan
        self._step = self._plan.contract.install
        self._inputs = self.keys.inputs(self._step).manifest if self._step else {}

    def open(self, base: Callable[[], str]) -> Resource:
        """The inputs are frozen first, as the base image may take a while."""
        app = self._plan.app
        folders = [*(bind.target for bind in app.binds if bind.source not in self._inputs), app.workdir]
        with self._plan.source.freeze(self._inputs, app.places, self.runner.provisioner.user, folders=folders) as files:
            return self.runner.open("install", base(), network="bridge", files=files)

    def install(self, container: Resource) -> None:
        from orchestrator.core import downloads

        for each in self._plan.contract.downloads:
            file = downloads.fetch(each.url, each.sha256, cache.folder("downloads"), self.run.progress(PHASE))
            self._put(container, {posixpath.join(DOWNLOADS, each.name): file})
        if self._step:
            self._run(container, self._step)

    def _run(self, container: Resource, step: Install) -> None:
        """It runs as root, as in a Dockerfile. What the app may have to write to is then handed to the app's user."""

        def attempt(command: Command) -> Output:
            scope = self._plan.cached
            return self.runner.step(container, PHASE, command, scope, step.timeout, user="0", variables=variables)

        variables = way_out.provide(self.run, self._plan.settings, container.id)
        if step.check:
            output = attempt(step.check)
            if output.exit_code:
                repair = "Update the lockfile with the project's own tool, then run `orch up`."
                raise self._failure("lockfile-mismatch", step.check, output, repair)
        if step.wheels:
            variables |= self._provide_wheels(container, step.wheels)
        output = attempt(step.run)
        if output.exit_code:
            code: Code = "lockfile-mismatch" if _MISMATCH.search(output.text) else "install-failed"
            seen = f" It sees only {paths.summary(step.inputs)}." if step.inputs else ""
            repair = f"Fix what the log shows, then run `orch up {self.run.id}`.{seen}"
            raise self._failure(code, step.run, output, repair)
        app = self._plan.app
        owned = [*app.outputs, HOME] if app.runs_as_host_user else []
        script = f'rm -rf {WHEELS}; for path; do mkdir -p "$path" && chown -R "$0" "$path" || exit; done'
        self.runner.ask(container, ["sh", "-c", script, app.user(self.runner.provisioner.user), *owned])

    def _provide_wheels(self, container: Resource, name: str) -> dict[str, str]:
        from orchestrator.lifecycle.images import wheels

        if name not in self._inputs:
            raise OrchError("lockfile-mismatch", f"There is no {name}.", "Write it, or correct `install.wheels`.")
        target = self.runner.ask(container, wheels.PROBE, "run Python in the app's image")
        lock = self._plan.source.read(name)
        fetched = wheels.fetch(lock, target, cache.folder("wheels"), self.run.progress(PHASE))
        self._put(container, {WHEELS: None} | {f"{WHEELS}/{wheel.name}": wheel for wheel in fetched})
        quiet = {"PIP_NO_CACHE_DIR": "1", "PIP_ROOT_USER_ACTION": "ignore"}
        return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": WHEELS, "UV_OFFLINE": "1", "UV_FIND_LINKS": WHEELS} | quiet

    def _put(self, container: Resource, files: Mapping[str, Path | None]) -> None:
        with tar_of(files) as tar:
            self.run.runtime.put(container.id, "/", tar)

    def _failure(self, code: Code, command: Command, output: Output, repair: str) -> OrchError:
        hint = crlf_hint(self._plan, command, output.text)
        if output.exit_code in NOT_FOUND:
            code = "install-failed" if hint else "runtime-missing"
            repair = "Give the app's image that tool, or list the script under `install.inputs`."
        return failed(code, command, output, repair, hint)
