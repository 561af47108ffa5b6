"""Removes a service's container without losing what was written in it."""

from orchestrator.lifecycle.run import Run
from orchestrator.runtime import own_files
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.provisioner import Provisioner


def retire(run: Run, provisioner: Provisioner, container: Resource) -> None:
    found = run.runtime.container(container.id)
    if found and found.status not in ("created", "dead"):
        provisioner.stop([container])  # An app may write as it stops, and its files must be whole.
        if saved := own_files.save(run.handle, container.role, run.runtime.existing(container.id)):
            run.note(saved)
    provisioner.remove([container])
