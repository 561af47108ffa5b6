"""Runs `migrate` and `seed`, on a network that leads to one database and its sidecars, and nowhere else."""

import posixpath
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from typing import IO

from orchestrator.core import paths
from orchestrator.core.concurrency import Once
from orchestrator.core.roles import APP, BUILDER, DATABASE, SEALED, STEP_PREFIX
from orchestrator.lifecycle.images import way_out
from orchestrator.lifecycle.images.images import Images
from orchestrator.lifecycle.probe import reached_by_stranger
from orchestrator.lifecycle.run import Run
from orchestrator.lifecycle.services import accounts, awaiting, specs
from orchestrator.lifecycle.step_runner import NOT_FOUND, StepRunner, crlf_hint, failed
from orchestrator.lifecycle.volumes.mounts import Volumes
from orchestrator.plan.keys import CacheKeys
from orchestrator.plan.scope import Scope
from orchestrator.plan.services import backing
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.provisioner import Provisioner
from orchestrator.runtime.specs import ContainerSpec, Mount
from orchestrator.runtime.states import Image

PHASE = "prepare-fixture"
SPARE = "spare-"
"""In the role of a throwaway copy of a sidecar, for work that must not write to the environment's own."""


@dataclass
class Steps:
    run: Run
    keys: CacheKeys
    provisioner: Provisioner
    runner: StepRunner
    images: Images
    volumes: Volumes

    def __post_init__(self) -> None:
        self._plan = self.keys.plan
        self.network = Once(self.run.background, lambda: self.provisioner.network(SEALED, len(self._plan.services) + 6))
        self.seconds: dict[str, float] = {}
        """How long each step that has run took."""
        self._admitted = Once(self.run.background, self._admit)
        self._database: Resource | None = None
        """The one that was last admitted."""

    def admit(self, container: Resource) -> None:
        """Lets steps reach a service by its host names, until the run tidies up."""
        self._database = container if container.role == DATABASE else self._database
        self._admitted(container.id, tuple(container.facts.hosts if container.facts else ()))

    def freeze(self, name: str) -> IO[bytes]:
        """A tar of the step's inputs."""
        app = self._plan.app
        inputs = self.keys.inputs(self._plan.steps[name]).manifest
        folders = [bind.target for bind in app.binds if bind.source not in inputs]
        folders += app.data if app.runs_as_host_user else []
        folders += [app.workdir] if app.binds else []
        return self._plan.source.freeze(inputs, app.places, self.provisioner.user, folders=folders)

    def open(self, name: str) -> Resource:
        """A container for the step, with the app's own mounts."""
        return self._open(name, lambda image: self.volumes.mounts(self._plan.app, image))

    def open_frozen(
        self, name: str, files: IO[bytes], network: str | None = None, mounts: Sequence[Mount] = ()
    ) -> Resource:
        """By default it is on the sealed network."""
        container = self._open(name, lambda _: mounts, network, files)
        if self._plan.app.data:  # In place of the volumes, which keep the image's owners.
            self.runner.ask(container, ["mkdir", "-p", *self._plan.app.data])
        return container

    def _open(
        self,
        name: str,
        mounts: Callable[[Image], Sequence[Mount]],
        network: str | None = None,
        files: IO[bytes] | None = None,
    ) -> Resource:
        network = network or self.network().name  # Before the image, which may still be building.
        image = self.images.of(APP)
        user = self._plan.app.user(self.provisioner.user)
        container = self.runner.open(name, image.id, network=network, mounts=mounts(image), files=files, user=user)
        accounts.add(self.provisioner, self._plan.app, container.id)
        if self._plan.steps[name].network:
            self.run.runtime.attach(container.id, "bridge")
        return container

    def execute(self, container: Resource, name: str, scope: Scope, applied: Mapping[str, str] = {}) -> None:
        step = self._plan.steps[name]
        variables = self._way_out(container) if step.network else {}
        if isinstance(cluster := self.run.runtime, Cluster) and self._database and not step.network:
            # Where it would not be sealed, it does not run.
            reached_by_stranger(cluster, self.provisioner.owner, {DATABASE: cluster.existing(self._database.id)})
        began = time.monotonic()
        output = self.runner.step(container, PHASE, step.run, scope, step.timeout, variables=variables)
        self.seconds[name] = time.monotonic() - began
        if not output.exit_code:
            return
        about = crlf_hint(self._plan, step.run, output.text)
        if step.inputs and scope is self._plan.cached and (output.exit_code in NOT_FOUND or _misses_file(output.text)):
            about += f" It sees only its `inputs`: {paths.summary(step.inputs)}."
        look = f"Look without changing anything: `orch psql {self.run.id} --read-only`. "
        look = "" if self.run.builds_for_cluster else look
        again = f"then run `orch up {self.run.id}`."
        if name == "seed":
            raise failed("seed-failed", step.run, output, f"{look}Fix the seed, {again}", about)
        pending = [each for each in self.keys.migrations if each not in applied]
        if culprit := _last_named(pending, output.text):
            about = f" The migration that failed is {culprit}.{about}"
        elif pending:
            about = f" The migrations to apply were {paths.summary(pending)}.{about}"
        raise failed("migration-failed", step.run, output, f"{look}Fix the migration, {again}", about)

    def spares(self, *, with_database: bool) -> list[str]:
        """The sidecars that can start before any of the project's code, each after those that it depends on."""
        roles = backing(self._plan.services, with_database=with_database)
        graph = {role: self._plan.services[role].spec.depends_on.keys() - {DATABASE} for role in roles}
        return list(TopologicalSorter(graph).static_order())

    def start_spare(self, of: str, role: str, network: Resource, *, published: bool = False) -> Resource:
        """It has none of the environment's data volumes."""
        service = self._plan.services[of]
        mounts = list(self.volumes.binds(service))
        spec = specs.service(self.keys, self.provisioner, service, self.images.of(of).id, mounts)
        container = self.launch(role, spec, network, published=published)
        awaiting.until_started(self.run, self._plan, service, container)
        return container

    def launch(self, role: str, spec: ContainerSpec, network: Resource, *, published: bool) -> Resource:
        """Starts a service's container on another network. If its ports are published, the engine chooses where."""
        ports = dict.fromkeys(spec.ports, 0) if published else {}
        container = self.provisioner.container(role, replace(spec, network=network.name, network_id="", ports=ports))
        self.run.runtime.start(container.id)
        return container

    def clear_builder(self) -> None:
        """Removes a snapshot's server and sidecars, which answer to the same host names as the environment's."""
        self.provisioner.remove([each for each in self.provisioner.leftovers() if _serves_builder(each)], routine=True)

    def clear(self) -> None:
        """Removes the sealed network, and all that was made to run on it."""
        self.clear_builder()
        own = (SEALED, *(f"{STEP_PREFIX}{name}." for name in self._plan.steps))
        self.provisioner.tidy([each for each in self.provisioner.leftovers() if each.role.startswith(own)])
        self.network.forget()
        self._admitted.forget()

    def _admit(self, container: str, hosts: Sequence[str]) -> None:
        self.run.runtime.attach(container, self.network().id, hosts)

    def _way_out(self, container: Resource) -> dict[str, str]:
        """The company's CA, and its proxy for all but the environment's own services."""
        hosts = [*self._plan.database_hosts, *(host for each in self._plan.services.values() for host in each.hosts)]
        return way_out.provide(self.run, self._plan.settings, container.id, direct=hosts)


def _serves_builder(resource: Resource) -> bool:
    return resource.role.partition(".")[0] == BUILDER or resource.role.startswith(STEP_PREFIX + SPARE)


def _last_named(names: Iterable[str], output: str) -> str | None:
    """Migration tools name each migration as they begin it, so the last one named is the one that failed."""
    position, name = max(((_position(name, output), name) for name in names), default=(-1, ""))
    return name if position >= 0 else None


def _position(name: str, output: str) -> int:
    folder, file = posixpath.split(name)
    stem = file.partition(".")[0]
    stem = posixpath.basename(folder) if stem in ("migration", "up") else stem
    version = stem.partition("_")[0]
    return max(output.rfind(stem), output.rfind(version) if len(version) >= 8 else -1)


def _misses_file(output: str) -> bool:
    return any(sign in output.lower() for sign in ("no such file", "no module named", "cannot find module"))
