"""Claude Code's hook events, which Cursor sends too. Each gets one JSON object on its input."""

import json
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

import orchestrator
from orchestrator.core.errors import OrchError
from orchestrator.core.identity import MAX_LENGTH, digest, slug
from orchestrator.hooks.reply import Call, Reply, explain, linked_worktree

BLOCK = 2
REFUSALS = ("unsafe-target", "protected-branch", "ownership-conflict")


def worktree_create(call: Call) -> Reply:
    environment = orchestrator.new(id_for(_text(_event(call), "name")), folder=_cwd(call))
    return Reply(stdout=f"{environment.worktree.path}\n")


def id_for(name: str) -> str:
    """A valid ID. Names that differ get IDs that differ, or two sessions would share a worktree."""
    return name if slug(name) == name else f"{slug(name, MAX_LENGTH - 7)}-{digest(name)[:6]}"


def worktree_remove(call: Call) -> Reply:
    path = Path(_text(_event(call), "worktree_path"))
    if not path.exists():
        return Reply(stderr=f"orch: {path} is already gone; `orch gc` collects its environment.\n")
    worktree = linked_worktree(path)
    if worktree is None or worktree.path != path.resolve():
        raise OrchError("unsafe-target", f"{path} is not a linked worktree.", "Remove it yourself if it may go.")
    orchestrator.Environment(folder=worktree.path).down(worktree=True)
    return Reply()


def pre_tool_use(call: Call) -> Reply:
    """Says nothing to a permitted edit, as `allow` would skip the user's own prompt."""
    try:
        _check_edit(call)
    except OrchError as error:
        if error.code not in REFUSALS:
            return Reply(BLOCK, stderr=explain(error))
        decision = {"hookEventName": "PreToolUse", "permissionDecision": "deny"}
        return _answer({"hookSpecificOutput": decision | {"permissionDecisionReason": explain(error).strip()}})
    except Exception as error:  # Any other exit code would let the edit through.
        return Reply(BLOCK, stderr=f"orch: the write guard failed, so the edit is refused: {error!r}\n")
    return Reply()


def session_start(call: Call) -> Reply:
    worktree = linked_worktree(_cwd(call))
    if worktree is None:
        return Reply(stdout="orch refuses edits outside a linked worktree. Make one with `orch new ID`; work there.\n")
    try:
        environment = orchestrator.Environment(folder=worktree.path)
        variables = environment.variables()
    except OrchError as error:
        return Reply(stdout=f"The orch environment of {worktree.path} is not available.\n{explain(error)}")
    if file := os.environ.get("CLAUDE_ENV_FILE"):
        exports = (f"export {name}={shlex.quote(value)}\n" for name, value in variables.items() if name.isidentifier())
        with open(file, "a", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as script:
            script.writelines(exports)
    return Reply(
        stdout=f"This worktree has its own orch environment, {environment.id}, with its own database.\n"
        f"The app is at {variables.get('APP_URL')}. Edit only inside {worktree.path}.\n"
        "Run commands in the app's container with `orch exec -- COMMAND`, and `orch health` when something fails.\n"
        "Before you finish, `orch up` must end in PASS.\n"
    )


def stop(call: Call) -> Reply:
    """Sends the agent back to work once, if its files do not bring the environment to ready."""
    event = _event(call)
    is_repeat = event.get("stop_hook_active") or event.get("loop_count")  # The second is Cursor's word for it.
    worktree = None if is_repeat else linked_worktree(_cwd(call))
    if worktree is None:
        return Reply()
    try:
        environment = orchestrator.Environment(folder=worktree.path)
        environment.handle.existing()
        environment.up()
    except OrchError as error:
        if error.code != "not-found":
            return _answer({"decision": "block", "reason": f"The environment is not ready.\n{explain(error)}"})
    return Reply()


def _check_edit(call: Call) -> None:
    arguments = _event(call)["tool_input"]
    cwd = _cwd(call)
    path = cwd / Path(_text(arguments, "notebook_path" if "notebook_path" in arguments else "file_path")).expanduser()
    if not _is_own_note(path):
        orchestrator.assert_writable(path, cwd=cwd)


def _is_own_note(path: Path) -> bool:
    """Whether this is one of the tool's plans or memories, which it keeps in the home folder."""
    home = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude").resolve()
    target = path.resolve()
    name = target.relative_to(home).as_posix() if target.is_relative_to(home) else ""
    return bool(re.match(r"(plans|agent-memory|projects/[^/]+/memory)(/|\Z)", name))


def _event(call: Call) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(call.stdin))
    return {}


def _cwd(call: Call) -> Path:
    """Cursor leaves `cwd` empty, and names the folders that are open."""
    event = _event(call)
    roots = event.get("workspace_roots")
    if not event.get("cwd") and isinstance(roots, list) and roots:
        return call.cwd if str(call.cwd) in roots else Path(str(roots[0]))
    return call.cwd if event.get("cwd") == "" else Path(_text(event, "cwd"))


def _text(fields: dict[str, Any], key: str) -> str:
    value = fields.get(key)
    if not (isinstance(value, str) and value):
        repair = "Run `orch hooks install claude`, and let the tool call it."
        raise OrchError("usage", f"The hook's input is not a JSON object with {key}.", repair)
    return value


def _answer(document: object) -> Reply:
    return Reply(stdout=json.dumps(document) + "\n")
