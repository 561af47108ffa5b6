"""Brings services up, each after those that it depends on: first a container, then its start, then an answer."""

import re
from concurrent.futures import Future
from dataclasses import dataclass, replace
from importlib import import_module

from orchestrator.core import concurrency, paths
from orchestrator.core.concurrency import Once
from orchestrator.core.errors import OrchError
from orchestrator.core.roles import APP, DATABASE
from orchestrator.git import view
from orchestrator.lifecycle.images.images import Images
from orchestrator.lifecycle.run import PlanAgain, Run
from orchestrator.lifecycle.services import accounts, awaiting, readiness, specs
from orchestrator.lifecycle.services.drift import Drift
from orchestrator.lifecycle.services.freshness import Freshness
from orchestrator.lifecycle.services.retiring import retire
from orchestrator.lifecycle.services.status import MigrationStatus
from orchestrator.lifecycle.step_runner import crlf_hint
from orchestrator.lifecycle.volumes.mounts import Volumes
from orchestrator.plan.keys import CacheKeys
from orchestrator.plan.services import ServicePlan, backing
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.errors import PortInUse, Refusal
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.provisioner import Provisioner
from orchestrator.runtime.states import ContainerState

PHASE = "start"
_TOO_EARLY = re.compile(
    f"{readiness.DATABASE_WAS_NOT_UP.pattern}|does not exist|(?:not|unable to|failed to) connect", re.IGNORECASE
)
_RESTART_PAUSES = (0.5, 2, 4, 8)
_WORKER_SECONDS = 2


