"""Lets a new environment's app load while its seed runs, timed so that it connects only once the seed has ended.

An app that connects sooner may have seen, or changed, data that was not yet whole. That data is then not used.
"""

import threading
from dataclasses import dataclass, field

from orchestrator.core import cache
from orchestrator.core.identity import digest
from orchestrator.core.roles import APP, DATABASE
from orchestrator.lifecycle.data import connections
from orchestrator.lifecycle.services.services import Services
from orchestrator.runtime.states import ContainerState

_SHARES = (1, 0.9, 0.8, 0.6, 0.4)
"""How long an app may be seen to load before it connects, as shares of its seed's time."""
_LAUNCH_SECONDS = 0.15
"""Less than the engine takes to make and start a container. The rest of that time is the margin."""


@dataclass
class EarlyStart:
    services: Services
    _is_planned: bool = False
    _seed_ended: threading.Event = field(default_factory=threading.Event)

    def begin(self, seed_seconds: float) -> None:
        """As a seed begins that is known to take this long, and to write to the database alone."""

        def start_in_time() -> None:
            if not self._seed_ended.wait((1 - share) * seed_seconds - _LAUNCH_SECONDS):
                self.services.ready.start(APP)

        share = float(cache.verdict(self._key) or 0)
        if share and list(self.services.keys.plan.services) == [APP]:
            self._is_planned = True
            self.services.run.background.spawn(start_in_time)

    def end(self) -> bool:
        """Whether the app has kept away from the database. Of one that has exited there is no telling."""
        self._seed_ended.set()
        app = self.services.provisioner.state(APP) if self._is_planned else None
        if app and app.started and (not app.is_alive or self._connections(app, 0)):
            cache.keep_verdict(self._key, "0")
            return False
        return True

    def learn(self, seed_seconds: float | None) -> None:
        """After the checks of an app that was started when its seed had ended."""
        app = self.services.provisioner.state(APP) if seed_seconds and not self._is_planned else None
        if app and seed_seconds:
            every = self._connections(app, 0)
            kept_away = (each for each in _SHARES if self._connections(app, each * seed_seconds) == every)
            cache.keep_verdict(self._key, str(next(kept_away, 0)))

    def _connections(self, app: ContainerState, after_seconds: float) -> list[str]:
        run = self.services.run
        since = app.started + int(after_seconds * 10**9) if after_seconds else 0
        return list(connections.logged(run.runtime, run.access.service(DATABASE).id, app, since))

    @property
    def _key(self) -> str:
        keys = self.services.keys
        return digest("app's load", keys.step_key("seed"), keys.plan.app.spec.dump(only="changed"))
