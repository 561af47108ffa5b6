"""Shows a failure: as text on standard error, and with --json as the one document on standard output."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from orchestrator.cli.common import print_json
from orchestrator.core import state
from orchestrator.core.errors import OrchError
from orchestrator.core.failures import explained, failure_of, masked_at
from orchestrator.core.identity import digest
from orchestrator.core.receipt import Failure
from orchestrator.core.records import Json

OWN_FAILURE = 125
"""The commands below pass on another program's exit code, so their own failures have this one, as in Docker."""
_PASSING_ON = ("exec", "shell", "run")


def report(cause: BaseException, arguments: Sequence[str]) -> int:
    own = list(itertools.takewhile("--".__ne__, arguments))
    error = masked_at(_as_error(cause), Path())
    if "--json" in own:
        print_json(document_of(error))
    show(error)
    return OWN_FAILURE if own and own[0] in _PASSING_ON and error.code != "interrupted" else error.exit_code


def _as_error(cause: BaseException) -> OrchError:
    if isinstance(cause, click.ClickException):
        command = cause.ctx.command_path if isinstance(cause, click.UsageError) and cause.ctx else "orch"
        return OrchError("usage", cause.format_message(), f"{command} --help")
    return explained(KeyboardInterrupt() if isinstance(cause, click.Abort) else cause)


def document_of(error: OrchError) -> Json:
    """The receipt where there is one; otherwise as much of a result as there is, with its `error`."""
    if error.receipt:
        return error.receipt.to_json()
    blank = {"version": 1, "status": "failed", "userPathReady": False}
    return blank | (error.partial.to_json() if error.partial else {}) | {"error": _failure(error).to_json()}


def show(error: OrchError) -> None:
    failure = _failure(error)
    receipt = error.receipt
    subject = " ".join(filter(None, (receipt.environment_id if receipt else None, failure.phase)))
    blocked = [check.name for check in receipt.checks if check.status == "blocked"] if receipt else []
    print_failure(f"{failure.code} ({subject})" if subject else failure.code, failure, blocked)


def print_failure(heading: str, failure: Failure, blocked: Sequence[str] = ()) -> None:
    lines = [f"{click.style('FAIL', fg='red', bold=True)} {heading}", failure.message]
    lines += [click.style(f"  | {line}", dim=True) for line in failure.output.splitlines()]
    lines += [f"blocked: {', '.join(blocked)}"] if blocked else []
    lines += [f"log: {failure.log}"] if failure.log else []
    click.echo("\n".join([*lines, f"{click.style('next:', bold=True)} {failure.repair}"]), err=True)


def _failure(error: OrchError) -> Failure:
    if error.receipt and error.receipt.error:
        return error.receipt.error
    failure = failure_of(error)
    if error.code == "internal":
        with suppress(OSError):
            log = state.root("crashes") / f"{digest(error.output)[:12]}.log"
            log.write_text(error.output)
            failure.log = str(log)
    return failure
