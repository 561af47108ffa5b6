"""The size that a checkpoint is listed with."""

from contextlib import closing, suppress

from orchestrator.core.errors import OrchError
from orchestrator.core.roles import DATABASE
from orchestrator.runtime.access import Access
from orchestrator.runtime.provisioner import Provisioner


def database_bytes(provisioner: Provisioner) -> int:
    """Zero if the server is not there to ask."""
    import psycopg

    resource = provisioner.get("container", DATABASE)
    if resource and resource.running:
        with (
            suppress(psycopg.Error, OrchError),
            closing(Access(provisioner.runtime, lambda: provisioner.inventory)) as access,
        ):
            return int(access.query("select sum(pg_database_size(oid)) from pg_database")[0][0])
    return 0
