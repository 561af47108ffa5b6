"""What orch adds to each tool's settings, and how it takes that out again. Each edit is from text to text."""

import json
import re
import shlex
from collections.abc import Callable
from typing import Any, TypeVar

import tomlkit

from orchestrator.hooks.settings_file import Edit

Document = dict[str, Any]
T = TypeVar("T")

SETUP = "orch up"
TEARDOWN = "orch hooks run teardown"

CLAUDE_COMMAND = "orch hooks run claude-"
CLAUDE_HOOKS = (
    # Event, matcher, the rest of the command, timeout in seconds.
    ("WorktreeCreate", None, "worktree-create", 1800),
    ("WorktreeRemove", None, "worktree-remove", 300),
    # Only exit 2 blocks, so the shell turns a missing or crashed orch into that.
    ("PreToolUse", "Edit|Write|MultiEdit|NotebookEdit", "pre-tool-use || exit 2", 120),
    ("SessionStart", None, "session-start", 60),
    ("Stop", None, "stop", 600),
)
CURSOR_KEYS = ("setup-worktree-unix", "setup-worktree")
CODEX_HOOKS = {"setup": SETUP, "cleanup": TEARDOWN}
WORKTRUNK_HOOKS = {"pre-start": SETUP, "pre-remove": TEARDOWN}

BEGIN = "<!-- orch:begin -->"
END = "<!-- orch:end -->"
ADVICE = """\
## Working with orch

- Look first: `orch ls` shows this worktree's environment, and `orch env` its addresses. Edit only in a linked worktree.
- Read a file before you edit it.
- When something fails, run `orch health` before you change code: it tells a broken environment from a broken product.
- Verify before you finish: run the tests with `orch exec -- COMMAND`, then `orch up`, which must end in PASS.
"""


