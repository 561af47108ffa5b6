"""What the branch's migrations make that its base's do not. Both are catalogs that a verification has read."""

from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.core.judgement import SchemaChange
from orchestrator.core.receipt import Receipt
from orchestrator.git.run import attempt, git
from orchestrator.lifecycle.data import catalogs
from orchestrator.lifecycle.data.catalogs import Catalog
from orchestrator.lifecycle.data.schema import in_order
from orchestrator.report.evidence import Evidence
from orchestrator.report.text import visible

MOST_ANCESTORS = 500


@dataclass
class Comparison:
    changes: list[SchemaChange] = field(default_factory=list)
    unknown: str | None = None
    """Why the two could not be compared."""


def compare(evidence: Evidence, receipt: Receipt, clone: Path | None, base: str | None) -> Comparison:
    own = catalogs.load(receipt)
    if not own:
        return Comparison(unknown="No schema is on record. It takes a `migrate` step, and a run that gets past it.")
    if not (clone and base):
        return Comparison(unknown="The base is unknown.")
    old = _at_base(evidence.owner.repository, clone, base, own)
    if not old:
        return Comparison(unknown=f"The base's schema is not on record. `orch up` on `{base[:8]}` records it.")
    names = in_order({name for name, _ in old.objects.items() ^ own.objects.items()})
    found = [[name, old.objects.get(name), own.objects.get(name)] for name in names]
    return Comparison([SchemaChange(*each) for each in visible(found, evidence.mask)])


def _at_base(repository: str, clone: Path, base: str, own: Catalog) -> Catalog | None:
    """That of the base itself, or of its nearest ancestor on record, if no migration has changed since."""
    for commit in git(clone, "rev-list", f"-{MOST_ANCESTORS}", base, "--").split():
        if old := catalogs.at(repository, commit):
            folders = {*old.folders, *own.folders}
            since = attempt(clone, "--literal-pathspecs", "diff-tree", "-r", "--quiet", commit, base, "--", *folders)
            return None if since.returncode else old
    return None
