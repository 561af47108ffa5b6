"""Runs `migrate` on top of a snapshot, to see that it changes nothing.

The step shares the loopback of a server that has no network. So it is sealed, and can run beside any other.
"""

from collections.abc import Sequence
from typing import IO

from orchestrator.lifecycle.data.step_server import StepServer
from orchestrator.lifecycle.data.steps import PHASE, Steps
from orchestrator.lifecycle.data.watching import Watcher
from orchestrator.runtime.provisioner import step_role

# Only a transaction that writes is given a number.
_NEXT_TRANSACTION = """
PGPASSWORD=$POSTGRES_PASSWORD psql -XAt -U "$POSTGRES_USER" -d "$POSTGRES_DB" \\
    -c 'select txid_snapshot_xmax(txid_current_snapshot())'
"""


def rehearse(steps: Steps, frozen: Sequence[str], files: IO[bytes], timeout: float) -> list[str] | None:
    """The files that it read. None if it failed, or wrote to the database or to a file."""
    plan = steps.keys.plan
    role = step_role("rehearsal")
    server = StepServer(steps, role, steps.provisioner.volume(f"{role}.top-layer").name, frozen)
    serving = steps.run.background.spawn(lambda: server.serve(then=_NEXT_TRANSACTION))
    watcher = Watcher(steps, "migrate", files, f"container:{server.container.id}")
    before = serving.result()
    output = steps.runner.step(watcher.container, PHASE, plan.steps["migrate"].run, plan.cached, timeout)
    asking = steps.run.background.spawn(lambda: server.shell(_NEXT_TRANSACTION, [], "ask Postgres"))
    seen = watcher.finish()
    has_written = asking.result() != before or seen.written
    steps.provisioner.remove([watcher.container], routine=True)  # The server goes with the run's other leftovers.
    return None if output.exit_code or output.timed_out or has_written else seen.read
