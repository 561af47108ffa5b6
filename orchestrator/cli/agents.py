"""`guard`, `task`, `tasks`, `judge` and `mcp`."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

import orchestrator
from orchestrator.cli.common import Command, WithCommand, json_option, print_json, with_id
from orchestrator.cli.failure import print_failure
from orchestrator.cli.progress import display
from orchestrator.cli.results import print_result, print_table
from orchestrator.core.errors import EXIT_CODES, OrchError
from orchestrator.core.judgement import Judgement
from orchestrator.core.paths import summary
from orchestrator.core.records import camel, plain
from orchestrator.git.place import Place

if TYPE_CHECKING:
    from orchestrator.agents.board import TaskState

_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")
"""What an agent prints must not steer the terminal of whoever follows it."""


@click.command()
@click.argument("path", required=False)
@json_option
def guard(path: str | None, as_json: bool) -> None:
    """Exit 0 only if an agent may write here, or to PATH."""
    target = orchestrator.assert_writable(path)
    print_result({"writable": True, "path": target}, f"writable {target}", as_json)


def _criteria_options(command: Command) -> Command:
    options = (
        click.option(
            "--verify", metavar="COMMAND", help="The completion command, in place of the contract's `task.verify`."
        ),
        click.option("--protect", metavar="GLOB", multiple=True, help="More files that the work may not change."),
        click.option("--may-edit", metavar="GLOB", multiple=True, help="Protected files that this work may change."),
        click.option("--hidden", metavar="PATH", multiple=True, help="Tests that only the judge's checkouts get."),
        click.option("--must-fail-first", is_flag=True, help="Require that the completion command fails on the base."),
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.command(cls=WithCommand)
@with_id
@_criteria_options
@click.option("--attempts", type=int, metavar="N", help="Hand a failure back to the agent, up to N runs.  [default: 1]")
@click.option("--timeout", metavar="DURATION", help="The time limit of each run, such as 90 or 20m.  [default: 1h]")
@click.option("--total-timeout", metavar="DURATION", help="The time limit of all attempts together.")
@click.option("--idle-timeout", metavar="DURATION", help="End an agent that neither prints nor edits for this long.")
@click.option("--base", metavar="REF", help="Start from this commit instead of the fresh default branch.")
@click.option("--message", "-m", help="The message for what the agent leaves uncommitted.")
@click.option("--ignore-primary", is_flag=True, help="Do not list what is written in the primary checkout meanwhile.")
@click.option("--file", "-f", type=click.Path(exists=True, path_type=Path), help="A YAML list of tasks: id, run, ...")
@click.option("--jobs", "-j", type=click.IntRange(1), default=1, show_default=True, help="Tasks to run at once.")
@json_option
def task(
    id: str | None,
    command: list[str],
    file: Path | None,
    jobs: int,
    ignore_primary: bool,
    as_json: bool,
    **options: object,
) -> int:
    """Run an agent in a new worktree, and commit its work only if it passes."""
    from orchestrator.agents.assignment import assignment_of, read_file
    from orchestrator.agents.batch import run_tasks

    if (file and (id is not None or command)) or (not file and (id is None or not command)):
        raise click.UsageError("Give either `ID -- AGENT_COMMAND`, or `--file FILE`.")
    given = _fields(options)
    assignments = read_file(file, given) if file else [assignment_of(given | {"id": id, "run": command})]
    with display(with_ids=bool(file)) as listener:
        judgements = run_tasks(assignments, jobs=jobs, watch_primary=not ignore_primary, listener=listener)
    return _conclude(judgements, "task", as_json, as_list=bool(file))


@click.command()
@click.argument("refs", metavar="REF...", nargs=-1, required=True)
@_criteria_options
@click.option("--base", metavar="REF", help="Merge with this commit instead of the fresh default branch.")
@json_option
def judge(refs: tuple[str, ...], base: str | None, as_json: bool, **options: object) -> int:
    """Give a task's verdict on branches, merged with main in a scratch copy."""
    from orchestrator.agents.assignment import criteria_of
    from orchestrator.agents.merging import judge_refs

    criteria = criteria_of(_fields(options))
    with display(with_ids=len(refs) > 1) as listener:
        judgements = judge_refs(refs, criteria, base=base, listener=listener)
    return _conclude(judgements, "ref", as_json, as_list=len(refs) > 1)


