"""The key of each cached step: the hash of its inputs, command, variables and images, and of the steps before it."""

import hashlib
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from pydantic_core import to_jsonable_python

from orchestrator.contract.steps import Step
from orchestrator.core.identity import digest
from orchestrator.core.records import Json
from orchestrator.git.source import Selection
from orchestrator.plan import selections
from orchestrator.plan.builds import ImageBuild
from orchestrator.plan.plan import Plan, host_user
from orchestrator.plan.services import ServicePlan

FORMAT = 1
"""Part of every image's key. Raise it when orch would build something else from the same inputs."""
SNAPSHOT_FORMAT = 3
"""The same for snapshots and for the verdict on `requires`. Raising it costs no live environment a restart."""
_MIGRATION = re.compile(
    r"(?:^|/)(?:migrations/.*\.(?:py|sql|[cm]?js|ts|go|exs|php)|db/migrate/[^/]*\.rb|alembic/versions/[^/]*\.py"
    r"|(?:drizzle|db/migration)/[^/]*\.sql)$"
)
_NOT_MIGRATIONS = ("__init__.py", "env.py", "index.ts", "index.js", "schema.ts", "relations.ts", "embed.go")


@dataclass(frozen=True)
class CacheKeys:
    plan: Plan
    bases: Mapping[str, Json]
    """The images that the contract and its Dockerfiles name, by that name."""
    blueprints: Mapping[str, ImageBuild]
    """By role, for the services that are built."""

    def __post_init__(self) -> None:
        selections.refuse_unmatched(self.plan)

    @property
    def database_image(self) -> Json:
        return self.bases[self.plan.contract.database.image]

    def base_key(self, service: ServicePlan, *, lasting: bool = False) -> str:
        """Names a service's image before the install. A `lasting` key leaves the code to `freshness`."""
        if blueprint := self.blueprints.get(service.role):
            bases = [self.bases[name]["Id"] for name in blueprint.bases]
            return digest(FORMAT, bases, blueprint.lasting_digest if lasting and service.binds else blueprint.digest)
        assert service.spec.image
        return str(self.bases[service.spec.image]["Id"])

    def image_key(self, service: ServicePlan, *, lasting: bool = False) -> str:
        """Names the image that a service runs."""
        contract, base = self.plan.contract, self.base_key(service, lasting=lasting)
        if not (service.has_app_image and (contract.install or contract.downloads)):
            return base
        downloads = [(each.name, each.sha256) for each in contract.downloads]
        return digest(FORMAT, base, downloads, contract.install and self._step(contract.install))

    @cached_property
    def requires_key(self) -> str:
        wanted = [each.dump() for each in self.plan.contract.requires]
        return digest(SNAPSHOT_FORMAT, self.base_key(self.plan.app), wanted, self.plan.cached.variables(self.plan.app))

    @cached_property
    def init_scripts(self) -> Selection:
        """All that the server would run, whatever git ignores."""
        source = self.plan.source
        named = list(self.plan.contract.database.init.values())
        return source.select(named, also=source.files_in(named))

    @cached_property
    def cluster_key(self) -> str:
        declared = self.plan.contract.database.dump(without={"mem_limit", "cpus", "shm_size", "aliases"})
        return digest(SNAPSHOT_FORMAT, self.database_image["Id"], declared, self.init_scripts.digest)

    @cached_property
    def migrate_key(self) -> str:
        if not (migrate := self.plan.contract.migrate):
            return self.cluster_key
        return digest(self.cluster_key, self._fixture_step(migrate), self.migrations)

    @cached_property
    def seed_key(self) -> str:
        """It has the date in it, since seeds use the clock."""
        assert self.plan.contract.seed
        return digest(self.migrate_key, self._fixture_step(self.plan.contract.seed), str(datetime.now(UTC).date()))

    @cached_property
    def migrations(self) -> dict[str, str]:
        """The hash of each migration file. How git checks out line endings does not change it."""
        migrate, source = self.plan.contract.migrate, self.plan.source
        if migrate and migrate.files is not None:
            names = list(source.named(migrate.files).manifest)
        else:
            likely = [name for name in source.manifest if "migrat" in name or "alembic" in name or "drizzle" in name]
            found = filter(_MIGRATION.search, likely if migrate else ())
            names = [name for name in found if posixpath.basename(name) not in _NOT_MIGRATIONS]
        contents = {name: source.read(name).replace(b"\r\n", b"\n") for name in sorted(names)}
        return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}

    @cached_property
    def migration_signature(self) -> str:
        """Changes when a live database may have migrations to apply: the project's own, or a dependency's."""
        if not (migrate := self.plan.contract.migrate):
            return ""
        files = self.migrations or self.inputs(migrate).digest
        return digest(migrate.run, files, self.image_key(self.plan.app, lasting=bool(self.migrations)))

    def inputs(self, step: Step) -> Selection:
        """What a step sees. The install's files stay in a cached image, so it gets an env file only by name."""
        files = self._keyed(step)
        if step.inputs is not None or step is not self.plan.contract.install:
            return files
        return Selection.of(
            {name: facts for name, facts in files.manifest.items() if name not in self.plan.secret_files}
        )

    def _keyed(self, step: Step) -> Selection:
        wheels = getattr(step, "wheels", None)
        also = [wheels] if wheels else []
        if step.inputs is None:  # With the contract among them, editing a check would rebuild.
            return self.plan.source.select(also=also, without=[self.plan.loaded.path.name])
        return self.plan.source.named(step.inputs, also=also)

    def hashes(self) -> dict[str, str | dict[str, str] | None]:
        """The receipt's `inputs`."""
        contract = self.plan.contract
        return {
            "contract": self.plan.loaded.digest,
            "images": {name: image["Id"] for name, image in self.bases.items()},
            "lockfile": self._keyed(contract.install).digest if contract.install else None,
            "migrations": digest(self.migrations) if contract.migrate else None,
            "seed": digest(contract.seed.run, self.inputs(contract.seed).digest) if contract.seed else None,
            "checks": digest([to_jsonable_python(check.dump()) for check in contract.verify]),
            "source": selections.watched(self.plan, self.plan.app).digest,
        }

    def _step(self, step: Step) -> list[object]:
        app = self.plan.app
        place = [app.workdir, [(bind.source, bind.target) for bind in app.binds], app.spec.user, host_user()]
        declared = step.dump(without={"timeout", "status"})
        return [declared, self._keyed(step).digest, self.plan.cached.variables(app), place]

    def _fixture_step(self, step: Step) -> list[object]:
        sidecars = {role: self.base_key(each) for role, each in self.plan.services.items() if not each.is_code}
        return [self._step(step), self.image_key(self.plan.app), sidecars]
