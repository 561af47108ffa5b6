"""Builds stand-ins for official images from Debian's packages, for machines that reach no registry."""

import hashlib
import shlex
import shutil
import subprocess
import tomllib
from dataclasses import dataclass
from pathlib import Path

from orchestrator.bundled import bundled
from orchestrator.errors import OrchError
from orchestrator.events import Progress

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
        return f"localhost/orch-standin/{self.name}-{digest.hexdigest()[:12]}"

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
            f"--include={','.join(self.packages)}",
            *(f"--{stage}-hook={hook}" for stage, hook in hooks),
            self.suite,
            str(tar),
        ]


def recipes() -> dict[str, Recipe]:
    files = sorted(bundled("images").glob("*/recipe.toml"))
    found = [Recipe(file.parent, **tomllib.loads(file.read_text("utf-8"))) for file in files]
    return {recipe.name: recipe for recipe in found}


def known() -> list[str]:
    """The official images that have a stand-in."""
    return list(recipes())


def bootstrap(recipe: Recipe, tar: Path, progress: Progress) -> None:
    """Writes the recipe's file system to `tar`."""
    if not shutil.which("mmdebstrap"):
        raise OrchError(
            "runtime-missing",
            f"A stand-in for {recipe.name} is built with mmdebstrap, which is not installed.",
            "Run `sudo apt-get install mmdebstrap debian-archive-keyring`.",
        )
    lines = []
    with subprocess.Popen(
        recipe.command(tar),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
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
