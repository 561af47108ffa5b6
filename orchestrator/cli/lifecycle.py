"""`up`, `health`, `repair`, `restart`, `stop`, `down`, `new` and `ls`."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

import click

import orchestrator
from orchestrator.cli import failure
from orchestrator.cli.common import json_option, opened, print_json, with_id, with_ids
from orchestrator.cli.progress import display
from orchestrator.cli.results import print_ready, print_table
from orchestrator.core.errors import OrchError
from orchestrator.git.worktree import Worktree

_no_cache = click.option("--no-cache", is_flag=True, help="Build the images and snapshots again. Data is kept.")


@click.command()
@with_id
@click.option("--dry-run", is_flag=True, help="Print the resource map and the phases, and change nothing.")
@_no_cache
@json_option
def up(id: str | None, dry_run: bool, no_cache: bool, as_json: bool) -> None:
    """Bring this worktree to a verified environment. Safe to rerun."""
    if dry_run:
        _preview(id, as_json)
        return
    with opened(id) as environment:
        receipt = environment.up(no_cache=no_cache)
    print_ready(receipt, as_json)


@click.command()
@with_id
@json_option
def health(id: str | None, as_json: bool) -> None:
    """Run every check. Starts and repairs nothing."""
    with opened(id) as environment:
        receipt = environment.health()
    print_ready(receipt, as_json)


@click.command()
@with_id
@json_option
def repair(id: str | None, as_json: bool) -> None:
    """Rebuild only what is broken, and check again. Data is kept."""
    with opened(id) as environment:
        receipt = environment.repair()
    print_ready(receipt, as_json)


@click.command()
@with_id
@click.option("--service", "-s", "services", multiple=True, help="Only this service. May be repeated.")
@json_option
def restart(id: str | None, services: tuple[str, ...], as_json: bool) -> None:
    """Start the app and its workers afresh, and check again. Data is kept."""
    with opened(id) as environment:
        receipt = environment.restart(services)
    print_ready(receipt, as_json)


@click.command()
@with_ids
@json_option
def stop(ids: list[str], as_json: bool) -> int:
    """Free the memory of environments. `up` resumes with the same data."""

    def stop_one(environment: orchestrator.Environment) -> tuple[object, str]:
        document = {"environmentId": environment.id, "status": "stopped", "stopped": environment.stop()}
        return document, f"stopped {environment.id}"

    return _for_each(ids or [None], stop_one, as_json)


@click.command()
@with_ids
@click.option("--dry-run", is_flag=True, help="List the targets, and change nothing.")
@click.option("--worktree", is_flag=True, help="Remove the worktree too, unless work would be lost. The branch stays.")
@json_option
def down(ids: list[str], dry_run: bool, worktree: bool, as_json: bool) -> int:
    """Remove environments and their data. An ID is required."""
    from orchestrator.runtime.destroy import describe
    from orchestrator.runtime.handle import recorded_ids

    def down_one(environment: orchestrator.Environment) -> tuple[object, str]:
        result = environment.down(worktree=worktree, dry_run=dry_run)
        if not result.targets:
            return result, f"nothing is left of {environment.id}"
        if dry_run:
            return result, "\n".join(f"would {describe(target)}" for target in result.targets)
        count = len(result.targets)
        return result, f"removed {environment.id}: {count} targets, each confirmed gone\narchive {result.archive}"

    if not ids:
        raise click.UsageError("Name the environment to remove. `orch ls` shows them.")
    if worktree and ids[1:] and (here := Worktree.find(Path.cwd())):
        own = recorded_ids(here)
        ids.sort(key=lambda id: id in own)  # The worktree that this runs in goes last.
    return _for_each(ids, down_one, as_json)


@click.command()
@with_ids
@click.option("--base", metavar="REF", help="Start from this commit instead of the fresh default branch.")
@click.option("--from", "fork", metavar="ID", help="Start from another environment's commit and data.")
@_no_cache
@json_option
def new(ids: list[str], base: str | None, fork: str | None, no_cache: bool, as_json: bool) -> int:
    """Make ../wt-ID on the branch agent/ID, and bring it up."""
    from orchestrator.worktrees import new_many

    if not ids:
        raise click.UsageError("Give at least one ID.")
    with display(with_ids=len(ids) > 1) as listener:
        made = new_many(ids, base=base, fork=fork, listener=listener, no_cache=no_cache)
    documents = []
    for each in made:
        if isinstance(each.outcome, OrchError):
            failure.show(each.outcome)
            documents.append({"environmentId": each.id} | failure.document_of(each.outcome))
        elif each.outcome and each.outcome.worktree:
            documents.append(each.outcome.to_json())
            if not as_json:
                click.echo(f"worktree {each.outcome.worktree.path}")
                print_ready(each.outcome, False)
    if as_json:
        print_json(documents if len(ids) > 1 else documents[0])
    return next((each.outcome.exit_code for each in made if isinstance(each.outcome, OrchError)), 0)


@click.command()
@click.option("--all", "everywhere", is_flag=True, help="Include the environments of your other clones.")
@json_option
def ls(everywhere: bool, as_json: bool) -> None:
    """List environments, with their branch, URL and unsaved work."""
    found = orchestrator.environments(everywhere=everywhere)
    if as_json:
        print_json(found)
        return
    several = len({each.engine for each in found}) > 1
    rows: list[list[object]] = [["ID", "STATUS", "BRANCH", "URL", "AGE", "UNSAVED", "WORKTREE", "ENGINE"]]
    for each in found:
        is_gone = each.worktree_state in ("missing", "removed")
        where = f"{each.worktree} ({each.worktree_state})" if is_gone else each.worktree
        age = _age(each.created) if each.created else None
        rows.append([each.environment_id, each.status, each.branch, each.url, age, each.unsaved, where, each.engine])
    print_table([row if several else row[:-1] for row in rows])


def _for_each(
    ids: Sequence[str | None], act: Callable[[orchestrator.Environment], tuple[object, str]], as_json: bool
) -> int:
    """`act` gives a document and a text. Of several, one that fails does not stop the others."""
    documents: list[object] = []
    errors = []
    for id in ids:
        try:
            with opened(id) as environment:
                document, text = act(environment)
        except OrchError as error:
            if len(ids) == 1:
                raise
            failure.show(error)
            errors.append(error)
            documents.append({"environmentId": id} | failure.document_of(error))
        else:
            documents.append(document)
            if not as_json:
                click.echo(text)
    if as_json:
        print_json(documents if len(ids) > 1 else documents[0])
    return errors[0].exit_code if errors else 0


def _age(created: str) -> str:
    seconds = max(time.time() - datetime.fromisoformat(created).timestamp(), 0)
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{int(seconds // length)}{unit}"
    return f"{int(seconds)}s"


def _preview(id: str | None, as_json: bool) -> None:
    with opened(id) as environment:
        preview = environment.preview()
    if as_json:
        print_json(preview)
        return
    resources = preview.resources
    rows = [["environment", preview.environment_id], ["worktree", f"{preview.worktree.path} ({preview.worktree.mode})"]]
    rows.append(["network", resources.network.name])
    for each in resources.containers.values():
        rows.append(["container", " ".join([each.name, *(f"{host}->{port}" for port, host in each.ports.items())])])
    rows += [["volume", name] for name in resources.volumes]
    rows += [["url", url] for url in resources.urls.values()]
    print_table(rows + [["path", path] for path in resources.paths.values()])
    for phase in preview.phases:
        click.echo(f"\n{phase.name}")
        details = {
            "inputs": "; ".join(phase.inputs) or None,
            "outputs": "; ".join(phase.outputs) or None,
            "exit codes": ", ".join(f"{number} {code}" for code, number in phase.exit_codes.items()),
            "repair": phase.repair,
            "rerun": phase.rerun,
            "clean-up": phase.cleanup,
        }
        print_table([[f"  {label}", text] for label, text in details.items()])
