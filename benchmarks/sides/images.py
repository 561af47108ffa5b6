"""The peers' image, with the dependencies baked in by the contract's own command."""

import shutil
import ssl
from functools import cache
from pathlib import Path

from benchmarks.lab import RUN_LABEL
from benchmarks.processes import run
from benchmarks.project import Project
from orchestrator.core.cache import folder as cache_folder
from orchestrator.lifecycle.images import wheels


@cache
def built(project: Project) -> str:
    return _build(project, context(project, project.path))


def context(project: Project, worktree: Path) -> Path:
    """It holds only what the install reads, and there are as few build steps as there can be."""
    folder = _new_folder(project)
    install = project.contract["install"]
    for name in install["inputs"]:
        shutil.copy(worktree / name, folder)
    command = project.command("install")
    if "wheels" in install:
        for wheel in _wheels(project):
            shutil.copy(wheel, folder)
        command = f"export PIP_NO_INDEX=1 PIP_FIND_LINKS=/build && {command}"
    (folder / "Dockerfile").write_text(f"FROM {_base(project)}\nCOPY . /build\nRUN cd /build && {command}")
    return folder


@cache
def _base(project: Project) -> str:
    """Every layer inherits the label from here, so those of an interrupted build are found too."""
    folder = _new_folder(project)
    steps = [f"FROM {project.image('app')}", f"LABEL {RUN_LABEL}={project.lab.token}"]
    steps += ["ENV PIP_NO_CACHE_DIR=1"]  # It would only make the layer larger.
    if authorities := ssl.get_default_verify_paths().cafile:  # The index may be behind a private one.
        shutil.copy(authorities, folder / "ca.pem")
        steps += ["COPY ca.pem /", "ENV PIP_CERT=/ca.pem SSL_CERT_FILE=/ca.pem"]
    (folder / "Dockerfile").write_text("\n".join(steps))
    return _build(project, folder)


@cache
def _wheels(project: Project) -> list[Path]:
    """From orch's cache, so that neither side's time holds a download."""
    target = run("docker", "run", "--rm", "--network=none", _base(project), *wheels.PROBE)
    lock = (project.path / project.contract["install"]["wheels"]).read_bytes()
    return wheels.fetch(lock, target, cache_folder("wheels"), lambda _: None)


def _new_folder(project: Project) -> Path:
    folder = project.lab.folder / project.lab.name()
    folder.mkdir()
    return folder


def _build(project: Project, folder: Path) -> str:
    tag = f"localhost/{project.lab.name()}"
    run("docker", "build", "--quiet", "--force-rm", "--tag", tag, folder)
    return tag
