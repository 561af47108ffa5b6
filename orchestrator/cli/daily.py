"""`exec`, `shell`, `attach`, `run`, `psql`, `env`, `logs`, `open`, `screenshot` and `cp`."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from orchestrator.cli.common import (
    WithCommand,
    environment_option,
    id_and,
    json_option,
    opened,
    print_json,
    service_option,
    with_id,
)
from orchestrator.cli.results import print_result
from orchestrator.core.masking import Masker, StreamMasker
from orchestrator.core.output import Output

_timeout = click.option(
    "--timeout",
    type=click.FloatRange(0, 10**8, min_open=True),
    metavar="SECONDS",
    help="End it after this, with exit code 124.",
)
_scratch_db = click.option("--scratch-db", is_flag=True, help="Give it a throwaway database in the fixture's state.")


@click.command("exec", cls=WithCommand)
@with_id
@service_option
@_timeout
@_scratch_db
@click.option("--no-tty", "-T", is_flag=True, help="Give it no terminal, even if this is one.")
@json_option
def exec_(id: str | None, command: list[str], timeout: float | None, no_tty: bool, as_json: bool, **where: Any) -> int:
    """Run a command in the app's container."""
    with opened(id) as environment, _streams(environment.handle.mask) as write:
        tty = _has_terminal() and not (no_tty or as_json)
        sink = None if as_json else write
        output = environment.exec(
            command, timeout=timeout, stdin=0, env=_terminal_type(tty), tty=tty, write=sink, **where
        )
    if as_json:
        print_json(output)
    return _ended(output, timeout)


@click.command()
@with_id
@service_option
@_scratch_db
def shell(id: str | None, service: str, scratch_db: bool) -> int:
    """Open a shell in the app's container."""
    with opened(id) as environment, _streams(environment.handle.mask) as write:
        tty = _has_terminal()
        streams = {"stdin": 0, "tty": tty, "write": write, "env": _terminal_type(tty)}
        return environment.shell(service=service, scratch_db=scratch_db, **streams).exit_code


@click.command()
@with_id
@service_option
def attach(id: str | None, service: str) -> None:
    """Share the app's terminal, for a debugger. Ctrl-C detaches."""
    with opened(id) as environment, _streams(environment.handle.mask) as write:
        environment.attach(write, service=service)


@click.command(cls=WithCommand)
@with_id
@_timeout
@_scratch_db
def run(id: str | None, command: list[str], timeout: float | None, scratch_db: bool) -> int:
    """Run a command on this machine, with the environment's variables."""
    with opened(id) as environment:
        output = environment.run(command, timeout=timeout, scratch_db=scratch_db)
    click.echo(output.text, err=True, nl=False)
    return _ended(output, timeout)


@click.command(cls=WithCommand)
@with_id
@click.option("--read-only", is_flag=True, help="Use a role that Postgres allows no writes.")
@click.option("--command", "-c", "queries", multiple=True, metavar="SQL", help="Run this and exit.")
def psql(id: str | None, command: list[str], read_only: bool, queries: tuple[str, ...]) -> int:
    """Open psql on the environment's database. Needs no client here."""
    arguments = [*command, *(part for query in queries for part in ("-c", query))]
    with opened(id) as environment, _streams(environment.handle.mask) as write:
        tty = _has_terminal() and not queries
        return environment.psql(arguments, read_only=read_only, stdin=0, tty=tty, write=write).exit_code


@click.command()
@with_id
@click.option("--format", "form", type=click.Choice(["shell", "dotenv", "json"]), default="shell", show_default=True)
@json_option
def env(id: str | None, form: str, as_json: bool) -> None:
    """Print the variables as this machine needs them, secrets included."""
    with opened(id) as environment:
        variables = environment.variables(tunnels=False)
        if not environment.handle.runtime.loopback_is_ours:
            note = "These addresses are not this machine's. `orch run` and `orch open` hold tunnels to them."
            environment.handle.emit("note", note)
    if as_json or form == "json":
        print_json(variables)
        return
    for name, value in variables.items():
        if form == "dotenv":
            click.echo(f"{name}={_dotenv_quoted(value)}")
        elif re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):  # A shell can have no other.
            click.echo(f"export {name}={shlex.quote(value)}")


