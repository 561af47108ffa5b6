"""Puts the cause that a failure's output shows into its message and its next step."""

import shlex

from orchestrator.core import dotenv
from orchestrator.core.diagnosis import Kind, diagnose
from orchestrator.core.errors import Code, OrchError
from orchestrator.git.worktree import Worktree

_OF_THE_PROJECT: tuple[Code, ...] = ("install-failed", "migration-failed", "seed-failed", "start-failed", "not-ready")
_OF_SETTINGS: tuple[Kind, ...] = ("variable", "dotenv", "database-address", "database-login")


def name_cause(error: OrchError, worktree: Worktree, environment: str) -> None:
    if error.code not in (*_OF_THE_PROJECT, "invalid-contract"):
        return
    cause = diagnose(error.output if error.code in _OF_THE_PROJECT else error.message)
    is_sealed = error.code in ("migration-failed", "seed-failed")
    if not cause or (cause.kind == "no-route" and not is_sealed):
        return
    again = f"then run `orch up {environment}`."
    if error.code in _OF_THE_PROJECT:
        error.message = f"{error.message.removesuffix('.')}. {cause.statement}"
        error.repair = f"{cause.repair}, {again}"
    if cause.kind in _OF_SETTINGS and (name := _left_behind(worktree)):
        error.message += f" The main checkout has {name}, and this worktree does not."
        copy = shlex.join(["cp", str(worktree.common_dir.parent / name), str(worktree.path / name)])
        error.repair = f"Run `{copy}`, list it in .worktreeinclude for the next `orch new`, {again}"


def _left_behind(worktree: Worktree) -> str | None:
    """A dotenv file that git ignores, and so did not bring to a new worktree."""
    if not worktree.linked:
        return None
    main = worktree.common_dir.parent
    files = [*sorted(main.glob(".env*")), *sorted(main.glob("*/.env"))]
    names = [file.relative_to(main).as_posix() for file in files if file.is_file()]
    absent = [name for name in names if not dotenv.is_example(name) and not (worktree.path / name).exists()]
    return next((name for name in absent if worktree.ignores(worktree.path / name)), None)
