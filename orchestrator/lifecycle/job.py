"""What `inspect` hands to the later phases, and what a caller can ask of them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from orchestrator.contract.loader import Loaded
from orchestrator.core.cache import CachedImage
from orchestrator.core.concurrency import Background
from orchestrator.core.errors import OrchError
from orchestrator.lifecycle.phases.claim import HeadStart
from orchestrator.lifecycle.run import Run
from orchestrator.plan.keys import CacheKeys
from orchestrator.plan.plan import Plan, host_user
from orchestrator.runtime.access import Access
from orchestrator.runtime.docker.client import Engine
from orchestrator.runtime.provisioner import Provisioner


@dataclass(frozen=True)
class Request:
    contract: Loaded | None = None
    """Use this contract, whatever the worktree's says."""
    aside: bool = False
    """Run on a copy, beside the worktree's own environment."""
    no_cache: bool = False
    restart: Collection[str] = ()
    """Services to start afresh even if they are up to date."""
    migrate: bool = False
    """Run `migrate` although its files are those that it last ran with."""
    notes: Collection[str] = ()
    head_start: HeadStart | None = None
    replace_data: Callable[["Job"], None] | None = None
    """Called once the install has succeeded, to make the dataset that the run goes on with."""


class PortTaken(Exception):
    """Someone else has the port. The run plans again without it."""


class SchemaBehind(OrchError):
    """The database lacks something that its migrations make. Someone may have rolled one back by hand."""


@dataclass(frozen=True)
class Job:
    run: Run
    request: Request
    recipes: CacheKeys
    provisioner: Provisioner
    tasks: Background

    @property
    def plan(self) -> Plan:
        return self.recipes.plan

    @property
    def engine(self) -> Engine:
        return self.provisioner.engine

    @property
    def access(self) -> Access:
        return self.run.access

    @property
    def id(self) -> str:
        return self.plan.owner.environment

    @property
    def user(self) -> tuple[int, int]:
        """Who, in a container, owns the files of the host's user. A rootless engine maps that user to root."""
        return (0, 0) if host_user()[0] == 0 or self.engine.has_security_option("rootless") else host_user()

    def cached(self, kind: str, key: str) -> CachedImage:
        return CachedImage.named(self.engine, self.plan.owner.repository, self.plan.owner.git_dir, kind, key)
