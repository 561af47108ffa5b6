"""The key of each cached step: the hash of its inputs, command, variables and images, and of the steps before it."""

import hashlib
import os
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from pydantic_core import to_jsonable_python

from orchestrator.contract.steps import Step
from orchestrator.core.identity import digest
from orchestrator.core.roles import APP, DATABASE
from orchestrator.git.source import Selection
from orchestrator.plan import dumps, selections
from orchestrator.plan.builds import ImageBuild
from orchestrator.plan.install import InstallPlan
from orchestrator.plan.plan import Plan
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
    bases: Mapping[str, str]
    """The IDs of the images that the contract and its Dockerfiles name, by that name."""
    builds: Mapping[str, ImageBuild]
    """By role, for the services that are built."""

    @property
    def database_key(self) -> str:
        """Names the database's image."""
        build = self.builds.get(DATABASE)
        return self._build_key(build) if build else self.database_base

    @property
    def database_base(self) -> str:
        """The ID of the database's image, or of the one that it is built on."""
        build = self.builds.get(DATABASE)
        return self.bases[build.bases[-1] if build else self.plan.contract.database.image]

    def base_key(self, service: ServicePlan, *, lasting: bool = False) -> str:
        """Names a service's image before the install. A `lasting` key leaves the code to `freshness`."""
        if build := self.builds.get(service.role):
            return self._build_key(build, lasting=lasting and bool(service.binds))
        assert service.spec.image
        return self.bases[service.spec.image]

    def image_key(self, service: ServicePlan, *, lasting: bool = False) -> str:
        """Names the image that a service runs."""
        contract = self.plan.contract
        base = self.base_key(service, lasting=lasting)
        if not (service.has_app_image and self.plan.has_install):
            return base
        downloads = [(each.name, each.sha256) for each in contract.downloads]
        return digest(FORMAT, base, downloads, self.install and self.install.key)

    @cached_property
    def install(self) -> InstallPlan | None:
        step = self.plan.contract.install
        return InstallPlan(self.plan, step, self.inputs(step)) if step else None

    def fingerprint(self, service: ServicePlan) -> str:
        """Changes exactly when the service's container has to be made again."""
        plan = self.plan
        commands = filter(None, (service.spec.entrypoint, service.spec.command))
        files = [plan.mode, str(plan.worktree.path), plan.contract.protected_branches] if service.binds else None
        return digest(
            service.spec.dump(only="changed", without={"start_timeout", "watch", "healthcheck"}),
            self.image_key(service, lasting=service.spec.reload),
            plan.real.variables(service),
            [plan.real.command(command, service) for command in commands],
            [plan.ports[service.role], plan.settings.publish, files, service.data, service.outputs],
            *filter(None, [service.dependencies]),
        )

    @cached_property
    def database_fingerprint(self) -> str:
        plan = self.plan
        declared = plan.contract.database.dump(only="changed", without={"init", "image", "dump_file"})
        where = [plan.ports[DATABASE], plan.settings.publish]
        return digest(self.database_key, declared, plan.database_variables(plan.real), where)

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
    def dump(self) -> dumps.Dump | None:
        name = self.plan.contract.database.dump_file
        return dumps.find(self.plan.worktree, name) if name else None

    @cached_property
    def origin_digest(self) -> str:
        """The hash of what fills a new cluster: the init scripts, then the dump."""
        return digest(self.init_scripts.digest, self.dump.digest) if self.dump else self.init_scripts.digest

    @cached_property
    def cluster_key(self) -> str:
        declared = self.plan.contract.database.dump(without={"mem_limit", "cpus", "shm_size", "aliases", "dump_file"})
        return digest(SNAPSHOT_FORMAT, self.database_key, declared, self.origin_digest)

    @cached_property
    def day(self) -> str:
        return str(datetime.now(UTC).date())

    def step_key(self, stage: str) -> str:
        """All that `migrate` or `seed` gets, but for its frozen files and its database."""
        return self._step_keys[stage]

    @cached_property
    def _step_keys(self) -> dict[str, str]:
        return {stage: self._step_key(stage) for stage in self.plan.steps}

    def _step_key(self, stage: str) -> str:
        plan = self.plan
        step = plan.steps[stage]
        sidecars = {role: self.base_key(each) for role, each in plan.services.items() if not each.is_code}
        build = self.builds.get(APP)
        # The frozen files lie over the image's own copy of them.
        exposed = build.exposed(plan.app).digest if build and step.inputs is None else None
        image = self.image_key(plan.app, lasting=bool(exposed))
        return digest(self.cluster_key, stage, self._setting(step), image, exposed, sidecars)

    def snapshot_key(self, stage: str, after: str) -> str:
        """Names what a step makes of these very files, on the snapshot `after`. Seeds use the clock."""
        files = self._keyed(self.plan.steps[stage]).digest
        return digest(after, self.step_key(stage), files, self.day if stage == "seed" else self.migrations)

    @cached_property
    def migrations(self) -> dict[str, str]:
        """The hash of each migration file. How git checks out line endings does not change it."""
        migrate = self.plan.contract.migrate
        source = self.plan.source
        if migrate and migrate.files is not None:
            names = list(source.named(migrate.files).manifest)
        else:
            likely = [name for name in source.manifest if "migrat" in name or "alembic" in name or "drizzle" in name]
            found = filter(_MIGRATION.search, likely)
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

    @cached_property
    def schema_key(self) -> str:
        """Changes when a new environment may get another schema. Other code counts if `migrate.inputs` names it."""
        migrate = self.plan.contract.migrate
        if not migrate:
            return self.cluster_key
        named = None if migrate.inputs is None else self.inputs(migrate).digest
        return digest(self.cluster_key, self.migration_signature, named)

    @cached_property
    def seed_digest(self) -> str | None:
        seed = self.plan.contract.seed
        return digest(seed.run, self.inputs(seed).digest) if seed else None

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
            "images": dict(self.bases),
            "lockfile": self._keyed(contract.install).digest if contract.install else None,
            "migrations": digest(self.migrations) if contract.migrate else None,
            "seed": self.seed_digest,
            **({"dump": self.dump.digest} if self.dump else {}),
            "checks": digest([to_jsonable_python(check.dump()) for check in contract.verify]),
            "source": selections.watched(self.plan, self.plan.app).digest,
        }

    def _build_key(self, build: ImageBuild, *, lasting: bool = False) -> str:
        bases = [self.bases[name] for name in build.bases]
        return digest(FORMAT, bases, build.lasting_digest if lasting else build.digest)

    def _setting(self, step: Step) -> list[object]:
        app = self.plan.app
        place = [app.workdir, app.places, app.spec.user, (os.getuid(), os.getgid())]
        return [step.dump(without={"timeout", "status"}), self.plan.cached.variables(app), place]
