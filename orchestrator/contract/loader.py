"""From a contract's bytes to its model, or to one error that gives the line."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from pydantic_core import to_json

from orchestrator.contract.compose.facts import ComposeFacts
from orchestrator.contract.document import Node, invalid, read
from orchestrator.contract.locate import NAMES, contents, locate
from orchestrator.contract.model import Compose, Contract
from orchestrator.contract.section import Invalid
from orchestrator.core.errors import OrchError


@dataclass(frozen=True)
class Loaded:
    contract: Contract
    path: Path
    digest: str
    """The SHA-256 of what the contract says. Comments, layout and line endings do not count."""
    compose: ComposeFacts = field(default_factory=ComposeFacts)


def load(root: Path) -> Loaded:
    """The contract of the worktree at `root`."""
    path = locate(root)
    return parse(contents(path), root, path.name)


def parse(data: bytes, root: Path, name: str = NAMES[0]) -> Loaded:
    """The contract in `data`, as if it were the file `name` in `root`."""
    tree = read(data, name)
    document = tree.plain()
    if not isinstance(document, dict):
        found = "is empty" if document is None else "must be a mapping of keys to values"
        raise invalid(name, tree.line, f"the contract {found}", "Give it `version`, `app` and `verify`.")
    facts = ComposeFacts()
    try:
        if document.get("compose") is not None:
            from orchestrator.contract.compose.merge import merge

            Compose.read(document["compose"], "compose")
            document, facts = merge(document, root)
        contract = Contract.read(document)
    except Invalid as mistake:
        raise _explain(mistake, tree, name) from None
    return Loaded(contract, root / name, hashlib.sha256(to_json(contract.dump(only="given"))).hexdigest(), facts)


def _explain(mistake: Invalid, tree: Node, name: str) -> OrchError:
    where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in mistake.path).removeprefix(".")
    subject = f"`{where}`" if where else "the contract"
    repair = mistake.repair or f"Edit {name}; `orch schema` lists its keys."
    return invalid(name, tree.line_of(mistake.path), f"{subject} {str(mistake).removesuffix('.')}", repair)
