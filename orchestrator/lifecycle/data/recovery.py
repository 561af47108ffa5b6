"""What comes before any change to an environment: rolling back what a killed command left on trial."""

from orchestrator.core.roles import DATABASE
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.data import datasets, server, upgrade
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.labels import Checkpoint, Transaction
from orchestrator.runtime.provisioner import Provisioner, refuse_other_machine

INTERRUPTED = "interrupted"


def recover(handle: Handle, worktree: Worktree | None = None) -> list[str]:
    """Returns notes on what it has done. The caller holds the lock. Given a worktree, it leaves any other's alone."""
    owned = handle.inventory()
    if not owned or (worktree and any(resource.owner.worktree != worktree.key for resource in owned.resources)):
        return []
    refuse_other_machine(handle.runtime, owned.owner, handle.repository)
    provisioner = Provisioner.of(handle, owned)
    notes = []
    for transaction in reversed(owned.stored(Transaction)):
        from orchestrator.lifecycle.data.replacement import REPLACING, roll_back

        if transaction.verb in REPLACING:
            kept = f" What it had put in place is kept as `{INTERRUPTED}`." if _keep(provisioner, transaction) else ""
            notes.append(f"The last {transaction.verb} was cut short, and has been undone.{kept}")
        roll_back(provisioner, transaction)
    notes += upgrade.to_volumes(provisioner)
    datasets.drop_superseded(provisioner)
    return notes


def _keep(provisioner: Provisioner, transaction: Transaction) -> bool:
    """The services may have run on that data for days, with someone at work in them."""
    dataset = provisioner.inventory.dataset
    resource = provisioner.get("container", DATABASE)
    if not (dataset and resource and dataset.id == transaction.id and server.serves(resource, dataset)):
        return False
    if resource.state == "created":
        return False
    number = datasets.next_number(provisioner.inventory, INTERRUPTED)
    kept = Checkpoint(
        id=datasets.new_id(), name=INTERRUPTED, number=number, layers=dataset.layers, prefix=dataset.prefix
    )
    datasets.put(provisioner, kept)
    return True
