"""A dump on this machine: plain SQL or an archive of `pg_dump`, either of which may be gzipped. None is read whole."""

import codecs
import gzip
import io
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Literal, Self

from orchestrator.core.errors import OrchError
from orchestrator.lifecycle.data import portable
from orchestrator.lifecycle.data.sql_script import CutShort

_HOW = "Make one with `pg_dump --format=custom --file=FILE DATABASE`."
_SQL = re.compile(rb"\s*(?:--|/\*|\\|(?:SET|SELECT|BEGIN|START|CREATE|DROP|DO|INSERT|COPY)\b)", re.IGNORECASE)
_PIECE = 1 << 18


@dataclass(frozen=True)
class DumpFile:
    path: Path
    name: str
    """What messages call it."""
    format: Literal["plain", "custom", "tar"]

    @classmethod
    def at(cls, path: Path, name: str) -> Self:
        """Refuses what is no dump, from its first bytes."""
        if path.is_dir():
            raise OrchError("usage", f"{name} is a folder, and a dump has to be one file.", _HOW)
        with _opened(path, name) as file:
            head = file.read(4096).removeprefix(codecs.BOM_UTF8)
        if head.startswith(b"PGDMP"):
            return cls(path, name, "custom")
        if head.startswith(b"toc.dat\0"):
            return cls(path, name, "tar")
        if re.match(rb"(?:-- MySQL|-- MariaDB|/\*M?!\d)", head):
            raise OrchError("usage", f"{name} is a dump of MySQL, not of Postgres.", _HOW)
        if b"\0" in head or not _SQL.match(head):
            what = "is neither SQL in UTF-8 nor an archive of pg_dump, plain or gzipped" if head.strip() else "is empty"
            raise OrchError("usage", f"{name} {what}.", _HOW)
        return cls(path, name, "plain")

    def archive(self) -> Iterator[bytes]:
        with _opened(self.path, self.name) as file:
            yield from iter(lambda: file.read(_PIECE), b"")

    def script(self) -> Iterator[bytes]:
        """Plain SQL, fitted to an empty database here."""
        with _opened(self.path, self.name) as file:
            yield from portable.script(_lines(file))


@contextmanager
def received(source: Path | IO[bytes]) -> Iterator[DumpFile]:
    """A dump is read more than once, so what comes from a stream or a pipe is first put in a temporary file."""
    if isinstance(source, Path) and not source.is_fifo():
        yield DumpFile.at(source, str(source))
        return
    with tempfile.NamedTemporaryFile(prefix="orch-dump-") as copy:
        with source.open("rb") if isinstance(source, Path) else nullcontext(source) as stream:
            shutil.copyfileobj(stream, copy)
        copy.flush()
        yield DumpFile.at(Path(copy.name), "The input")


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    """`pg_dump` ends its first line with LF. Where that has become CRLF, so has each LF in the values."""
    first = file.readline().removeprefix(codecs.BOM_UTF8)
    lines = chain([first], file)
    return (line.replace(b"\r\n", b"\n") for line in lines) if first.endswith(b"\r\n") else lines


@contextmanager
def _opened(path: Path, name: str) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as file:
            is_gzipped = file.peek(2).startswith(b"\x1f\x8b")
            yield io.BufferedReader(gzip.GzipFile(fileobj=file), _PIECE) if is_gzipped else file
    except (CutShort, EOFError):
        raise OrchError("restore-failed", f"{name} is cut short.", "Fetch or make the dump again.") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise OrchError("restore-failed", f"{name} is damaged: {error}.", "Fetch or make the dump again.") from None
    except portable.SeveralDatabases:
        raise OrchError("usage", f"{name} is a dump of several databases, and orch loads one.", _HOW) from None
    except OSError as error:
        raise OrchError("not-found", f"{name} cannot be read: {error.strerror}.", "Check the path.") from None
