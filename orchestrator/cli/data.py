"""`reset`, `checkpoint` and `restore`."""

import click

from orchestrator.cli.common import environment_option, id_and, json_option, opened, print_json, with_id
from orchestrator.cli.results import print_ready, print_table, size

_force = click.option("--force", is_flag=True, help="Keep the new data even if the services or the checks fail on it.")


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
