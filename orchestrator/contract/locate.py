"""Finds the contract. The write guard calls this before each of an agent's edits, so it imports next to nothing."""

from pathlib import Path

from orchestrator.core.errors import OrchError

NAMES = ("orch.yml", "initializer-contract.yml")
_READ_LIMIT = 2 * 1024 * 1024  # Enough for the reader to see that a file is too large.


def locate(root: Path) -> Path:
    """The contract of the worktree at `root`."""
    found = [root / name for name in NAMES if (root / name).exists()]
    if len(found) > 1:
        raise OrchError("invalid-contract", f"{root} has both {' and '.join(NAMES)}.", "Keep one of the two.")
    if found:
        return found[0]
    if (root / "orch.yaml").exists():
        raise OrchError("not-found", f"{root} has orch.yaml, but no {NAMES[0]}.", f"Rename it to {NAMES[0]}.")
    raise OrchError("not-found", f"{root} has no {NAMES[0]}.", "Run `orch init` to write one.")


def contents(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise OrchError("invalid-contract", f"{path} is not a file.", "Move it away, then run `orch init`.")
        with path.open("rb") as file:
            return file.read(_READ_LIMIT)
    except OSError as error:
        raise OrchError("invalid-contract", f"{path} cannot be read: {error.strerror}.", "Make it readable.") from error


def protected_branches(root: Path) -> list[str]:
    """The contract's `protectedBranches`; empty if the contract is missing or broken."""
    try:
        path = locate(root)
        data = contents(path)
        if b"protectedBranches" not in data.replace(b"\0", b""):  # YAML may be UTF-16.
            return []
        from orchestrator.contract.document import read

        document = read(data, path.name).plain()
    except OrchError:
        return []
    patterns = document.get("protectedBranches") if isinstance(document, dict) else None
    return [str(item) for item in (patterns if isinstance(patterns, list) else [patterns]) if isinstance(item, str)]
