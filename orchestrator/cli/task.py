"""`task`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from orchestrator.cli.common import WithCommand, json_option, print_json, with_id

if TYPE_CHECKING:
    from orchestrator.agents.judgement import Judgement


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
    from orchestrator.cli.progress import display
    from orchestrator.core.errors import EXIT_CODES

    if (id is not None or command) if file else (id is None or not command):
        raise click.UsageError("Give either `ID -- AGENT_COMMAND`, or `--file FILE`.")
    given: dict[str, object] = {name: value for name, value in settings.items() if value is not None}
    given |= {"protect": list(protect), "mayEdit": list(may_edit)}
    assignments = read_file(file, given) if file else [assignment_of(given | {"id": id, "run": command})]
    with display(with_ids=bool(file)) as listener:
        judgements = run_tasks(assignments, jobs=jobs, watch_primary=not ignore_primary, listener=listener)
    for each in judgements:
        _show_failure(each)
        if not as_json:
            _show(each)
    if as_json:
        print_json(judgements if file else judgements[0])
    return next((EXIT_CODES[each.error.code] for each in judgements if each.error), 0)


def _show(judgement: Judgement) -> None:
    name = judgement.environment_id
    if judgement.status == "done":
        click.echo(f"{click.style('DONE', fg='green', bold=True)} {name}: {judgement.summary}")
        for path in judgement.review:
            click.echo(f"review {path}")
    click.echo(
        f"task={name} status={judgement.status}" + (f" worktree={judgement.worktree}" * bool(judgement.worktree))
    )


def _show_failure(judgement: Judgement) -> None:
    if failure := judgement.error:
        lines = [f"{click.style('FAIL', fg='red', bold=True)} {judgement.status} ({judgement.environment_id})"]
        lines += [failure.message, *(click.style(f"  | {line}", dim=True) for line in failure.output.splitlines())]
        lines += [f"log: {failure.log}"] if failure.log else []
        click.echo("\n".join([*lines, f"{click.style('next:', bold=True)} {failure.repair}"]), err=True)
