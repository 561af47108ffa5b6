"""Builds stand-ins for official images from Debian's packages, for machines that reach no registry."""

import hashlib
import shlex
import shutil
import subprocess
import tempfile
import tomllib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

from orchestrator.core import locks, state
from orchestrator.core.bundled import bundled
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Progress
from orchestrator.core.settings import Settings, settings_path
from orchestrator.git.packing import tar_of
from orchestrator.runtime.docker import images
from orchestrator.runtime.docker.endpoint import Endpoint
from orchestrator.runtime.docker.engine import Engine
from orchestrator.runtime.specs import BuildSpec

PREFIX = "localhost/orch-standin/"
DEFAULTS = ("postgres:17", "python:3.13-slim")


@dataclass(frozen=True)
class Recipe:
    """A folder in `images/`. Its `before.sh` and `after.sh` run inside the image, round the packages' installation."""

    folder: Path
    name: str
    suite: str
    packages: list[str]
    changes: list[str]
    """Dockerfile instructions, as `docker import --change` takes them."""

    @property
    def files(self) -> list[Path]:
        return [*sorted(self.folder.iterdir()), self.folder.parent / "slim.sh"]

    @property
    def tag(self) -> str:
        digest = hashlib.sha256()
        for file in self.files:
            digest.update(file.name.encode() + hashlib.sha256(file.read_bytes()).digest())
        return f"{PREFIX}{self.name}-{digest.hexdigest()[:12]}"

    def command(self, tar: Path) -> list[str]:
        """`upload` works in each of mmdebstrap's modes; a plain hook may run as a user who cannot read the recipe."""
        scripts = {file.name for file in self.files}
        hooks = [("setup", 'mkdir "$1/recipe"')]
        hooks += [("setup", f"upload {shlex.quote(str(file))} /recipe/{file.name}") for file in self.files]
        for stage, script in [("essential", "before.sh"), ("customize", "after.sh"), ("customize", "slim.sh")]:
            if script in scripts:
                hooks.append((stage, f'chroot "$1" env -i PATH=/usr/sbin:/usr/bin sh /recipe/{script}'))
        return [
            "mmdebstrap",
            "--variant=essential",
            "--skip=cleanup/run",
            f"--include={','.join(self.packages)}",
            *(f"--{stage}-hook={hook}" for stage, hook in hooks),
            self.suite,
            str(tar),
        ]


def recipes() -> dict[str, Recipe]:
    """By the name of the official image."""
    files = sorted(bundled("images").glob("*/recipe.toml"))
    found = [Recipe(file.parent, **tomllib.loads(file.read_text("utf-8"))) for file in files]
    return {recipe.name: recipe for recipe in found}


def build(names: Sequence[str], progress: Progress, *, only_missing: bool = False) -> dict[str, str]:
    """Builds stand-ins and records them in the settings. Returns the image that now runs for each name.

    With no names it builds the defaults. With `only_missing` it builds only where nothing else will do.
    """
    available = recipes()
    if unknown := [name for name in names if name not in available]:
        raise OrchError("usage", f"There is no stand-in for {unknown[0]!r}.", f"Choose from: {', '.join(available)}.")
    mapped, chosen = Settings.load().images, {}
    engine = Engine(Endpoint.current())
    with closing(engine):
        engine.connection.greet()  # An engine that is down is reported before the slow part.
        for name in dict.fromkeys(names or DEFAULTS):
            recipe = available[name]
            usable = _usable(engine, recipe, mapped.get(name), progress) if only_missing else None
            chosen[name] = usable or _make(engine, recipe, progress)
            if chosen[name] != mapped.get(name, name):
                _record(name, chosen[name])
    return chosen


def _usable(engine: Engine, recipe: Recipe, mapped: str | None, progress: Progress) -> str | None:
    """An image that needs no build. The user's own mapping, to a mirror say, is never overruled."""
    if mapped and not mapped.startswith(PREFIX):
        return mapped
    if engine.image(recipe.name):
        return recipe.name
    if engine.image(recipe.tag):
        return recipe.tag
    try:
        engine.pull(recipe.name, progress)
    except OrchError as error:
        if error.code != "runtime-missing":
            raise
        progress(f"{recipe.name} cannot be pulled, so a stand-in is built.")
        return None
    return recipe.name


def _make(engine: Engine, recipe: Recipe, progress: Progress) -> str:
    # Engine 20.10 takes STOPSIGNAL in a build only. The tag is given there, so it never names half an image.
    late = [change for change in recipe.changes if change.startswith("STOPSIGNAL")]
    with tempfile.TemporaryDirectory(prefix="orch-standin-") as scratch:
        tar = Path(scratch) / "rootfs.tar"
        _bootstrap(recipe, tar, progress)
        progress(f"{recipe.name}: importing")
        base = images.import_image(engine.connection, tar, "", [c for c in recipe.changes if c not in late])
    with tar_of({"Dockerfile": "\n".join([f"FROM {base}", *late]).encode()}) as context:
        engine.build(BuildSpec(context, "Dockerfile", recipe.tag), progress)
    return recipe.tag


def _record(name: str, image: str) -> None:
    path = settings_path().resolve()
    with locks.held(f"settings {path}"):
        mapping = Settings.load().images | {name: image}
        if image == name:
            del mapping[name]
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            state.write_json(path, state.read_json(path) | {"images": mapping})
        except OSError as error:
            message = f"{path} cannot be written: {error.strerror}."
            raise OrchError("usage", message, "Set ORCH_SETTINGS to a file that you may write.") from error


def _bootstrap(recipe: Recipe, tar: Path, progress: Progress) -> None:
    """Writes the recipe's file system to `tar`."""
    if not shutil.which("mmdebstrap"):
        raise OrchError(
            "runtime-missing",
            f"A stand-in for {recipe.name} is built with mmdebstrap, which is not installed.",
            "Run `sudo apt-get install mmdebstrap debian-archive-keyring`.",
        )
    lines = []
    command = recipe.command(tar)
    with subprocess.Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, text=True, errors="replace") as process:
        for line in process.stdout or ():
            lines.append(line)
            progress(f"{recipe.name}: {line.removeprefix('I: ').strip()}")
    if process.returncode:
        raise OrchError(
            "runtime-missing",
            f"mmdebstrap could not build a stand-in for {recipe.name}.",
            f"Check that apt reaches Debian's packages and trusts the key of {recipe.suite}, then build again.",
            output="".join(lines),
        )
