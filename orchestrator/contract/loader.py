"""From a contract's bytes to its model, or to one error that gives the line."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from orchestrator.contract.document import Node, invalid, read
from orchestrator.contract.locate import NAMES, contents, locate
from orchestrator.contract.model import ComposeOnly, Contract
from orchestrator.contract.values import Invalid
from orchestrator.errors import OrchError

# Pydantic's messages speak of Python's types. These are looked up by the first word of its error's type.
_WORDING = {
    "missing": "is missing",
    "model": "must be a mapping of keys to values",
    "dict": "must be a mapping of keys to values",
    "list": "must be a list",
    "string": "must be text",
    "bool": "must be `true` or `false`",
    "int": "must be a whole number",
    "float": "must be a number",
}


@dataclass(frozen=True)
class Loaded:
    contract: Contract
    path: Path
    digest: str
    """The SHA-256 of what the contract says. Comments, layout and line endings do not count."""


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
    try:
        if document.get("compose") is not None:
            from orchestrator.contract.compose import merge

            ComposeOnly.model_validate({"compose": document["compose"]})
            document = merge(document, root)
        contract = Contract.model_validate(document)
    except ValidationError as error:
        raise _explain(error.errors()[0], tree, name) from None  # Pydantic's error quotes values, which may be secret.
    digest = hashlib.sha256(contract.model_dump_json(exclude_unset=True).encode()).hexdigest()
    return Loaded(contract, root / name, digest)


def _explain(error: ErrorDetails, tree: Node, name: str) -> OrchError:
    path = [part for part in error["loc"] if part != "[key]"]
    cause = error.get("ctx", {}).get("error")
    repair = ""
    if isinstance(cause, Invalid):
        path += cause.path
        repair = cause.repair
    if cause:
        problem = str(cause).removesuffix(".")
    elif error["input"] is None:
        problem, repair = "has no value", "Give it one, or remove it."
    elif error["type"] == "too_short":
        problem = "cannot be empty"
    else:
        problem = _WORDING.get(error["type"].split("_")[0]) or error["msg"].replace("Input should", "must")
    where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")
    subject = f"`{where}`" if where else "the contract"
    return invalid(
        name, tree.line_of(path), f"{subject} {problem}", repair or f"Edit {name}; `orch schema` lists its keys."
    )
