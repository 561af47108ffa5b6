"""Has Docker Compose resolve a project, with nothing of the host's environment in it."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.contract.compose.files import HOME, Sources, default_files, inside
from orchestrator.contract.scalars import map_scalars
from orchestrator.core.errors import OrchError
from orchestrator.core.templates import expand

TIMEOUT = 60

Entries = dict[str, Any]


def literal(value: Any) -> Any:
    """Compose's output without its doubled `$`, for the keys that orch does not expand."""
    try:
        return map_scalars(lambda scalar: expand(scalar, {}) if isinstance(scalar, str) else scalar, value)
    except KeyError as error:
        raise ValueError(f"{error.args[0]} is a secret from `passEnv`, for variables and commands only") from None


class Project:
    """The resolved model. In its text `$$` is a dollar sign and `${NAME}` a `passEnv` variable, as in a contract."""

    def __init__(
        self,
        root: Path,
        files: Sequence[str] = (),
        profiles: Sequence[str] = (),
        pass_env: Sequence[str] = (),
        exclude: Sequence[str] = (),
    ) -> None:
        self.root = root.resolve()
        paths = [self.root / file for file in files] or default_files(self.root, self.root)
        if not paths:
            raise OrchError("invalid-contract", f"{root} has no Compose file.", "Name yours in `compose.files`.")
        self._folder = paths[0].parent
        self.sources = Sources(self.root)
        self.sources.add_project(paths, self._folder)
        self._program = compose_program()
        # Compose sees a mark in place of each secret. One that the host lacks stays unset, so that defaults apply.
        self._marks = {name: f"orch{os.urandom(8).hex()}" for name in pass_env if name in os.environ}
        self._environments: dict[str, Entries] = {}

        options = [*(f"--file={path}" for path in paths), *(f"--profile={name}" for name in profiles)]
        try:
            self.model = self._config(options, "--no-env-resolution")
        except OrchError as error:
            if "unknown flag" not in error.message:
                raise
            self.model = self._config(options)  # Older releases always fold `env_file` into `environment`.
        self.services: dict[str, Entries] = self.model.get("services") or {}
        if not any("env_file" in service for service in self.services.values()):
            self.sources.check_env_files(list(exclude))

    def path(self, value: str) -> str:
        """A path in the model, from the worktree's root. Raises ValueError if it leaves the worktree."""
        return inside(self.root, literal(value))

    def env_files(self, service: Entries) -> list[str]:
        """The service's `env_file` entries that are there to be read."""
        found = []
        for entry in service.get("env_file", []):
            path = self.path(entry["path"] if isinstance(entry, dict) else entry)
            if (self.root / path).is_file():
                found.append(path)
            elif not isinstance(entry, dict) or entry.get("required", True):
                raise ValueError(f"{path} is missing; create it, or list it in .worktreeinclude for new worktrees")
        return found

    def environment(self, service: Entries) -> dict[str, str]:
        """The variables that Compose would give the service, those from its `env_file` included."""
        if self.env_files(service):
            alone = {"image": "none", "env_file": service["env_file"], "environment": service.get("environment", {})}
            text = json.dumps({"services": {"alone": alone}}, ensure_ascii=False)
            if text not in self._environments:
                self._environments[text] = self._config(["--file=-"], stdin=text)["services"]["alone"]
            service = self._environments[text]
        return {name: value for name, value in service.get("environment", {}).items() if value is not None}

    def _config(self, options: list[str], *flags: str, stdin: str = "") -> Entries:
        command = [*self._program, "--project-name=orch", f"--project-directory={self._folder}", *options]
        try:
            done = subprocess.run(
                [*command, "config", "--format=json", *flags],
                input=stdin,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                cwd=self._folder,
                env={"HOME": HOME, "PWD": str(self._folder), **self._marks},
                timeout=TIMEOUT,
            )
        except subprocess.TimeoutExpired as error:
            message = f"Docker Compose did not resolve the project in {TIMEOUT} s."
            raise OrchError("invalid-contract", message, "Run `docker compose config` to see why.") from error
        text = done.stderr if done.returncode else done.stdout
        for name, mark in self._marks.items():
            text = text.replace(mark, f"${{{name}}}")
        if done.returncode:
            cause = " ".join(line.strip() for line in text.splitlines() if "level=warning" not in line)
            raise OrchError(
                "invalid-contract",
                f"Docker Compose cannot resolve the project: {cause}",
                "Fix what it reports. It sees the project's .env and `passEnv` names, and nothing else of your shell.",
            )
        model: Entries = json.loads(text)
        return model


def compose_program() -> list[str]:
    """The command that runs Docker Compose v2 or later."""
    candidates = []
    if docker := shutil.which("docker"):
        # The plugin is often in the user's own folder, which `docker` cannot find without the real HOME.
        settings = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker").absolute()
        candidates.append([docker, f"--config={settings}", "compose"])
    if standalone := shutil.which("docker-compose"):
        candidates.append([standalone])
    for program in candidates:
        done = subprocess.run([*program, "version", "--short"], capture_output=True, stdin=subprocess.DEVNULL)
        if not done.returncode and not re.match(rb"v?[01]\.", done.stdout):  # conda-forge's build says "dev".
            return program
    raise OrchError(
        "runtime-missing",
        "Reading Compose files needs Docker Compose v2 or later, and there is none on this machine.",
        "Install the `docker compose` plugin, or put a current `docker-compose` on PATH.",
    )
