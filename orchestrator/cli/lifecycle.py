"""`up`, `health`, `repair`, `stop`, `down`, `new` and `ls`."""

import time
from datetime import datetime

import click

import orchestrator
from orchestrator.cli import failure
from orchestrator.cli.common import environment_option, json_option, opened, print_json, with_id
from orchestrator.cli.progress import display
from orchestrator.cli.results import print_ready, print_result, print_table
from orchestrator.core.errors import OrchError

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
@json_option
def stop(id: str | None, as_json: bool) -> None:
    """Free an environment's memory. `up` resumes with the same data."""
    with opened(id) as environment:
        stopped = environment.stop()
    document = {"environmentId": environment.id, "status": "stopped", "stopped": stopped}
    print_result(document, f"stopped {environment.id}", as_json)


@click.command()
@with_id
@click.option("--dry-run", is_flag=True, help="List the targets, and change nothing.")
@click.option("--worktree", is_flag=True, help="Remove the worktree too, unless work would be lost. The branch stays.")
@json_option
def down(id: str | None, dry_run: bool, worktree: bool, as_json: bool) -> None:
    """Remove an environment and its data. The ID is required."""
    from orchestrator.runtime.destroy import describe

    if id is None:
        raise click.UsageError("Name the environment to remove. `orch ls` shows them.")
    with opened(id) as environment:
        result = environment.down(worktree=worktree, dry_run=dry_run)
    if as_json:
        print_json(result)
    elif not result.targets:
        click.echo(f"nothing is left of {id}")
    elif dry_run:
        click.echo("\n".join(f"would {describe(target)}" for target in result.targets))
    else:
        click.echo(f"removed {id}: {len(result.targets)} targets, each confirmed gone\narchive {result.archive}")


@click.command()
@click.argument("ids", nargs=-1, metavar="ID...")
@environment_option
@click.option("--base", metavar="REF", help="Start from this commit instead of the fresh default branch.")
@click.option("--from", "fork", metavar="ID", help="Start from another environment's commit and data.")
@_no_cache
@json_option
def new(
    ids: tuple[str, ...], named: str | None, base: str | None, fork: str | None, no_cache: bool, as_json: bool
) -> int:
    """Make ../wt-ID on the branch agent/ID, and bring it up."""
    from orchestrator.worktrees import new_many

    wanted = ids if named is None else (*ids, named)
    if not wanted:
        raise click.UsageError("Give at least one ID.")
    with display(with_ids=len(wanted) > 1) as listener:
        made = new_many(wanted, base=base, fork=fork, listener=listener, no_cache=no_cache)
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
        print_json(documents if len(wanted) > 1 else documents[0])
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