@dataclass
class Services:
    run: Run
    keys: CacheKeys
    provisioner: Provisioner
    images: Images
    volumes: Volumes
    freshness: Freshness
    drift: Drift
    status: MigrationStatus

    def __post_init__(self) -> None:
        self._plan = self.keys.plan
        self.created = Once(self.run.background, lambda role: self._container(self._plan.services[role]))
        """The container of the service with some role, which need not have started."""
        self.launched = Once(self.run.background, self._launch)
        """The same once it has been started, and whether that was ahead of the database."""
        self.ready = Once(self.run.background, self._await)
        """The container of the service with some role, once it answers."""

    def make_way(self) -> None:
        """Removes what the contract no longer has. The project's code must not see a sidecar vanish under it."""
        live = self.provisioner.inventory.services
        for role in live.keys() - {DATABASE, *self._plan.services}:
            retire(self.run, self.provisioner, live[role])
        known = [service for role, service in self._plan.services.items() if role in live and role in self._plan.live]
        sidecars = [(service, self.provisioner.state(service.role)) for service in known if not service.is_code]
        if any(state and not self._may_stay(service, state) for service, state in sidecars):
            self.provisioner.stop(live[service.role] for service in known if service.is_code)

    def start_all(self) -> list[Future[Resource]]:
        return [self.ready.start(role) for role in (DATABASE, *self._plan.services)]

    def _await(self, role: str) -> Resource:
        container, is_early = self.launched(role)
        self.run.progress(PHASE)(f"Waiting for {role}")
        if role == DATABASE:
            readiness.await_database(self.run.runtime, container, self.run.access, self.run.background.pause)
            return container
        service = self._plan.services[role]
        if is_early:
            self.ready(DATABASE)
            try:
                return self._until_started(service, container, is_early=True)
            except readiness.Exited:
                self.run.log(PHASE, f"{role} may have been too early for the database, and is started again.")
                self._start(container, afresh=True)
        try:
            for pause in _RESTART_PAUSES if service.conduct.restarts else ():
                if self._outlives_start(service, container):
                    return container
                self.run.log(PHASE, f"{role} may have been too early, and is started again, as its `restart` says.")
                self.run.background.pause(pause)
                self._start(container, afresh=True)
            return self._until_started(service, container, is_early=False)
        except readiness.Exited as error:
            error.message += crlf_hint(self._plan, service.spec.command, error.output)
            raise

    def _outlives_start(self, service: ServicePlan, container: Resource) -> bool:
        """False if it has failed for want of a server or a table. Compose files use `restart` to wait for those."""
        runtime = self.run.runtime
        try:
            self._until_started(service, container, is_early=False)
        except readiness.Exited as error:
            if _TOO_EARLY.search(error.output):
                return False
            raise
        is_needed = any(service.role in each.spec.depends_on for each in self._plan.services.values())
        if service.ports or is_needed or not service.is_code:
            return True
        self.ready(APP)  # A worker has no answer to wait for. It is judged once the app may have migrated.
        age = (self.drift.now() - runtime.existing(container.id).started) / 10**9
        self.run.background.pause(max(_WORKER_SECONDS - age, 0))
        state = runtime.existing(container.id)
        return state.is_alive or state.has_succeeded or not _TOO_EARLY.search(readiness.recent_logs(runtime, state.id))

    def _until_started(self, service: ServicePlan, container: Resource, *, is_early: bool) -> Resource:
        def refuse_early_failure() -> None:
            """An app that found no database may live on, broken. That counts as an exit."""
            if is_early and readiness.DATABASE_WAS_NOT_UP.search(self.run.runtime.logs(container.id, tail=400)):
                raise readiness.Exited("start-failed", "", "")

        if service.role == APP and service.scheme == "http" and not service.spec.once:
            self.status.begin()
        awaiting.until_started(self.run, self._plan, service, container, refuse_early_failure)
        return container

    def _launch(self, role: str) -> tuple[Resource, bool]:
        """Has the container running, unless it has run to its end. Also says if it went ahead of the database."""
        is_asked_for = role in self.run.request.restart
        if role == DATABASE:
            container = self.run.access.service(DATABASE)
            self.run.background.spawn(lambda: import_module("psycopg"))  # For its probe.
            self._start(container, afresh=is_asked_for)
            return container, False
        service = self._plan.services[role]
        container = self.created(role)
        is_stale = is_asked_for or bool(self.freshness.changed(service, container.id))
        if service.spec.once and not is_stale and self.run.runtime.existing(container.id).has_succeeded:
            return container, False
        self.volumes.refresh(service)
        is_early = self._await_dependencies(service)
        self._start(container, afresh=is_stale or self._may_have_old_address(service))
        return container, is_early

    def _may_have_old_address(self, service: ServicePlan) -> bool:
        """A proxy such as nginx looks a name up once, and on a cluster each start has another address."""
        if not isinstance(self.run.runtime, Cluster):
            return False
        others = list(filter(None, map(self.provisioner.state, service.spec.depends_on.keys() - {DATABASE})))
        own = self.provisioner.state(service.role) if others else None
        return own is not None and any(each.is_alive and each.started > own.started for each in others)

    def _container(self, service: ServicePlan) -> Resource:
        """One that has never started is made again too: after a failed start, Engine 20.10 may run it without ports."""
        old = self.provisioner.get("container", service.role)
        state = self.provisioner.state(service.role)
        if old and state and state.status not in ("created", "dead") and self._may_stay(service, state):
            return old
        image = self.images.of(service.role)
        if old:
            retire(self.run, self.provisioner, old)
        spec = specs.service(self.keys, self.provisioner, service, image.id, self.volumes.mounts(service, image))
        spec = replace(spec, terminal=service.role in self.run.request.terminal)
        container = self.provisioner.container(service.role, spec)
        accounts.add(self.provisioner, service, container.id)
        self.freshness.note_creation(service, container.id)
        return container

    def _may_stay(self, service: ServicePlan, state: ContainerState) -> bool:
        if service.role in self.run.request.terminal and not state.spec.terminal:
            return False
        if not self.images.is_up_to_date(service.role) or self.freshness.changed_in_image(service, state.id):
            return False
        if not self._has_view_of_git(service, state):
            return False
        if changed := self.drift.by_hand(service.role, state.id):
            self.run.note(
                f"{service.role} gets a new container, as these were changed in it: {paths.summary(changed)}."
            )
        return not changed

    def _has_view_of_git(self, service: ServicePlan, state: ContainerState) -> bool:
        """Submodules and borrowed objects come and go, and each has mounts of its own."""
        roots = [bind.target for bind in service.binds if bind.source == "." and self._plan.mode == "mount"]
        wanted = {target for root in roots for target in view.mounts(self._plan.worktree, root)}
        declared = {bind.target for bind in service.binds}
        present = {mount.target for mount in state.spec.mounts if view.is_place(mount.target)}
        return present - declared == wanted - declared

    def _await_dependencies(self, service: ServicePlan) -> bool:
        """Returns whether the service goes ahead of the database. Only the app does, and only ahead of a new one."""
        for role, dependency in service.spec.depends_on.items():
            if dependency.condition == "service_started" and role != DATABASE:
                self.launched(role)
            else:
                self.ready(role)
        if not service.is_code:
            return False
        concurrency.wait_for([self.ready.start(role) for role in backing(self._plan.services, with_database=False)])
        database = self.ready.start(DATABASE)
        if service.role == APP and not database.done() and self.run.access.service(DATABASE).state == "created":
            return True
        database.result()
        return False

    def _start(self, container: Resource, *, afresh: bool) -> None:
        runtime = self.run.runtime
        service = self._plan.services.get(container.role)
        state = runtime.existing(container.id)
        if state.status == "paused":
            runtime.unpause(container.id)
        is_attached = self.provisioner.is_attached(state)
        if state.is_alive:
            if is_attached and not afresh:
                return
            self.provisioner.end_process(container)
        if not is_attached:
            self.provisioner.attach(container, state)
        for path in self.freshness.mounted_paths(service).values() if service else ():
            if not path.exists():  # The engine would refuse, or make it as root.
                path.mkdir(parents=True)
        self.run.background.pause()
        try:
            runtime.start(container.id)
        except Refusal as error:
            if isinstance(error, PortInUse) and error.port in self._plan.ports[container.role].values():
                self.run.taken_ports.add(error.port)
                raise PlanAgain("Every port tried was taken") from error
            repair = f"Fix the service in the contract, then run `orch up {self.run.id}`."
            raise OrchError("start-failed", f"{container.role}: {error.message}", repair) from error
        self.run.log(PHASE, f"started {container.name} ({container.id})")
        if service:
            self.freshness.note_start(service, container.id)
