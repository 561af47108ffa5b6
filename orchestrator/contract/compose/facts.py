"""What a Compose project means beyond the contract's keys."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Conduct:
    variables: Mapping[str, str | None] = field(default_factory=dict)
    """Beneath its `environment`: where orch's own variables, or its reading of env files, would differ from Compose."""
    may_finish: bool = False
    """It may be a one-shot that nothing waits for, so an exit with 0 is no failure."""
    restarts: bool = False
    """Compose would start it again after a failure."""


@dataclass(frozen=True)
class ComposeFacts:
    """They follow from the Compose and env files, and are not part of the contract's hash."""

    services: Mapping[str, Conduct] = field(default_factory=dict)
    """By role."""
    env_files: frozenset[str] = frozenset()
    """Those that Compose has accepted. It knows more forms than a dotenv file has."""
    data_folder: str = ""
    """Where the database's init scripts expect the cluster, if the file says."""
