"""`guard`."""

import click

from orchestrator.cli.common import json_option, print_json


@click.command()
@click.argument("path", required=False)
@json_option
def guard(path: str | None, as_json: bool) -> None:
    """Exit 0 only if an agent may write here, or to PATH."""
    from orchestrator.lifecycle.guard import assert_writable

    target = assert_writable(path)
    print_json({"writable": True, "path": target}) if as_json else click.echo(f"writable {target}")
