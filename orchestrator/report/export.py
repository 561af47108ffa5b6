"""Writes reports, and the folder of artifacts that a CI job uploads."""

import os
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from orchestrator.api import Environment
from orchestrator.core import settings
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Progress
from orchestrator.report import formats
from orchestrator.report.model import Report

REPORTS = {"report.html": "html", "report.md": "markdown", "junit.xml": "junit"}


def write(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path.absolute()


def artifacts(report: Report, destination: Path, folder: Path, note: Progress) -> list[Path]:
    """It replaces the files of an earlier export, and no others."""
    evidence = report.evidence
    if destination.resolve().is_relative_to(settings.home()):
        raise OrchError("unsafe-target", f"{destination} is among orch's own files.", "Name a folder elsewhere.")
    copies = evidence.files()
    texts = {name: formats.render(report, form) for name, form in REPORTS.items()}
    if not evidence.is_archive:
        texts |= _service_logs(report, folder, note)
    is_earlier_export = all((destination / name).is_file() for name in ("receipt.json", *REPORTS))
    for path in (destination / name for name in (*texts, *copies)):
        if path.is_symlink() or (os.path.lexists(path) and not is_earlier_export):
            raise OrchError("unsafe-target", f"{path} would be overwritten.", "Name a new folder, or an empty one.")
    written = [write(destination / name, text.encode()) for name, text in texts.items()]
    for name in copies:
        content = (evidence.path / name).read_bytes()
        if not name.endswith(".png"):
            content = evidence.mask(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        written.append(write(destination / name, content))
    return written


def _service_logs(report: Report, folder: Path, note: Progress) -> dict[str, str]:
    """The rest is still worth exporting when the engine, or the environment, has gone."""
    lines = defaultdict(list)
    try:
        with closing(Environment(report.evidence.owner.environment, folder=folder)) as environment:
            for role, line in environment.logs():
                lines[role].append(f"{line}\n")
    except OrchError as error:
        note(f"The services' logs are left out. {error.message}")
    return {f"services/{role}.log": "".join(each) for role, each in lines.items()}
