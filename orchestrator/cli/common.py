"""What the commands share: the ID, its environment, and --json."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import click

import orchestrator
from orchestrator.cli.progress import display
from orchestrator.core import identity
from orchestrator.core.records import plain
from orchestrator.core.state import StateFolder
from orchestrator.git.place import Place

Command = Callable[..., Any]

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document, on failure too.")
service_option = click.option("--service", "-s", default="app", show_default=True, help="The service to use.")


class WithCommand(click.Command):
    """Takes all that follows `--` as `command`, which click alone would mix with the optional ID."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        ctx.params["command"] = args[split + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- ARGUMENT...]" if self.name == "psql" else "-- COMMAND..."]


def complete_id(_: click.Context, __: click.Parameter, start: str) -> list[str]:
    """From the state folder, since a shell cannot wait for an engine."""
    here = Place.find(Path.cwd())
    folders = StateFolder.every(here.repository if here else "*")
    return [each.environment for each in folders if each.environment.startswith(start)]


environment_option = click.option(
    "--environment", "-e", "named", metavar="ID", shell_complete=complete_id, help="The ID, as an option."
)


def one_id(positional: str | None, named: str | None) -> str | None:
    if None not in (positional, named) and positional != named:
        raise click.UsageError(f"Two IDs were given: {positional} and {named}.")
    return named if positional is None else positional


def with_id(command: Command) -> Command:
    """Takes the ID as an argument or an option, and passes it on as `id`."""

    @functools.wraps(command)
    def call(id: str | None, named: str | None, **rest: Any) -> Any:
        return command(id=one_id(id, named), **rest)

    return click.argument("id", required=False, shell_complete=complete_id)(environment_option(call))


def with_ids(command: Command) -> Command:
    """Takes any number of IDs, and passes them on as `ids`. All are valid before anything is done to one."""

    @functools.wraps(command)
    def call(ids: tuple[str, ...], named: str | None, **rest: Any) -> Any:
        for each in ids:
            one_id(each, named)  # It refuses an option that disagrees.
        given = ids if named is None else [named]
        return command(ids=[identity.checked(each) for each in dict.fromkeys(given)], **rest)

    return click.argument("ids", nargs=-1, metavar="[ID]...", shell_complete=complete_id)(environment_option(call))


def id_and(operands: Sequence[str], named: str | None, *names: str) -> tuple[str | None, Sequence[str]]:
    """Splits `[ID] OPERAND...`."""
    if len(operands) - len(names) not in (0, 1):
        raise click.UsageError(f"Expected [ID] {' '.join(names)}.")
    if len(operands) == len(names):
        return named, operands
    return one_id(operands[0], named), operands[1:]


@contextmanager
def opened(id: str | None) -> Iterator[orchestrator.Environment]:
    """The environment, with its events drawn on standard error."""
    with display() as listener, closing(orchestrator.Environment(id, listener=listener)) as environment:
        try:
            yield environment
        except (BrokenPipeError, click.ClickException):
            raise
        except Exception as error:
            from orchestrator.core.failures import explained, masked

            environment.handle.learn_dotenv()  # The contract may be what failed.
            raise masked(explained(error), environment.handle.mask) from None


def print_json(document: object) -> None:
    click.echo(json.dumps(plain(document), indent=2))
