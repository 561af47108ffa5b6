"""The role of each container, network and volume in an environment. A role with a dot in it cannot be a service's."""

APP = "app"
DATABASE = "db"
BUILDER = "builder"
"""The Postgres in which snapshots are built."""
NETWORK = ""
SEALED = "sealed"
"""The network without a route out, on which fixture steps run."""
WORKSPACE = "workspace"
"""The volume that holds a copy of the worktree."""
STORAGE = "volumes.claim"
"""On a cluster, the volume that holds all the others."""
DATA_PREFIX = "data."
"""Volumes whose content belongs with the database's. Each dataset after the first has another prefix for them."""
DEPENDENCY_PREFIX = "outputs."
"""Volumes of installed packages."""
STEP_PREFIX = "step."
SCRATCH_PREFIX = "scratch."


def object_name(environment: str, repository: str, role: str = "") -> str:
    return f"orch-{environment}-{repository}" + (f"-{role}" if role else "")