def _json(change: Callable[[Document], None]) -> Edit:
    def edit(text: str) -> str:
        document = _as(dict, json.loads(text.strip() or "{}", object_pairs_hook=_without_repeats), "the top level")
        before = json.dumps(document)
        change(document)
        if json.dumps(document) == before:
            return text
        indent = re.search(r"^[ \t]+", text, re.MULTILINE)
        return json.dumps(document, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n"

    return edit


def _toml(change: Callable[[Document], None]) -> Edit:
    def edit(text: str) -> str:
        document = tomlkit.parse(text)  # It writes back what was not changed to the byte.
        change(document)
        return tomlkit.dumps(document)

    return edit


@_json
def add_claude(settings: Document) -> None:
    events = _as(dict, settings.setdefault("hooks", {}), "hooks")
    # With a second such hook the tool would make two worktrees, so whoever makes them now goes on doing so.
    has_foreign_hook = not all(map(_is_orchs, _claude_event(events, "WorktreeCreate")))
    for event, matcher, rest, timeout in CLAUDE_HOOKS:
        if any(map(_is_orchs, _claude_event(events, event))) or (has_foreign_hook and event.startswith("Worktree")):
            continue
        hook = {"type": "command", "command": CLAUDE_COMMAND + rest, "timeout": timeout}
        events.setdefault(event, []).append(({"matcher": matcher} if matcher else {}) | {"hooks": [hook]})


@_json
def drop_claude(settings: Document) -> None:
    events = _as(dict, settings.get("hooks", {}), "hooks")
    for event, *_ in CLAUDE_HOOKS:
        groups = _as(list, events.get(event, []), event)
        for group in [group for group in groups if any(map(_is_orchs, _claude_hooks(group)))]:
            group["hooks"] = [hook for hook in group["hooks"] if not _is_orchs(hook)]
            if not group["hooks"]:
                groups.remove(group)
            if not groups:
                del events[event]
            if not events:
                del settings["hooks"]


@_json
def add_cursor(settings: Document) -> None:
    key = next((key for key in CURSOR_KEYS if key in settings), CURSOR_KEYS[-1])
    steps = settings.get(key, [])
    if isinstance(steps, str):  # The path of a script, from the folder of the settings.
        steps = [shlex.quote(steps if steps.startswith("/") else f".cursor/{steps}")]
    if SETUP not in _as(list, steps, key):
        settings[key] = [*steps, SETUP]


@_json
def drop_cursor(settings: Document) -> None:
    for key in CURSOR_KEYS:
        steps = settings.get(key)
        if isinstance(steps, list) and SETUP in steps:
            steps.remove(SETUP)


@_toml
def add_codex(settings: Document) -> None:
    settings.setdefault("version", 1)
    settings.setdefault("name", "orch")
    for key, command in CODEX_HOOKS.items():
        settings.setdefault(key, tomlkit.table())
        for table in _codex_tables(settings, key):
            script = _as(str, table.get("script", ""), f"{key}.script")
            if command not in script.splitlines():
                # After the user's set-up, which may write a .env, and before their clean-up.
                parts = [script.rstrip("\n"), command] if key == "setup" else [command, script]
                _set_script(table, "\n".join(filter(None, parts)))


@_toml
def drop_codex(settings: Document) -> None:
    for key, command in CODEX_HOOKS.items():
        for table in _codex_tables(settings, key):
            lines = _as(str, table.get("script", ""), f"{key}.script").split("\n")
            if command in lines:
                _set_script(table, "\n".join(line for line in lines if line != command))


@_toml
def add_worktrunk(settings: Document) -> None:
    """A hook is one command, a table of named commands, or a list of either that runs in order."""
    for key, command in WORKTRUNK_HOOKS.items():
        hook = settings.get(key)
        steps = hook if isinstance(hook, list) else [hook]
        if any(command in (step.values() if isinstance(step, dict) else [step]) for step in steps):
            continue
        if hook is None:
            settings[key] = {"orch": command}
        elif isinstance(hook, str):
            settings[key] = [str(hook), command]
        elif isinstance(hook, list):
            hook.append({"orch": command})
        elif "orch" in _as(dict, hook, key):
            raise ValueError(f"{key} already has another command named orch")
        else:
            hook["orch"] = command


@_toml
def drop_worktrunk(settings: Document) -> None:
    for key, command in WORKTRUNK_HOOKS.items():
        hook = settings.get(key)
        if hook in (command, {"orch": command}):
            del settings[key]
        elif isinstance(hook, dict) and hook.get("orch") == command:
            del hook["orch"]
        elif isinstance(hook, list):
            for step in [step for step in hook if step in (command, {"orch": command})]:
                hook.remove(step)


def add_advice(text: str) -> str:
    if BEGIN in text:
        return text
    return (text.rstrip("\n") + "\n\n" if text else "") + f"{BEGIN}\n{ADVICE}{END}\n"


def drop_advice(text: str) -> str:
    return re.sub(rf"(?:(?<=\n)\n)?{BEGIN}.*?{END}\n?", "", text, flags=re.DOTALL)


def _claude_event(events: Document, event: str) -> list[Any]:
    return [hook for group in _as(list, events.get(event, []), event) for hook in _claude_hooks(group)]


def _claude_hooks(group: object) -> list[Any]:
    return _as(list, _as(dict, group, "a group of hooks").get("hooks", []), "a group's hooks")


def _is_orchs(hook: object) -> bool:
    return str(_as(dict, hook, "a hook").get("command")).startswith(CLAUDE_COMMAND)


def _codex_tables(settings: Document, key: str) -> list[Document]:
    """The table of a script, and those of the platforms that have one of their own instead."""
    table = _as(dict, settings.get(key, {}), key)
    return [table, *(_as(dict, table[name], f"{key}.{name}") for name in ("darwin", "linux") if name in table)]


def _set_script(table: Document, script: str) -> None:
    table["script"] = tomlkit.string(script, multiline="\n" in script)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Document:
    document = dict(pairs)
    if len(document) != len(pairs):
        raise ValueError("a key appears twice, and rewriting the file would drop one")
    return document


def _as(kind: type[T], value: object, what: str) -> T:
    if not isinstance(value, kind):
        raise ValueError(f"{what} should be a {kind.__name__}")
    return value
