"""Turns whatever went wrong into the receipt's `error`, with its evidence saved."""

import errno
import traceback
from contextlib import suppress
from pathlib import Path

from orchestrator.core.concurrency import Cancelled
from orchestrator.core.errors import OrchError
from orchestrator.core.masking import Masker
from orchestrator.core.receipt import Failure
from orchestrator.core.state import StateFolder

LAST_LINES = 15


def explained(error: BaseException) -> OrchError:
    if isinstance(error, OrchError):
        return error
    if isinstance(error, KeyboardInterrupt | Cancelled | BrokenPipeError):
        return OrchError("interrupted", "Interrupted.", "Run the command again; it goes on from where it is safe to.")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return OrchError("disk-full", f"The disk is full: {error}", "Run `orch gc` or free some space, then try again.")
    if isinstance(error, PermissionError | NotADirectoryError | FileExistsError) and error.filename:
        return OrchError(
            "usage", f"{error.filename} cannot be used: {error.strerror}.", "Fix that path, then try again."
        )
    return OrchError(
        "internal",
        f"orch has a bug: {type(error).__name__}: {error}",
        "Please report it, with the log.",
        output="".join(traceback.format_exception(error)),
    )


def masked(error: OrchError, mask: Masker) -> OrchError:
    """Changes the error itself, since callers of the library print it."""
    error.message = mask(error.message)
    error.repair = mask(error.repair)
    error.output = mask(error.output)
    error.args = (error.message,)
    return error


def masked_at(error: OrchError, folder: Path) -> OrchError:
    """For an error that may have come before any environment was known, such as Compose's on a line of `.env`."""
    mask = Masker()
    with suppress(OSError):
        here = folder.resolve()
        if root := next((each for each in (here, *here.parents) if (each / ".git").exists()), None):
            mask.learn_files(root)
    return masked(error, mask)


def failure_of(error: OrchError, folder: StateFolder | None = None) -> Failure:
    shown = [] if error.code == "internal" else error.output.rstrip().splitlines()[-LAST_LINES:]
    failure = Failure(error.code, error.message, error.repair, error.phase, "\n".join(line[:500] for line in shown))
    if folder:
        with suppress(OSError, OrchError):  # With a full disk, the error itself must still get through.
            text = f"{error.code}: {error.message}\n\n{error.output}"
            failure.evidence_id = error.evidence_id or folder.save_evidence(error.code, text)
            failure.log = str(folder.log_path(failure.evidence_id))
    return failure
