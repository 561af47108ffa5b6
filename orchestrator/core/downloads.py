"""Fetches a file once, into a cache where its checksum is its name."""

import errno
import hashlib
import tempfile
import time
from pathlib import Path

from orchestrator.core import locks
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Progress

SILENCE_SECONDS = 30.0
TOTAL_SECONDS = 3600.0
REPORT_BYTES = 10_000_000


def checksum(file: Path) -> str | None:
    """The SHA-256 of a file, or None if there is no such file."""
    try:
        with file.open("rb") as source:
            return hashlib.file_digest(source, "sha256").hexdigest()
    except FileNotFoundError:
        return None


def fetch(url: str, sha256: str, cache: Path, progress: Progress) -> Path:
    """The file in `cache`, checked at every use. It is there whole or not at all."""
    sha256 = sha256.lower()
    entry = cache / sha256
    with locks.held(f"download {sha256}", lambda: progress(f"Waiting for another download of {url}")):
        if checksum(entry) == sha256:
            return entry
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=cache) as scratch:
            partial = Path(scratch) / sha256
            _download(url, partial, progress)
            found = checksum(partial)
            if found != sha256:
                raise OrchError(
                    "download-failed",
                    f"{url} has the checksum {found}, but the contract expects {sha256}.",
                    "Find out from its publisher why the file changed, before you change `sha256`.",
                )
            partial.chmod(0o444)
            return partial.replace(entry)


def _download(url: str, target: Path, progress: Progress) -> None:
    # urllib, because requests would send the credentials in ~/.netrc to any host that a contract names.
    from http.client import HTTPException
    from urllib.request import Request, urlopen

    progress(f"Downloading {url}")
    deadline = time.monotonic() + TOTAL_SECONDS
    reported = 0
    try:
        request = Request(url, headers={"User-Agent": "orch"})
        if request.type not in ("http", "https"):
            raise ValueError("it is not an http or https address")
        with urlopen(request, timeout=SILENCE_SECONDS) as answer, target.open("wb") as file:
            while chunk := answer.read1(1 << 20):
                file.write(chunk)
                if time.monotonic() > deadline:
                    raise TimeoutError(f"it took more than {TOTAL_SECONDS:.0f} seconds")
                if file.tell() - reported >= REPORT_BYTES:
                    reported = file.tell()
                    progress(f"Downloading {url}: {reported // 1_000_000} MB")
            if answer.length:
                raise ConnectionError(f"the connection closed {answer.length} bytes before the end")
    except (OSError, HTTPException, ValueError) as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise OrchError("disk-full", f"There is no room for {url}.", "Free space with `orch gc`.") from error
        raise OrchError(
            "download-failed",
            f"{url} could not be fetched: {error}",
            "Check the address, and that this machine reaches it, then run `orch up`.",
        ) from error
