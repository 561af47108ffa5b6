"""What comes before any change to an environment: rolling back what a killed command left on trial."""

from orchestrator.git.worktree import Worktree
from orchestrator.inventory import DATABASE
from orchestrator.labels import Checkpoint, Transaction
from orchestrator.lifecycle.data import datasets, server, upgrade
from orchestrator.objects import Objects
from orchestrator.site import Site

INTERRUPTED = "interrupted"


def recover(site: Site, worktree: Worktree | None = None) -> list[str]:
    """Returns notes on what it has done. The caller holds the lock. Given a worktree, it leaves any other's alone."""
    holding = site.holding()
    if not holding or (worktree and any(thing.owner.worktree != worktree.key for thing in holding.things)):
        return []
    objects = Objects(site, holding.owner, holding)
    notes = []
    for transaction in reversed(holding.stored(Transaction)):
        from orchestrator.lifecycle.data.replacement import roll_back

        if transaction.verb in ("reset", "restore"):
            kept = f" What it had put in place is kept as `{INTERRUPTED}`." if _keep(objects, transaction) else ""
            notes.append(f"A {transaction.verb} was cut short, and has been undone.{kept}")
        roll_back(objects, transaction)
    notes += upgrade.to_volumes(objects)
    datasets.drop_superseded(objects)
    return notes


def _keep(objects: Objects, transaction: Transaction) -> bool:
    """The services may have run on that data for days, with someone at work in them."""
    dataset, thing = objects.holding.dataset, objects.get("container", DATABASE)
    if not (dataset and thing and dataset.id == transaction.id and server.serves(thing, dataset)):
        return False
    if thing.state == "created":
        return False
    number = datasets.next_number(objects.holding, INTERRUPTED)
    kept = Checkpoint(
        id=datasets.new_id(), name=INTERRUPTED, number=number, layers=dataset.layers, prefix=dataset.prefix
    )
    datasets.put(objects, kept)
    return True
