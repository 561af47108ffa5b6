"""A throwaway Postgres for one step, on a new layer above frozen ones. It is tuned for speed, and not for safety."""

from collections.abc import Mapping, Sequence

from orchestrator.lifecycle.data import layers
from orchestrator.lifecycle.data.steps import Steps
from orchestrator.lifecycle.services import specs
from orchestrator.runtime.specs import IDLE, ContainerSpec, Mount

_UNSAFE_BUT_QUICK = dict.fromkeys(("fsync", "synchronous_commit", "full_page_writes", "autovacuum"), "off") | {
    "max_wal_size": "4GB",
    "listen_addresses": "*",
}
# The entrypoint's temporary server has no TCP port, so only the real one answers.
_SERVE = """
"$@" >/tmp/orch-server.log 2>&1 </dev/null &
until pg_isready -q -h 127.0.0.1 -U "$POSTGRES_USER" -d postgres; do
    kill -0 $! 2>/dev/null || { cat /tmp/orch-server.log; exit 1; }
    sleep 0.02
done
"""


class StepServer:
    def __init__(self, steps: Steps, role: str, top: str, frozen: Sequence[str], network: str = "none") -> None:
        """Starts its container, which has the database's names."""
        self._steps = steps
        self._plan = steps.keys.plan
        self.variables = self._plan.database_variables(self._plan.cached)
        self.layers, mounts = layers.temporary(steps.provisioner, top, frozen, f"{role}.")
        image = steps.images.database
        self.usual_folder = "" if frozen else specs.usual_data_folder(self._plan, image)
        if self.usual_folder:
            mounts.append(Mount(top, self.usual_folder))
        spec = ContainerSpec(
            image.id,
            IDLE,
            mounts=mounts,
            in_memory=image.volumes,
            network=network,
            hosts=self._plan.database_hosts,
            init=True,
            shm_bytes=specs.SHM_BYTES,
        )
        self.container = steps.provisioner.container(role, spec)
        steps.run.runtime.start(self.container.id)

    def serve(
        self, entrypoint: Sequence[str] = (), *, user: str = "postgres", more: Mapping[str, str] = {}, then: str = ""
    ) -> str:
        """Returns what the script `then` prints, which runs once the server answers."""
        settings = self._plan.database_arguments(_UNSAFE_BUT_QUICK, self._steps.images.database.command)
        arguments = [*entrypoint, "postgres", *settings]
        return self.shell(_SERVE + then, arguments, "start Postgres", user=user, more=more)

    def shell(
        self,
        script: str,
        arguments: Sequence[str],
        doing: str,
        *,
        user: str = "postgres",
        more: Mapping[str, str] = {},
        stdin: bytes | None = None,
    ) -> str:
        argv = ["sh", "-c", script, "sh", *arguments]
        variables = {**self.variables, **more}
        return self._steps.runner.ask(
            self.container, argv, doing, "start-failed", user=user, variables=variables, stdin=stdin
        )

    def remove(self) -> None:
        provisioner = self._steps.provisioner
        volumes = provisioner.inventory.of("volume", f"{self.container.role}.")
        provisioner.remove([self.container, *volumes], routine=True)