@click.command()
@click.option("--follow", "-f", "followed", metavar="ID", help="Print a task's log until it is over.")
@click.option("--cancel", "cancelled", metavar="ID", help="End a task, and wait for that. Its worktree stays.")
@click.option("--all", "everywhere", is_flag=True, help="List those of every clone.")
@json_option
def tasks(followed: str | None, cancelled: str | None, everywhere: bool, as_json: bool) -> int:
    """List queued, running, failed and done tasks; follow or cancel one."""
    from orchestrator.agents import board

    place = Place.find(Path.cwd())
    if (name := cancelled or followed) is None:
        _print_tasks(board.tasks("*" if everywhere or not place else place.repository), as_json)
        return 0
    if not place or (cancelled and followed):
        raise click.UsageError("Give one of --follow and --cancel, in the task's repository.")
    found = board.find(name, place.repository)
    if cancelled:
        board.cancel(found)
    for text in board.follow(found):
        if followed:
            click.echo(_CONTROLS.sub("", text), nl=False, err=as_json)
    ended = board.find(name, place.repository)
    print_result(ended, f"task={name} status={ended.status}", as_json)
    return EXIT_CODES["task-failed"] if followed and ended.state != "done" else 0


@click.command()
@with_id
def mcp(id: str | None) -> None:
    """Serve one environment's tools to an agent, over MCP on stdio."""
    if not find_spec("mcp"):
        repair = "Install orch again, with its `mcp` extra."
        raise OrchError("runtime-missing", "The MCP library is not installed.", repair)
    from orchestrator.agents.server import serve

    serve(id)


def _fields(options: dict[str, object]) -> dict[str, object]:
    """The options that were given, under their keys in a file of tasks."""
    return {camel(name): plain(value) for name, value in options.items() if value is not None}


def _conclude(judgements: list[Judgement], kind: str, as_json: bool, *, as_list: bool) -> int:
    for each in judgements:
        name = each.environment_id if kind == "task" else each.branch
        if each.error:
            print_failure(f"{each.status} ({name})", each.error)
        if not as_json:
            _print_judgement(each, kind, name)
    if as_json:
        print_json(judgements if as_list else judgements[0])
    return next((EXIT_CODES[each.error.code] for each in judgements if each.error), 0)


def _print_judgement(judgement: Judgement, kind: str, name: str) -> None:
    if judgement.status == "done":
        click.echo(f"{click.style('DONE', fg='green', bold=True)} {name}: {judgement.summary}")
        for path in judgement.review:
            click.echo(f"review {path}")
    for trespass in judgement.trespasses:
        click.echo(f"trespass {trespass}")
    if judgement.primary_changes:
        click.echo(f"note: meanwhile, someone wrote in the primary checkout: {summary(judgement.primary_changes)}")
    worktree = f" worktree={judgement.worktree}" if judgement.worktree else ""
    report = f" report={judgement.environment_id}" if kind == "ref" and judgement.receipt else ""
    click.echo(f"{kind}={name} status={judgement.status}{worktree}{report}")


def _print_tasks(found: "list[TaskState]", as_json: bool) -> None:
    if as_json or not found:
        print_result(found, "There are no tasks.", as_json)
        return
    rows: list[list[object]] = [["ID", "STATE", "STAGE OR STATUS", "ATTEMPT", "REASON"]]
    for each in found:
        reason = _CONTROLS.sub("", each.reason).partition("\n")[0]
        rows.append([each.id, each.state, each.stage or each.status, f"{each.attempt}/{each.attempts}", reason])
    print_table(rows)
