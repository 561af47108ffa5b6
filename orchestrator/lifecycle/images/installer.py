"""Runs `install`, with its downloads and wheels, in the container that becomes the app's image."""

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from orchestrator.contract.values import Command
from orchestrator.core import cache, egress, paths
from orchestrator.core.errors import Code, OrchError
from orchestrator.core.identity import digest
from orchestrator.core.output import Output
from orchestrator.git.packing import tar_of
from orchestrator.lifecycle.images import way_out
from orchestrator.lifecycle.images.increments import Increments
from orchestrator.lifecycle.run import Run
from orchestrator.lifecycle.step_runner import NOT_FOUND, StepRunner, crlf_hint, failed
from orchestrator.plan.keys import CacheKeys
from orchestrator.plan.scope import HOME
from orchestrator.runtime import labels
from orchestrator.runtime.cached_images import CachedImage
from orchestrator.runtime.cached_layers import CachedLayers
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.specs import Mount
from orchestrator.runtime.states import Image

PHASE = "install"
DOWNLOADS = "/downloads"
WHEELS = "/orch/wheels"
CACHE = "/var/cache/orch"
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
        self._install = self.keys.install
        self._inputs = self._install.inputs.manifest if self._install else {}

    def make(self, cached: CachedImage, base: Callable[[], str], check_requirements: Callable[[], None]) -> None:
        increments = self._increments()
        earlier = increments.earlier() if increments and not self.run.request.no_cache else None
        container = self._open(base, earlier)
        check_requirements()
        if increments and earlier and not self._add(container, increments):
            earlier = None
            container = self._open(base)
        if earlier:
            self.run.log(PHASE, f"install: only added packages to {earlier.tags[0]}")
        else:
            self._download(container)
            if increments:
                increments.begin(container.id, is_on_earlier=False)
            self._run(container)
        self._hand_over(container, is_on_earlier=bool(earlier))
        self.run.progress(PHASE)("Saving the installed image")
        cached.save(container.id, {labels.INSTALLED: increments.label(container.id) if increments else ""})

    def _increments(self) -> Increments | None:
        if not (self._install and self._install.locked) or self._plan.contract.downloads:
            return None
        setting = digest(self.keys.base_key(self._plan.app), self._install.setting)
        return Increments(self.run.runtime, self._plan.folder.repository, self._install.locked, setting)

    def _add(self, container: Resource, increments: Increments) -> bool:
        """Whether that has worked. A failure is left for the install from nothing to report."""
        increments.begin(container.id, is_on_earlier=True)
        try:
            self._run(container)
        except OrchError as error:
            if error.code not in ("install-failed", "lockfile-mismatch"):
                raise
            return False
        return increments.has_only_added(container.id)

    def _open(self, base: Callable[[], str], earlier: Image | None = None) -> Resource:
        """The inputs are frozen first, as the base image may take a while."""
        app = self._plan.app
        folders = [*(bind.target for bind in app.binds if bind.source not in self._inputs), app.workdir]
        with self._plan.source.freeze(self._inputs, app.places, self.runner.provisioner.user, folders=folders) as files:
            image = earlier.id if earlier else base()
            return self.runner.open("install", image, network="bridge", files=files, mounts=self._package_cache())

    def _package_cache(self) -> list[Mount]:
        """It also holds the wheels that were compiled, so installs share one only on the same image and settings."""
        if not self._install or self.run.request.no_cache:
            return []
        key = digest(self.keys.base_key(self._plan.app, lasting=True), self._install.setting)
        volume = CachedLayers(self.run.runtime, self.runner.provisioner.cache_entry("packages", key)).as_one_volume()
        return [Mount(volume, CACHE)]

    def _download(self, container: Resource) -> None:
        from orchestrator.core import downloads

        for each in self._plan.contract.downloads:
            file = downloads.fetch(each.url, each.sha256, cache.folder("downloads"), self.run.progress(PHASE))
            self._put(container, {posixpath.join(DOWNLOADS, each.name): file})

    def _run(self, container: Resource) -> None:
        """It runs as root, as in a Dockerfile."""
        if not (install := self._install):
            return
        step = install.step

        def attempt(command: Command) -> Output:
            return self.runner.step(
                container, PHASE, command, install.scope, step.timeout, user="0", variables=variables
            )

        script = "\n".join(install.commands)
        variables = _tool_variables(script) | way_out.provide(
            self.run, self._plan.settings, container.id, script=script
        )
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

    def _hand_over(self, container: Resource, *, is_on_earlier: bool) -> None:
        """Gives the app's user what the app may have to write to, and removes what only the install needed."""
        if not self._install:
            return
        app = self._plan.app
        owned = [*app.outputs, HOME] if app.runs_as_host_user else []
        # Changing the owner of a file of the earlier install would copy it into the new layer.
        chown = 'find "$path" ! -user "${0%:*}" -exec chown -h "$0" {} +' if is_on_earlier else 'chown -R "$0" "$path"'
        script = f'rm -rf {WHEELS} {egress.FOLDER}; for path; do mkdir -p "$path" && {chown} || exit; done'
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


def _tool_variables(script: str) -> dict[str, str]:
    """Only a cache that nothing installed goes on reading, and that two installs may use at once, can be kept apart."""
    caches = {"PIP_CACHE_DIR": "pip", "UV_CACHE_DIR": "uv", "npm_config_cache": "npm", "COMPOSER_CACHE_DIR": "composer"}
    if "POETRY_VIRTUALENVS_CREATE=false" in script:  # Or they would be in its cache.
        caches["POETRY_CACHE_DIR"] = "poetry"
    variables = {name: f"{CACHE}/{folder}" for name, folder in caches.items()}
    variables["PIP_DISABLE_PIP_VERSION_CHECK"] = "1"
    # No container keeps bytecode for the next, so what uv does not compile is compiled at every start.
    return variables | {"UV_LINK_MODE": "copy", "UV_COMPILE_BYTECODE": "1"}
