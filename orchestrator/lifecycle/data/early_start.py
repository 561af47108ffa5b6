"""Lets a new environment's app, if it is the only service, start before the fixture's phase has ended.

While a seed runs, that is timed so that the app connects only once the seed has ended. One that connects sooner may
have seen, or changed, data that was not yet whole. That data is then not used.
"""

import threading
from concurrent.futures import Future, wait
from dataclasses import dataclass, field

from orchestrator.core import cache
from orchestrator.core.identity import digest
from orchestrator.core.roles import APP, DATABASE
from orchestrator.lifecycle.data import connections
from orchestrator.lifecycle.services.services import Services
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.states import ContainerState

_SHARES = (1, 0.9, 0.8, 0.6, 0.4)
"""How long an app may be seen to load before it connects, as shares of its seed's time."""
_WARY_SHARE = 0.4
"""For an app that has once been too early. If it is again, it waits for the seed's end from then on."""
_LAUNCH_SECONDS = 0.13
"""Less than the engine takes to start a container. The rest of that time is the margin."""


@dataclass
class EarlyStart:
    services: Services
    _creation: Future[Resource] | None = None
    _share: float = 0
    """Of the seed's time, in this run."""
    _seed_ended: threading.Event = field(default_factory=threading.Event)

    def prepare(self) -> None:
        """Makes the app's container, once there is a dataset. An app that already has one never starts early."""
        if self._is_alone and not self.services.provisioner.get("container", APP):
            self._creation = self.services.created.start(APP)

    def await_container(self) -> None:
        """What is made along with it would be taken for a leftover. A failure is the start phase's to report."""
        wait([self._creation] if self._creation else [])

    def now(self) -> None:
        """When the rows are all there."""

        def start() -> None:
            self.services.images.check_requirements()
            self.services.ready.start(APP)

        if self._creation:
            self.services.run.background.spawn(start)

    def begin(self, seed_seconds: float) -> None:
        """As a seed begins that is known to take this long, and to write to the database alone."""

        def start_in_time() -> None:
            if not self._seed_ended.wait((1 - self._share) * seed_seconds - _LAUNCH_SECONDS):
                self.now()

        self.prepare()
        self._share = float(cache.verdict(self._key) or 0) if self._creation else 0
        if self._share:
            self.services.run.background.spawn(start_in_time)

    def end(self) -> bool:
        """Whether the app has kept away from the database. Of one that has exited there is no telling."""
        self._seed_ended.set()
        app = self.services.provisioner.state(APP) if self._share else None
        if app and app.started and app.status == "created":  # A cluster has yet to say how and where it runs.
            self.services.launched(APP)
            app = self.services.provisioner.state(APP)
        if app and app.started and (not app.is_alive or self._connections(app, 0)):
            cache.keep_verdict(self._key, str(_WARY_SHARE if self._share > _WARY_SHARE else 0))
            return False
        return True

    def learn(self, seed_seconds: float | None) -> None:
        """After the checks of an app that was started when its seed had ended."""
        is_unknown = seed_seconds and self._is_alone and cache.verdict(self._key) is None
        app = self.services.provisioner.state(APP) if is_unknown else None
        if app and seed_seconds:
            every = self._connections(app, 0)
            kept_away = (each for each in _SHARES if self._connections(app, each * seed_seconds) == every)
            if share := next(kept_away, None):
                cache.keep_verdict(self._key, str(share))

    def _connections(self, app: ContainerState, after_seconds: float) -> list[str]:
        run = self.services.run
        since = app.started + int(after_seconds * 10**9) if after_seconds else 0
        return list(connections.logged(run.runtime, run.access.service(DATABASE).id, app, since))

    @property
    def _is_alone(self) -> bool:
        return list(self.services.keys.plan.services) == [APP]

    @property
    def _key(self) -> str:
        keys = self.services.keys
        return digest("app's load", keys.step_key("seed"), keys.plan.app.spec.dump(only="changed"))
