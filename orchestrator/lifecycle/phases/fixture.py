"""The third phase: a database with the right data. What is there is kept; what is missing comes from a snapshot."""

from dataclasses import dataclass, replace

from orchestrator.core import paths
from orchestrator.core.errors import OrchError
from orchestrator.core.roles import DATA_PREFIX, DATABASE
from orchestrator.lifecycle.data import datasets, layers, replacement, schema, scratch, server
from orchestrator.lifecycle.data.completion import Completion
from orchestrator.lifecycle.data.history import FILE, History
from orchestrator.lifecycle.data.snapshots import Snapshot, Snapshots
from orchestrator.lifecycle.data.steps import PHASE, Steps
from orchestrator.lifecycle.phases import migrations
from orchestrator.lifecycle.run import PlanAgain, Run
from orchestrator.lifecycle.services import specs
from orchestrator.plan import reads
from orchestrator.plan.keys import CacheKeys
from orchestrator.runtime import labels
from orchestrator.runtime.cached_layers import are_whole
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.labels import Dataset, Transaction
from orchestrator.runtime.provisioner import Provisioner


@dataclass
class Fixture:
    run: Run
    keys: CacheKeys
    provisioner: Provisioner
    snapshots: Snapshots
    steps: Steps
    completion: Completion

    def prepare(self, *, is_replaced: bool) -> bool:
        """Returns whether a step has run on the environment's own files. `is_replaced` says that the data just was."""
        with self.run.phase(PHASE):
            dataset = self._usable_dataset()
            if not dataset:
                has_run = bool(self._begin().remaining)
            elif is_replaced and dataset.is_fixture:
                self.completion.complete(self._serve(dataset), self.snapshots.obtain())
                has_run = bool(self.snapshots.obtain().remaining)
            else:
                self.run.log(PHASE, f"The data is in {', '.join(dataset.layers)}.")
                if self.run.request.no_cache:
                    self.snapshots.obtain()
                has_run = self._catch_up(self._serve(dataset))
            for transaction in self.provisioner.inventory.stored(Transaction):
                if transaction.verb == "build":
                    datasets.commit(self.provisioner, transaction)
            return has_run

    def _usable_dataset(self) -> Dataset | None:
        dataset = self.provisioner.inventory.dataset
        container = self.provisioner.get("container", DATABASE)
        if dataset and (server.serves(container, dataset) or are_whole(self.run.runtime, dataset.layers)):
            return dataset
        if self.run.folder.recall().has_data:
            self.run.note(
                f"The data of {self.run.id} has vanished from the engine. It is being built again from the fixture."
            )
        return None

    def _begin(self) -> Snapshot:
        """Makes the first dataset. If only the database has vanished, the services keep their volumes."""
        snapshot = self.snapshots.quickest()
        owned = self.provisioner.inventory
        prefix = owned.dataset.prefix if owned.dataset else DATA_PREFIX
        transaction = datasets.begin(self.provisioner, "build", adopts_volumes=bool(owned.of("volume", prefix)))
        dataset = datasets.create(self.provisioner, transaction.id, snapshot.layers, prefix, is_fixture=True)
        if not snapshot.remaining:
            self.completion.early_start.prepare()
        container = self._serve(dataset)
        try:
            self.completion.complete(container, snapshot)
        except Exception:
            self._require_sound(snapshot, transaction)
            raise
        self._require_sound(snapshot, transaction)
        return snapshot

    def _require_sound(self, snapshot: Snapshot, transaction: Transaction) -> None:
        if not self.completion.is_sound(snapshot):
            self.run.background.pause()
            self.completion.early_start.await_container()
            replacement.roll_back(self.provisioner, transaction)
            raise PlanAgain("The fixture keeps being disturbed as it is made")

    def _serve(self, dataset: Dataset) -> Resource:
        """A container on this dataset that is as the contract says. One that has never started may lack its ports."""
        provisioner = self.provisioner
        old = provisioner.get("container", DATABASE)
        if old and server.serves(old, dataset) and old.state not in ("created", "dead"):
            if old.facts and old.facts.fingerprint == self.keys.database_fingerprint:
                return old
            self._require_fit(History.read(self.run.runtime, old.id))
            self.run.note("The database's image, settings or port have changed. Its data goes on in a new container.")
        provisioner.stop(each for each in provisioner.inventory.services.values() if each.is_code)
        server.stop(provisioner)
        provisioner.remove([old])
        image = self.steps.images.database
        spec = specs.database(self.keys, provisioner, image, datasets.mounts(provisioner, dataset, image.volumes))
        return provisioner.container(DATABASE, replace(spec, labels={**spec.labels, labels.SERVES: dataset.id}))

    def _require_fit(self, history: History) -> None:
        plan = self.keys.plan
        major = specs.major(self.steps.images.database)
        if history.major and major and history.major != major:
            problem = f"is from Postgres {history.major}, and {plan.contract.database.image} is Postgres {major}"
        elif history.user and (history.user, history.name) != (plan.real.credentials.user, plan.real.credentials.name):
            problem = f"has the user {history.user} and the database {history.name}, which the contract no longer names"
        else:
            return
        raise OrchError(
            "start-failed",
            f"The data of {self.run.id} {problem}. It has been left as it is.",
            f"Undo the change, or {migrations.start_afresh(self.run.id)}",
        )

    def _catch_up(self, container: Resource) -> bool:
        """Runs the steps that this data has not been through, and notes what its schema should now be."""
        keys = self.keys
        contract = keys.plan.contract
        before = History.read(self.run.runtime, container.id)
        history = before
        self._require_fit(history)
        is_due = not history.has_present_schema(keys)
        # A broken migration fails there first, and not on this data.
        new = self._from_nothing(history) if is_due else None

        must_migrate = contract.migrate and (self.run.request.migrate or history.signature != keys.migration_signature)
        if must_migrate:
            self._migrate(history)
            history = replace(history, migrations=keys.migrations, signature=keys.migration_signature)
        if new:
            waived = migrations.waivers(
                contract, history if history.schema_key else replace(history, schema=new.schema)
            )
            history = replace(
                history, schema_key=keys.schema_key, schema=new.schema, schema_sources=new.schema_sources, waived=waived
            )
        if history != before:
            history.write(self.run.runtime, container.id)

        must_seed = contract.seed and history.seed is None
        if must_seed:
            self.completion.seed(container, history)
        return bool(must_migrate or must_seed)

    def _from_nothing(self, history: History) -> History:
        """The record that a new environment has once it is migrated."""
        snapshot = self.snapshots.obtain()
        if "migrate" not in snapshot.remaining:
            return History.parse(layers.read_file(self.provisioner, snapshot.layers[0], FILE))
        with scratch.temporary(self.steps) as other:
            other.build(snapshot, ["migrate"])
            made = schema.of_cluster(self.run.runtime, other.services[DATABASE].id, self.keys.plan.real.credentials)
        manifest = self.keys.plan.source.manifest
        return History(
            schema=made, schema_sources={name: manifest[name] for name in history.schema_sources.keys() & manifest}
        )

    def _migrate(self, history: History) -> None:
        if altered := reads.edited(history.migrations, self.keys.migrations):
            self.run.note(f"These migrations were edited or removed after they were applied: {paths.summary(altered)}.")
        try:
            self.completion.migrate(history)
        except OrchError as error:
            if error.code == "migration-failed":
                error.message += " It works on a new database, so the cause is in this one's rows or history."
                error.repair = migrations.mend_or_reset(self.run.id)
            raise
