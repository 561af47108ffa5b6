"""A cached step gets stand-ins for secrets. This says when its result could therefore differ from the real one."""

from orchestrator.core import paths
from orchestrator.core.errors import OrchError
from orchestrator.plan.keys import CacheKeys
from orchestrator.plan.plan import Plan


def why_not_cached(keys: CacheKeys, stage: str) -> str | None:
    """A hash or a ciphertext that was made from a stand-in cannot be told from a good one afterwards."""
    plan = keys.plan
    names = plan.withheld
    if names and stage == "migrate" and (migrate := plan.contract.migrate):
        texts = [str(migrate.run).encode(), *map(plan.source.read, keys.migrations)]
        names = [name for name in names if any(name.encode() in text for text in texts)]
    if not names:
        return None
    return f"it may store what it makes of {paths.summary(names, 3)} (`snapshot: true` says that it does not)"


def why_retried(plan: Plan, stage: str, error: OrchError) -> str | None:
    """A step that fails on stand-ins may work with the real values, which it has in an environment."""
    if not plan.withheld or error.code != f"{stage}-failed".replace("migrate", "migration"):
        return None
    return f"it failed with stand-ins for {paths.summary(plan.withheld, 3)}"
