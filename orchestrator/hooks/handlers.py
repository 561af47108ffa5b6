"""Answers `orch hooks run EVENT`. Hooks use the API as `orchestrator.NAME`, which loads it only if it is needed."""

from collections.abc import Callable, Sequence
from pathlib import Path

import orchestrator
from orchestrator.core.errors import OrchError
from orchestrator.hooks import claude_events, git_events
from orchestrator.hooks.reply import Call, Reply, explain, linked_worktree


def teardown(call: Call) -> Reply:
    """Removes the environment of a worktree that a tool is about to remove."""
    if worktree := linked_worktree(call.cwd):
        try:
            orchestrator.Environment(folder=worktree.path).down()
        except OrchError as error:
            if error.code != "not-found":
                raise
    return Reply()


HANDLERS: dict[str, Callable[[Call], Reply]] = {
    "claude-worktree-create": claude_events.worktree_create,
    "claude-worktree-remove": claude_events.worktree_remove,
    "claude-pre-tool-use": claude_events.pre_tool_use,
    "claude-session-start": claude_events.session_start,
    "claude-stop": claude_events.stop,
    "git-reference-transaction": git_events.reference_transaction,
    "git-pre-push": git_events.pre_push,
    "git-post-checkout": git_events.post_checkout,
    "teardown": teardown,
}


def handle(event: str, arguments: Sequence[str], stdin: str, cwd: Path) -> Reply:
    if event not in HANDLERS:
        raise OrchError("usage", f"{event!r} is not a hook of orch.", f"Use one of {', '.join(HANDLERS)}.")
    try:
        return HANDLERS[event](Call(arguments, stdin, cwd))
    except OrchError as error:
        # To Claude Code 2 means "block", which would hold an agent at Stop for a fault of the hook's own.
        return Reply(1 if event.startswith("claude-") else error.exit_code, stderr=explain(error))
