"""`export`: a dump of one database, by the server's own `pg_dump`."""

import tempfile
from pathlib import Path
from typing import IO, Literal

from orchestrator.core.errors import OrchError
from orchestrator.core.roles import DATABASE
from orchestrator.lifecycle import running
from orchestrator.plan.variables import CLIENT_NAME
from orchestrator.runtime.access import Access
from orchestrator.runtime.handle import Handle

Format = Literal["plain", "gzip", "custom"]

_OPTIONS: dict[Format, list[str]] = {"plain": [], "gzip": ["--compress=6"], "custom": ["--format=custom"]}
_BY_SUFFIX: dict[str, Format] = {".sql": "plain", ".gz": "gzip"}


def to_stream(handle: Handle, access: Access, stream: IO[bytes], format: Format, database: str | None) -> None:
    """No part of it goes into the evidence, as a command's output would."""
    server = access.service(DATABASE)
    running.require_running(handle, server)
    own = access.credentials
    name = database or own.app_database
    login = {"PGUSER": own.user, "PGPASSWORD": own.password, "PGDATABASE": name, "PGAPPNAME": CLIENT_NAME}
    complaints = bytearray()

    def receive(number: int, piece: bytes) -> None:
        if number == 1:
            stream.write(piece)
        else:
            complaints.extend(piece)

    if handle.runtime.execute(server.id, ["pg_dump", *_OPTIONS[format]], receive, variables=login).exit_code:
        output = complaints.decode(errors="replace")
        raise OrchError("not-ready", f"pg_dump could not dump {name}.", "Fix what it reports.", output=output)


def to_file(
    handle: Handle, access: Access, path: Path, format: Format | None, database: str | None, *, overwrite: bool
) -> None:
    """The file appears whole or not at all, and only its owner may read it."""
    if not path.parent.is_dir():
        raise OrchError("not-found", f"There is no folder {path.parent}.", "Make it first.")
    if path.exists() and not path.is_file():
        raise OrchError("usage", f"{path} is not a file.", "Name a file, or give - for standard output.")
    if path.exists() and not overwrite:
        raise OrchError("usage", f"{path} is there already.", "Choose another name, or add --force.")
    with tempfile.TemporaryDirectory(".orch-partial", ".", path.parent) as folder:
        draft = Path(folder, path.name)
        draft.touch(0o600)
        with draft.open("wb") as file:
            to_stream(handle, access, file, format or _BY_SUFFIX.get(path.suffix, "custom"), database)
        draft.replace(path)
