"""What an environment on a cluster has on the engine that builds for it. None of that outlives a run."""

from contextlib import closing
from dataclasses import replace

from orchestrator.core.errors import OrchError
from orchestrator.runtime import destroy, endpoints
from orchestrator.runtime.handle import Handle


def clear(handle: Handle) -> None:
    """The record names the engine from before the first object is made there until the last has gone."""
    if not (endpoint := endpoints.remembered(handle.folder.recall().build_engine)):
        return
    try:
        with closing(endpoints.connect(endpoint)) as engine:
            there = replace(handle, runtime=engine)
            destroy.remove(there, there.inventory().resources, routine=True)
    except OrchError as error:
        if error.code != "engine-unreachable":
            raise
        handle.emit("note", f"A run may have left its steps at {endpoint.url}. Run `orch gc` when that answers.")
        return
    with handle.folder.updating() as record:
        record.build_engine = {}
