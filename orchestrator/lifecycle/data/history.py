"""The record of the steps that a cluster has been through. It lies beside the cluster, and so goes where that goes."""

import json
from dataclasses import asdict, dataclass, field, replace

from orchestrator.core import records
from orchestrator.git.packing import tar_of
from orchestrator.lifecycle.data.layers import FOLDER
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

    def write(self, runtime: Runtime, container: str) -> None:
        with tar_of({FILE: json.dumps(asdict(self)).encode()}) as tar:
            runtime.put(container, FOLDER, tar)
