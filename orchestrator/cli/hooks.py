"""`orch hooks`."""

import os
import sys
from pathlib import Path

import click

from orchestrator.cli.common import json_option
from orchestrator.cli.results import print_result
from orchestrator.git.worktree import Worktree
from orchestrator.hooks import TOOLS

_tool = click.argument("tool", type=click.Choice(TOOLS))


@click.group()
def hooks() -> None:
    """Connect orch to an agent tool or to git."""


@hooks.command()
@_tool
@click.option("--agents-md", is_flag=True, help="Also add a few lines of advice to AGENTS.md.")
@json_option
def install(tool: str, agents_md: bool, as_json: bool) -> None:
    """Add orch to a tool's hooks, keeping those that are there."""
    from orchestrator.hooks import installing  # Not loaded for a running hook, which has to be quick.

    changed = installing.install(Worktree.at(Path.cwd()), tool, agents_md=agents_md)
    _report(tool, changed, "Already installed.", as_json)


@hooks.command()
@_tool
@json_option
def uninstall(tool: str, as_json: bool) -> None:
    """Take orch out of a tool's hooks."""
    from orchestrator.hooks import installing

    _report(tool, installing.uninstall(Worktree.at(Path.cwd()), tool), "Not installed.", as_json)


@hooks.command(hidden=True)
@click.argument("event")
@click.argument("arguments", nargs=-1)
def run(event: str, arguments: tuple[str, ...]) -> None:
    """What the installed hooks call."""
    from orchestrator.hooks.handlers import handle

    # A tool that sends `teardown` nothing may still hold its input open.
    stdin = "" if event == "teardown" else os.fsdecode(sys.stdin.buffer.read())
    reply = handle(event, arguments, stdin, Path.cwd())
    click.echo(reply.stdout, nl=False)
    click.echo(reply.stderr, nl=False, err=True)
    sys.exit(reply.exit_code)


def _report(tool: str, changed: list[Path], otherwise: str, as_json: bool) -> None:
    text = "\n".join(f"changed {path}" for path in changed) or otherwise
    print_result({"tool": tool, "changed": changed}, text, as_json)
