"""Proves that a cluster keeps strangers out. Many accept network policies, and enforce none."""

import time
from collections.abc import Mapping
from functools import partial

from orchestrator.core import concurrency
from orchestrator.core.errors import OrchError
from orchestrator.core.roles import DATABASE, STORAGE
from orchestrator.core.settings import Settings
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.knocking import open_doors
from orchestrator.runtime.labels import Owner
from orchestrator.runtime.specs import Mount
from orchestrator.runtime.states import ContainerState

_KNOCK_SECONDS = 0.2
"""The probe is on the services' own node, where an open port answers at once."""
_POLICY_PAUSES = (0.5, 2)
"""A policy may take hold a little after its pod has started."""


def reached_by_stranger(cluster: Cluster, owner: Owner, states: Mapping[str, ContainerState]) -> list[str]:
    """Raises if any of these services is, unless the settings accept that. The same probe must get in from inside."""
    doors = {
        f"{address}:{port}": role
        for role, state in states.items()
        for address in state.addresses
        for port in state.spec.ports
    }
    stranger = cluster.view([Mount(owner.name(STORAGE), "/storage")])
    knock = partial(open_doors, cluster, addresses=doors, seconds=_KNOCK_SECONDS)
    inside, outside = concurrency.each(knock, (states[DATABASE].id, stranger))
    if DATABASE not in map(doors.get, inside):
        message = "The probe cannot reach the database from the inside, so it proves nothing of the outside."
        raise OrchError("isolation-failed", message, f"orch repair {owner.environment}")
    is_accepted = Settings.load().kubernetes.accept_unenforced_policies
    for pause in () if is_accepted else _POLICY_PAUSES:
        if outside:
            time.sleep(pause)
            outside = knock(stranger)
    reached = sorted({doors[door] for door in outside})
    if reached and not is_accepted:
        raise OrchError(
            "isolation-failed",
            f"A pod that is not on the environment's network reached {', '.join(reached)}. The cluster does not "
            "enforce network policies, or another policy in the namespace lets it in.",
            "Use a network plugin that enforces them, and a namespace with no policy that admits all pods.",
        )
    return reached
