"""`guard`, `task` and `mcp`."""

from importlib.util import find_spec
from pathlib import Path

import click

import orchestrator
from orchestrator.cli.common import WithCommand, json_option, print_json, with_id
from orchestrator.cli.failure import print_failure
from orchestrator.cli.progress import display
from orchestrator.cli.results import print_result
from orchestrator.core.errors import EXIT_CODES, OrchError
from orchestrator.core.judgement import Judgement


@click.command()
@click.argument("path", required=False)
@json_option
def guard(path: str | None, as_json: bool) -> None:
    """Exit 0 only if an agent may write here, or to PATH."""
    target = orchestrator.assert_writable(path)
    print_result({"writable": True, "path": target}, f"writable {target}", as_json)


@click.command(cls=WithCommand)
@with_id
@click.option("--verify", metavar="COMMAND", help="The completion command, in place of the contract's `task.verify`.")
@click.option("--timeout", metavar="DURATION", help="The agent's time limit, such as 90 or 20m.  [default: 1h]")
@click.option("--base", metavar="REF", help="Start from this commit instead of the fresh default branch.")
@click.option("--message", "-m", help="The message for what the agent leaves uncommitted.")
@click.option("--protect", metavar="GLOB", multiple=True, help="More files that the task may not change.")
@click.option("--may-edit", metavar="GLOB", multiple=True, help="Protected files that this task may change.")
@click.option("--ignore-primary", is_flag=True, help="Do not watch the primary checkout: you work there meanwhile.")
@click.option("--file", "-f", type=click.Path(exists=True, path_type=Path), help="A YAML list of tasks: id, run, ...")
@click.option("--jobs", "-j", type=click.IntRange(1), default=1, show_default=True, help="Tasks to run at once.")
@json_option
def task(
    id: str | None,
    command: list[str],
    file: Path | None,
    jobs: int,
    protect: tuple[str, ...],
    may_edit: tuple[str, ...],
    ignore_primary: bool,
    as_json: bool,
    **settings: str | None,
) -> int:
    """Run an agent in a new worktree, and commit its work only if it passes."""
    from orchestrator.agents.assignment import assignment_of, read_file
    from orchestrator.agents.task import run_tasks

    if (file and (id is not None or command)) or (not file and (id is None or not command)):
        raise click.UsageError("Give either `ID -- AGENT_COMMAND`, or `--file FILE`.")
    given: dict[str, object] = {name: value for name, value in settings.items() if value is not None}
    given |= {"protect": list(protect), "mayEdit": list(may_edit)}
    assignments = read_file(file, given) if file else [assignment_of(given | {"id": id, "run": command})]
    with display(with_ids=bool(file)) as listener:
        judgements = run_tasks(assignments, jobs=jobs, watch_primary=not ignore_primary, listener=listener)
    for each in judgements:
        if each.error:
            print_failure(f"{each.status} ({each.environment_id})", each.error)
        if not as_json:
            _print_judgement(each)
    if as_json:
        print_json(judgements if file else judgements[0])
    return next((EXIT_CODES[each.error.code] for each in judgements if each.error), 0)


@click.command()
@with_id
def mcp(id: str | None) -> None:
    """Serve one environment's tools to an agent, over MCP on stdio."""
    if not find_spec("mcp"):
        repair = "Install orch again, with its `mcp` extra."
        raise OrchError("runtime-missing", "The MCP library is not installed.", repair)
    from orchestrator.agents.server import serve

    serve(id)


def _print_judgement(judgement: Judgement) -> None:
    name = judgement.environment_id
    if judgement.status == "done":
        click.echo(f"{click.style('DONE', fg='green', bold=True)} {name}: {judgement.summary}")
        for path in judgement.review:
            click.echo(f"review {path}")
    worktree = f" worktree={judgement.worktree}" if judgement.worktree else ""
    click.echo(f"task={name} status={judgement.status}{worktree}")
