"""The record of the steps that a cluster has been through. It lies beside the cluster, and so goes where that goes."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace

from orchestrator.core import records
from orchestrator.core.identity import digest
from orchestrator.git.packing import tar_of
from orchestrator.lifecycle.data.layers import FOLDER
from orchestrator.plan import reads
from orchestrator.plan.keys import CacheKeys
from orchestrator.runtime.access import Access
from orchestrator.runtime.interface import Runtime

FILE = "record.json"
UNKNOWN = "unknown"


@dataclass(frozen=True)
class History:
    """A stored format."""

    version: int = 1
    major: str = ""
    user: str = ""
    name: str = ""
    init: str | None = None
    """The hash of the init scripts that made it."""
    migrations: dict[str, str] = field(default_factory=dict)
    signature: str = ""
    """That of the last `migrate` that succeeded on it."""
    seed: str | None = None
    """The hash of the seed that has run on it, if one has."""
    schema_key: str = ""
    """Names the init scripts and migrations that `schema` is the result of."""
    schema: dict[str, str] = field(default_factory=dict)
    """What they make from nothing: each object's definition."""
    waived: dict[str, str] | None = None
    """The part of that which the seed or the services go on to change."""
    schema_sources: dict[str, str] = field(default_factory=dict)
    """The files beside the migrations that `schema` was seen to be made from, with their entries in the manifest."""
    seed_sources: dict[str, str] | None = None
    """The same for the seed, if they are known."""
    seed_command: str = ""

    @classmethod
    def read(cls, runtime: Runtime, container: str) -> "History":
        return cls.parse(runtime.read_file(container, f"{FOLDER}/{FILE}"))

    @classmethod
    def ask(cls, access: Access) -> "History":
        """A server that is running reads it sooner than the engine does."""
        ((content,),) = access.query("select pg_read_binary_file(%s, 0, 1 << 28, true)", [f"{FOLDER}/{FILE}"])
        return cls.parse(content)

    @classmethod
    def parse(cls, content: bytes | None) -> "History":
        """If it has been lost or damaged the data still counts, and no seed is run over it."""
        try:
            return records.read(cls, dict(json.loads(content or b"")), "The database's record")
        except (ValueError, TypeError):
            return cls(seed=UNKNOWN)

    def migrated(self, keys: CacheKeys) -> "History":
        """For a cluster whose schema is what the present migrations make from nothing."""
        return replace(self, migrations=keys.migrations, signature=keys.migration_signature, schema_key=keys.schema_key)

    def seeded(self, keys: CacheKeys, read: Collection[str] | None) -> "History":
        seed = keys.plan.contract.seed
        known = reads.sources(keys, "seed", read) if seed and read is not None else None
        if known:
            manifest = keys.plan.source.manifest
            known |= {name: manifest[name] for name in reads.globbed(known, manifest)}
        return replace(self, seed=keys.seed_digest, seed_sources=known, seed_command=digest(seed and seed.run))

    def has_present_schema(self, keys: CacheKeys) -> bool:
        return self.schema_key == keys.schema_key and not reads.edited(self.schema_sources, keys.plan.source.manifest)

    def has_present_seed(self, keys: CacheKeys) -> bool:
        seed = keys.plan.contract.seed
        known = self.seed_sources
        if self.seed in (keys.seed_digest, UNKNOWN):
            return True
        if not seed or known is None:
            return False
        manifest = keys.plan.source.manifest
        has_new_data = not known.keys() >= set(reads.globbed(known, manifest))
        return self.seed_command == digest(seed.run) and not (has_new_data or reads.edited(known, manifest))

    def write(self, runtime: Runtime, container: str) -> None:
        with tar_of({FILE: json.dumps(asdict(self)).encode()}) as tar:
            runtime.put(container, FOLDER, tar)