@click.command()
@with_id
@click.option("--service", "-s", "services", multiple=True, help="Only this service. May be repeated.")
@click.option("--follow", "-f", is_flag=True, help="Keep printing as they write.")
@click.option("--tail", "-n", type=click.IntRange(0), help="Only the last lines of each.")
@json_option
def logs(id: str | None, services: tuple[str, ...], follow: bool, tail: int | None, as_json: bool) -> None:
    """Print the services' output."""
    if follow and as_json:
        raise click.UsageError("--json prints one document, so it cannot follow.")
    with opened(id) as environment:
        lines = environment.logs(services, tail=tail, follow=follow)
        if as_json:
            print_json([{"service": role, "line": line} for role, line in lines])
            return
        for role, line in lines:
            sys.stdout.write(f"{line}\n" if len(services) == 1 else f"{role:3} | {line}\n")
            if follow:
                sys.stdout.flush()


@click.command("open")
@with_id
@service_option
@click.option("--path", default="/", show_default=True, help="The page to open.")
@json_option
def open_(id: str | None, service: str, path: str, as_json: bool) -> None:
    """Open the app in your browser."""
    import threading
    import webbrowser

    with opened(id) as environment:
        url = f"{environment.url(service, for_browser=True)}/{path.removeprefix('/')}"
        print_result({"url": url}, url, as_json)
        webbrowser.open(url)
        if not environment.handle.runtime.loopback_is_ours:
            environment.handle.emit("note", "The engine is elsewhere, so this holds a tunnel open. Ctrl-C ends it.")
            threading.Event().wait()


@click.command()
@with_id
@service_option
@click.option("--path", default="/", show_default=True, help="The page.")
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Also copy the PNG here.")
@json_option
def screenshot(id: str | None, service: str, path: str, output: Path | None, as_json: bool) -> None:
    """Save a picture of a page, logged in as the contract's checks log in."""
    if output and not output.parent.is_dir():
        raise click.UsageError(f"There is no folder {output.parent}.")
    with opened(id) as environment:
        file = environment.screenshot(path, service=service)
    if output:
        output.write_bytes(file.read_bytes())
    print_result({"path": output or file}, str(output or file), as_json)


@click.command()
@click.argument("operands", nargs=-1, metavar="[ID] SOURCE DESTINATION")
@environment_option
@json_option
def cp(operands: tuple[str, ...], named: str | None, as_json: bool) -> None:
    """Copy files in or out. SERVICE:PATH is in a container, as in app:report.pdf."""
    id, (source, destination) = id_and(operands, named, "SOURCE", "DESTINATION")
    out_of, into = (re.fullmatch(r"([\w-]*):(.*)", each, re.DOTALL) for each in (source, destination))
    if bool(out_of) == bool(into):
        raise click.UsageError(
            "Exactly one of the two must be SERVICE:PATH. Start a local path that has a colon with ./"
        )
    with opened(id) as environment:
        if out_of:
            copied = str(environment.copy_out(out_of[2], Path(destination), service=out_of[1] or "app"))
        elif into:
            copied = environment.copy_in(Path(source), into[2], service=into[1] or "app")
    print_result({"path": copied}, copied, as_json)


def _has_terminal() -> bool:
    return os.isatty(0) and os.isatty(1)


def _terminal_type(tty: bool) -> dict[str, str]:
    return {"TERM": os.environ.get("TERM", "xterm")} if tty else {}


@contextmanager
def _streams(mask: Masker) -> Iterator[Callable[[int, bytes], None]]:
    """A terminal gets a command's output masked. A pipe or a file gets the very bytes."""
    maskers = {stream: StreamMasker(mask) for stream in (1, 2) if os.isatty(stream)}

    def write(stream: int, piece: bytes) -> None:
        shown = maskers[stream].feed(piece, shortest_held=4) if stream in maskers else piece
        click.echo(shown, nl=False, err=stream == 2)

    yield write
    for stream, masker in maskers.items():
        click.echo(masker.flush(), nl=False, err=stream == 2)


def _ended(output: Output, timeout: float | None) -> int:
    if output.timed_out:
        click.echo(f"orch: the command was ended after {timeout:g} s.", err=True)
    return output.exit_code


def _dotenv_quoted(value: str) -> str:
    if re.fullmatch(r"[\w@%+=:,./?&-]*", value):
        return value
    if not re.search(r"['\n\r\\]", value):
        return f"'{value}'"
    return '"' + value.translate({ord("\\"): "\\\\", ord('"'): '\\"', ord("\n"): "\\n", ord("\r"): "\\r"}) + '"'
