"""`init`, `images`, `schema` and `completion`."""

from pathlib import Path

import click
from click.shell_completion import get_completion_class

from orchestrator.cli.common import json_option, print_json
from orchestrator.cli.progress import display
from orchestrator.cli.results import print_result, print_table
from orchestrator.core.receipt import Receipt, ResourceMap


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), required=False)
@click.option("--example", metavar="NAME", help="Write an example (release-desk) as a new repository instead.")
@click.option("--verify", is_flag=True, help="Try the contract, find the login, and mend what fails.")
@click.option("--starter", metavar="NAME", help="Run the app this way: compose, dockerfile, or a framework's name.")
@json_option
def init(folder: Path | None, example: str | None, verify: bool, starter: str | None, as_json: bool) -> None:
    """Write a contract for this project."""
    if example is not None:
        from orchestrator.scaffold.example import write

        if verify or starter:
            raise click.UsageError("An example has its contract, so it takes neither --verify nor --starter.")
        path = write(example, folder or Path(example))
        print_result({"path": path}, f"wrote {path}\nnext: cd {path} && orch up", as_json)
        return
    from orchestrator import scaffold

    with display() as listener:
        written = scaffold.write(folder or Path.cwd(), starter=starter, verify=verify, listener=listener)
    lines = [f"wrote {', '.join([str(written.path), *written.added])}"]
    lines += [f"guessed: {each}" for each in written.guessed]
    if written.verified:
        login = (
            f"the login at {written.login} works, and a wrong password fails" if written.login else "no check logs in"
        )
        lines.append(f"proved: a new environment gets ready; {login}")
    lines += [f"to do: {each}" for each in written.todo]
    lines.append(
        "next: orch up" if verify else "next: orch init --verify, which tries and mends this guess; or orch up"
    )
    print_result(written, "\n".join(lines), as_json)


@click.group()
def images() -> None:
    """Build stand-ins for base images where there is no registry."""


@images.command()
@click.argument("names", nargs=-1, metavar="[IMAGE]...")
@click.option("--missing", is_flag=True, help="Only those that are not there and cannot be pulled.")
@json_option
def build(names: tuple[str, ...], missing: bool, as_json: bool) -> None:
    """Build them from Debian's packages. The default is postgres:17 and python:3.13-slim."""
    from orchestrator.runtime.docker import standins

    built = standins.build(names, lambda line: click.echo(line, err=True), only_missing=missing)
    if as_json:
        print_json(built)
    else:
        print_table([[name, "runs as", tag] for name, tag in built.items()])


@click.command()
@click.argument("name", type=click.Choice(["contract", "resource-map", "receipt"]), default="contract")
@json_option
def schema(name: str, as_json: bool) -> None:
    """Print the JSON Schema of the contract, resource map or receipt."""
    from pydantic import TypeAdapter

    from orchestrator.contract.schema import DIALECT, contract_schema

    if name == "contract":
        print_json(contract_schema())
    else:
        print_json(DIALECT | TypeAdapter(Receipt if name == "receipt" else ResourceMap).json_schema())


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a shell's completion script: eval "$(orch completion bash)"."""
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(context.find_root().command, {}, "orch", "_ORCH_COMPLETE").source())
