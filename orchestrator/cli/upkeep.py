"""`gc`, `doctor` and `drill`."""

from collections import defaultdict

import click

from orchestrator.cli.common import json_option, print_json
from orchestrator.cli.progress import display
from orchestrator.cli.results import print_result, print_table, size
from orchestrator.core.errors import EXIT_CODES, OrchError
from orchestrator.upkeep.garbage import Collection

_COUNTED = ("download", "wheel", "verdict", "use-mark", "schema", "crash-log", "lock-file")
"""Files that come in hundreds, and get one line for each kind."""
_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "blocked": "yellow"}


def _days(_: click.Context, __: click.Parameter, days: float | None) -> float | None:
    if days is not None and not days >= 0:  # `click.FloatRange` lets "nan" through.
        raise click.BadParameter("give a number of days, 0 or more.")
    return days


@click.command()
@click.option("--dry-run", is_flag=True, help="List what would go, with sizes, and change nothing.")
@click.option(
    "--missing", is_flag=True, help="Also remove environments whose folder is merely missing, and their data."
)
@click.option(
    "--older-than",
    type=float,
    callback=_days,
    metavar="DAYS",
    help="Remove only caches and archives this old. Default: unused images at any age, the rest after 30 days.",
)
@json_option
def gc(dry_run: bool, missing: bool, older_than: float | None, as_json: bool) -> None:
    """Collect what has lost its worktree, unused caches and old archives."""
    from orchestrator.upkeep.gc import collect

    try:
        with display(with_ids=True) as listener:
            result = collect(dry_run=dry_run, missing=missing, older_than=older_than, listener=listener)
    except OrchError as error:
        if isinstance(error.partial, Collection) and not as_json:
            _print_collection(error.partial)
        raise
    if as_json:
        print_json(result)
    else:
        _print_collection(result)


@click.command()
@json_option
def doctor(as_json: bool) -> int:
    """Check this machine, with a fix for each problem. Changes nothing."""
    from orchestrator.upkeep.doctor import examine

    diagnosis = examine()
    first = next((each for each in diagnosis.checks if each.code), None)
    if as_json:
        error = first and {"code": first.code, "message": first.message, "repair": first.repair}
        print_json(diagnosis.to_json() | {"error": error})
    else:
        for each in diagnosis.checks:
            click.echo(f"{click.style(f'{each.status:8}', fg=_COLOURS[each.status])} {each.name:12} {each.message}")
            if each.repair:
                click.echo(f"{'':21} fix: {each.repair}")
    return EXIT_CODES[first.code] if first and first.code else 0


@click.command()
@json_option
def drill(as_json: bool) -> None:
    """Prove that two environments of this project cannot harm each other."""
    from orchestrator.upkeep.drill.report import Report
    from orchestrator.upkeep.drill.run import run

    try:
        with display(with_ids=True) as listener:
            report = run(listener=listener)
    except OrchError as error:
        if isinstance(error.partial, Report) and not as_json:
            click.echo(error.partial.text())
        raise
    verdict = f"{click.style('PASS', fg='green', bold=True)} {report.name} collision-drill"
    print_result(report, f"{report.text()}\n{verdict}", as_json)


def _print_collection(result: Collection) -> None:
    groups: dict[tuple[str, str, str, str], list[int]] = defaultdict(list)
    for item in result.items:
        planned = "keep" if item.action == "keep" else f"would {item.action}"
        outcome = planned if result.dry_run else item.result
        name = "" if item.kind in _COUNTED else item.name
        reason = item.error.message if item.error else item.reason
        groups[outcome, item.kind, name, reason].append(item.bytes or 0)
    rows = [
        [outcome, kind, name or f"({len(sizes)})", size(sum(sizes)) if any(sizes) else None, reason]
        for (outcome, kind, name, reason), sizes in groups.items()
    ]
    print_table(rows)
    if any(item.action == "remove" for item in result.items):
        click.echo(f"{'would free' if result.dry_run else 'freed'} {size(result.bytes)}")
    else:
        click.echo("nothing to remove")
