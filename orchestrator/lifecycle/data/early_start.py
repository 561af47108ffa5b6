"""Lets a new environment's app load while its seed runs, where it has been seen to load for longer than that takes.

An app that connects too soon may have seen, or changed, data that was not yet whole. That data is then not used.
"""

from dataclasses import dataclass

from orchestrator.core import cache
from orchestrator.core.identity import digest
from orchestrator.core.roles import APP, DATABASE
from orchestrator.lifecycle.data import connections
from orchestrator.lifecycle.services.services import Services
from orchestrator.runtime.states import ContainerState

_LATE = "the app connects later than the seed ends"
_SOON = "the app connects soon"


@dataclass
class EarlyStart:
    services: Services
    has_begun: bool = False

    def begin(self) -> None:
        """For a seed that is known to write to the database alone."""
        if list(self.services.keys.plan.services) == [APP] and cache.verdict(self._key) == _LATE:
            self.has_begun = True
            self.services.ready.start(APP)

    def was_harmless(self) -> bool:
        """Whether the app has kept away from the database so far. Of one that has exited there is no telling."""
        app = self.services.provisioner.state(APP) if self.has_begun else None
        if app and app.started and (not app.is_alive or self._connections(app, 0)):
            cache.keep_verdict(self._key, _SOON)
            return False
        return True

    def learn(self, seed_seconds: float | None) -> None:
        """After the checks of an app that was started when its seed had ended."""
        if seed_seconds and not self.has_begun and (app := self.services.provisioner.state(APP)):
            late = self._connections(app, app.started + int(seed_seconds * 10**9))
            cache.keep_verdict(self._key, _LATE if late == self._connections(app, app.started) else _SOON)

    def _connections(self, app: ContainerState, since: int) -> list[str]:
        run = self.services.run
        return list(connections.logged(run.runtime, run.access.service(DATABASE).id, app, since))

    @property
    def _key(self) -> str:
        keys = self.services.keys
        return digest("early start", keys.step_key("seed"), keys.plan.app.spec.dump(only="changed"))
