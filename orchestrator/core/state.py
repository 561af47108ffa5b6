"""An environment's folder under `ORCH_HOME`. It holds evidence and conveniences, and proves no ownership."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path

from orchestrator.core import settings
from orchestrator.core.errors import OrchError
from orchestrator.core.records import Json, Record, camel, now, require_version

_RECORD = "environment.json"
SUBFOLDERS = ("logs", "screenshots", "browser", "cache", "fixtures", "tmp")


def root(name: str) -> Path:
    """One of the folders directly under `ORCH_HOME`, made if need be and private to the user."""
    home = settings.home()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    (home / name).mkdir(mode=0o700, exist_ok=True)
    return home / name


def stamp() -> str:
    """A unique name that sorts by time."""
    seconds, rest = divmod(time.time_ns(), 10**9)
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(seconds))}-{rest // 1000:06}"


def write_json(path: Path, document: object) -> None:
    """Replaces the file whole or not at all, even on a full disk."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        draft.write_text(json.dumps(document, indent=2) + "\n")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_json(path: Path) -> Json:
    """The file's object. One that is missing or damaged counts as empty."""
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return document if isinstance(document, dict) else {}


@dataclass
class EnvironmentRecord(Record):
    """What is remembered of an environment from one command to the next. A stored format."""

    version: int = 1
    engine: Json = field(default_factory=dict)
    """The address of its runtime."""
    engine_identity: str = ""
    build_engine: Json = field(default_factory=dict)
    """For one on a cluster: the address of an engine on which a run may have left something."""
    worktree: str = ""
    path: str = ""
    git_dir: str = ""
    purpose: str = ""
    env_files: list[str] = field(default_factory=list)
    passed_secrets: list[str] = field(default_factory=list)
    """The names of the `passEnv` variables that held a secret."""
    busy: bool = False
    """A run has begun and not succeeded, so it may have left commands going."""
    has_data: bool = False
    builder_database: str = "postgres"
    incoming: list[str] = field(default_factory=list)
    """The checkpoints that a killed command of release 0.1.0 was about to load."""


@dataclass(frozen=True)
class StateFolder:
    environment: str
    repository: str

    @classmethod
    def every(cls, repository: str = "*") -> Iterator["StateFolder"]:
        for path in sorted((settings.home() / "environments").glob(f"*-{repository}")):
            environment, _, key = path.name.rpartition("-")
            yield cls(environment, key)

    @cached_property
    def path(self) -> Path:
        return settings.home() / "environments" / f"{self.environment}-{self.repository}"

    @property
    def archives(self) -> Path:
        """Holds a folder for each time that this ID was taken down or had files saved."""
        return settings.home() / "archive" / self.path.name

    @property
    def receipt(self) -> Path:
        return self.path / "receipt.json"

    @property
    def lock_name(self) -> str:
        return f"environment {self.repository} {self.environment}"

    def check(self) -> None:
        if self.path.resolve() != self.path:
            raise OrchError(
                "unsafe-target",
                f"{self.path} leads to {self.path.resolve()}, which is not this environment's folder.",
                "Remove the symbolic link, then run the command again.",
            )

    def create(self) -> None:
        self.check()
        root("environments")
        for name in ("", *SUBFOLDERS):
            (self.path / name).mkdir(mode=0o700, exist_ok=True)

    def new_archive(self) -> Path:
        root("archive")
        folder = self.archives / stamp()
        folder.mkdir(parents=True)
        return folder

    def recall(self) -> EnvironmentRecord:
        """A field that is missing or damaged has its default."""
        stored = read_json(self.path / _RECORD)
        record = EnvironmentRecord()
        for each in fields(record):
            value = stored.get(camel(each.name))
            if isinstance(value, type(getattr(record, each.name))):
                setattr(record, each.name, value)
        return record

    @contextmanager
    def updating(self) -> Iterator[EnvironmentRecord]:
        """Saves the changes that are made to the record. Fields that a later release has added stay."""
        stored = read_json(self.path / _RECORD)
        record = self.recall()
        require_version(record.version, f"The record in {self.path}")
        yield record
        if stored | record.to_json() != stored:
            write_json(self.path / _RECORD, stored | record.to_json())

    def log_path(self, evidence_id: str) -> Path:
        return self.path / "logs" / f"{evidence_id}.log"

    def save_evidence(self, name: str, text: str) -> str:
        """Saves text that is already masked, and returns its evidence ID."""
        evidence_id = stamp() + "-" + "".join(each if each.isascii() and each.isalnum() else "-" for each in name[:60])
        self.create()
        self.log_path(evidence_id).write_text(text, encoding="utf-8", errors="replace")
        return evidence_id

    def trace(
        self,
        kind: str,
        name: str,
        result: str,
        *,
        seconds: float = 0,
        evidence_id: str | None = None,
        detail: str = "",
        screenshots: Sequence[str] = (),
        folder: Path | None = None,
    ) -> None:
        """Adds a line to the trace, in one append, so that lines from several processes never mix.

        The caller masks the text. `folder` is an archive, for an environment whose own folder has gone.
        """
        entry: Json = {"time": now(), "environmentId": self.environment, "kind": kind, "name": name, "result": result}
        entry |= {"seconds": round(seconds, 3), "evidenceId": evidence_id, "detail": detail, "screenshots": screenshots}
        if not folder:
            self.create()
        with ((folder or self.path) / "trace.jsonl").open("ab", buffering=0) as trace:
            trace.write(json.dumps(entry).encode() + b"\n")
