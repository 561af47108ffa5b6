"""`migrate`, `seed`, `reset`, `checkpoint`, `restore`, `import` and `export`."""

import sys
from pathlib import Path
from typing import Any

import click

from orchestrator.cli.common import environment_option, id_and, json_option, opened, print_json, with_id
from orchestrator.cli.results import print_ready, print_result, print_table, size

_force = click.option("--force", is_flag=True, help="Keep the new data even if the services or the checks fail on it.")
_database = click.option("--database", "-d", metavar="NAME", help="Another database than the app's.")


@click.command()
@with_id
@json_option
def migrate(id: str | None, as_json: bool) -> None:
    """Run the migrations on the present data, and check again."""
    with opened(id) as environment:
        receipt = environment.migrate()
    print_ready(receipt, as_json)


@click.command()
@with_id
@_force
@json_option
def seed(id: str | None, force: bool, as_json: bool) -> None:
    """Run the seed on the present data, which is kept as `before-seed`."""
    with opened(id) as environment:
        receipt = environment.seed(force=force)
    print_ready(receipt, as_json)


@click.command()
@with_id
@_force
@json_option
def reset(id: str | None, force: bool, as_json: bool) -> None:
    """Put the database back to the fixture. What it replaces is kept as `before-reset`."""
    with opened(id) as environment:
        receipt = environment.reset(force=force)
    print_ready(receipt, as_json)


@click.command()
@click.argument("operands", nargs=-1, metavar="[ID] NAME")
@environment_option
@click.option("--force", is_flag=True, help="Replace a checkpoint of that name.")
@click.option("--list", "as_list", is_flag=True, help="List the checkpoints instead.")
@json_option
def checkpoint(operands: tuple[str, ...], named: str | None, force: bool, as_list: bool, as_json: bool) -> None:
    """Save the data and the uncommitted files under a name."""
    id, names = id_and(operands, named, *(() if as_list else ("NAME",)))
    with opened(id) as environment:
        saved = environment.checkpoints() if as_list else [environment.checkpoint(names[0], overwrite=force)]
    if as_json:
        print_json(saved if as_list else saved[0])
    else:
        rows = [[each.name, each.time, size(each.bytes) if each.bytes else None, each.files] for each in saved]
        print_table([["NAME", "TIME", "DATA", "FILES"], *rows])


@click.command()
@click.argument("operands", nargs=-1, metavar="[ID] NAME")
@environment_option
@click.option("--data-only", is_flag=True, help="Leave the worktree's files as they are.")
@_force
@json_option
def restore(operands: tuple[str, ...], named: str | None, data_only: bool, force: bool, as_json: bool) -> None:
    """Go back to a checkpoint. What it replaces is kept as `before-restore`."""
    id, (name,) = id_and(operands, named, "NAME")
    with opened(id) as environment:
        receipt = environment.restore(name, files=not data_only, force=force)
    print_ready(receipt, as_json)


@click.command("import")
@click.argument("operands", nargs=-1, metavar="[ID] DUMP", type=click.Path())
@environment_option
@_database
@click.option("--seed", is_flag=True, help="Run the seed too, as for the account that the checks log in with.")
@_force
@json_option
def import_(operands: tuple[str, ...], named: str | None, as_json: bool, **options: Any) -> None:
    """Load a dump and migrate it. What it replaces is kept as `before-import`.

    DUMP is plain SQL or an archive of pg_dump, gzipped or not. With - it is read from standard input.
    """
    id, (dump,) = id_and(operands, named, "DUMP")
    with opened(id) as environment:
        receipt = environment.import_dump(sys.stdin.buffer if dump == "-" else dump, **options)
    print_ready(receipt, as_json)


@click.command()
@click.argument("operands", nargs=-1, metavar="[ID] FILE", type=click.Path())
@environment_option
@_database
@click.option("--format", type=click.Choice(["plain", "gzip", "custom"]), help="Default: by the file's name.")
@click.option("--force", "overwrite", is_flag=True, help="Replace a file of that name.")
@json_option
def export(operands: tuple[str, ...], named: str | None, as_json: bool, **options: Any) -> None:
    """Write a dump of the database. Needs no client here.

    FILE.sql is plain, FILE.gz is gzipped SQL, and any other is in pg_dump's custom format. With - plain SQL goes to
    standard output.
    """
    id, (name,) = id_and(operands, named, "FILE")
    if name == "-" and as_json:
        raise click.UsageError("With --json, the dump has to go to a file.")
    with opened(id) as environment:
        environment.export_dump(sys.stdout.buffer if name == "-" else name, **options)
    if name != "-":
        written = Path(name).stat().st_size
        print_result({"path": Path(name).resolve(), "bytes": written}, f"wrote {name} ({size(written)})", as_json)
