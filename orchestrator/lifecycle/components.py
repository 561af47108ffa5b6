"""Builds the parts of one attempt, each from the parts that it needs. Only a verb sees them all."""

from orchestrator.core.concurrency import Once
from orchestrator.lifecycle.data.completion import Completion
from orchestrator.lifecycle.data.snapshots import Snapshots
from orchestrator.lifecycle.data.steps import Steps
from orchestrator.lifecycle.images.images import Images
from orchestrator.lifecycle.phases.fixture import Fixture
from orchestrator.lifecycle.phases.inspect import Inspection
from orchestrator.lifecycle.phases.verify import Verifier
from orchestrator.lifecycle.run import Run
from orchestrator.lifecycle.services.drift import Drift
from orchestrator.lifecycle.services.freshness import Freshness
from orchestrator.lifecycle.services.services import Services
from orchestrator.lifecycle.services.status import MigrationStatus
from orchestrator.lifecycle.step_runner import StepRunner
from orchestrator.lifecycle.volumes.mounts import Volumes
from orchestrator.lifecycle.volumes.volume_files import VolumeFiles
from orchestrator.lifecycle.volumes.workspace import Workspace
from orchestrator.runtime.cluster import Cluster


class Components:
    def __init__(self, run: Run, inspection: Inspection) -> None:
        keys, bases, provisioner = inspection
        self.run = run
        self.plan = keys.plan
        self.provisioner = provisioner
        runner = StepRunner(run, self.plan, provisioner)
        self.images = Images(run, keys, provisioner, runner, bases)
        cluster = run.runtime if isinstance(run.runtime, Cluster) else None
        if cluster:
            from orchestrator.lifecycle.publishing import PublishedImages, PublishedSnapshots

            local = Once(run.background, lambda: self._on_build_engine(cluster, inspection))
            self.images = PublishedImages(run, keys, provisioner, runner, bases, cluster, lambda: local().images)
        files = VolumeFiles(provisioner, runner, keys.database_base)
        self.volumes = Volumes(run, self.plan, self.images, files, Workspace(run, self.plan, files))
        freshness = Freshness(keys)
        drift = Drift(run, self.plan)
        status = MigrationStatus(run, self.plan, provisioner)
        self.services = Services(run, keys, provisioner, self.images, self.volumes, freshness, drift, status)
        self.steps = Steps(run, keys, provisioner, runner, self.images, self.volumes)
        self.snapshots = Snapshots(run, keys, provisioner, self.steps)
        if cluster:
            self.snapshots = PublishedSnapshots(run, keys, provisioner, self.steps, cluster, lambda: local().snapshots)
        self.completion = Completion(self.snapshots, self.steps, self.services)
        self.fixture = Fixture(run, keys, provisioner, self.snapshots, self.steps, self.completion)
        self.verifier = Verifier(run, keys, provisioner, self.volumes, freshness, drift, status)

    def _on_build_engine(self, cluster: Cluster, inspection: Inspection) -> "Components":
        from orchestrator.lifecycle.publishing import on_build_engine

        parts = Components(*on_build_engine(self.run, cluster, inspection))
        parts.steps.seconds = self.steps.seconds
        return parts
