"""Puts orch's scripts in front of a clone's git hooks. Each passes the call on to the hook that was there before.

In `.git/hooks` they take the place of the three hooks, which move to a folder beside it under their own names, since
hook managers dispatch on the name. A hooks folder anywhere else may be tracked, or shared by other clones, so it is
left alone: `core.hooksPath` is pointed at a folder of orch's, whose scripts forward every hook to it.
"""

import os
import shlex
import sys
from contextlib import suppress
from filecmp import cmp
from pathlib import Path

from orchestrator.core.errors import OrchError
from orchestrator.git import refs
from orchestrator.git.run import attempt, git
from orchestrator.git.worktree import Worktree
from orchestrator.hooks.settings_file import write_whole

MARK = "# Written by `orch hooks install git`; `orch hooks uninstall git` takes it out."
OWN = "orch/hooks"
DISPLACED = "hooks.before-orch"
FORWARD_KEY = "orch.forwardHooksTo"
PREVIOUS_KEY = "orch.previousHooksPath"

# Starting Python takes many times as long as git's own work, so the shell rules out all that it can.
PRELUDE = """\
in_linked_worktree() {{ [ -f "${{GIT_DIR:-.git}}/commondir" ] || {{ [ -z "$GIT_DIR" ] && [ -f .git ]; }}; }}
run() {{ PATH="$PATH":{tools} orch hooks run git-{name} -- "$@"; }}
keep_input() {{ input=$(cat; echo .) && input=${{input%.}}; }}
pass_input_on() {{ [ ! -x "$next" ] || printf %s "$input" | "$next" "$@"; exit; }}
"""
SCRIPTS = {
    "reference-transaction": f"""\
keep_input
branches=$(printf %s "$input" | grep ' refs/heads/') && clone=$(git rev-parse --git-common-dir) || pass_input_on "$@"
others=$(printf '%s\\n' "$branches" | grep -v ' refs/heads/agent/')
[ "$1" != committed ] || [ -z "$others" ] || printf '%s\\n' "$others" 2>/dev/null >>"$clone/{refs.JOURNAL}"
was_copied() {{ tail -qn1 "$clone"/logs/refs/heads/* 2>/dev/null | grep -q 'Branch: copied refs/heads/agent/'; }}
if [ "$1" = prepared ] && in_linked_worktree; then
    if [ -n "$others" ] || [ -f "$clone/{refs.PARKED_REFLOG}" ] || was_copied; then
        printf %s "$input" | run "$@" || exit
    fi
fi
pass_input_on "$@"
""",
    "pre-push": """\
if in_linked_worktree; then
    keep_input
    printf %s "$input" | run "$@" || exit
    pass_input_on "$@"
fi
""",
    "post-checkout": """\
if [ "${1#0000000000000000000000000000000000000000}" != "$1" ] && in_linked_worktree; then
    [ ! -x "$next" ] || "$next" "$@" || exit
    run "$@" </dev/null
    exit 0
fi
""",
}


def install(worktree: Worktree) -> list[Path]:
    hooks = worktree.common_dir / "hooks"
    configured = _setting(worktree, "core.hooksPath")
    branches = git(worktree.path, "for-each-ref", "--format=- %(objectname) %(refname)", refs.HEADS)
    write_whole(worktree.common_dir / refs.JOURNAL, f"{branches}\n")
    if configured is None and not hooks.is_symlink():
        return _displace(hooks)
    if (_setting(worktree, "core.hooksPath", "--show-scope") or "").startswith("worktree"):
        raise OrchError(
            "usage",
            "core.hooksPath is set for this worktree alone, which would hide hooks installed for the clone.",
            "Move the setting to the clone's own config, then try again.",
        )
    return _redirect(worktree, str(hooks) if configured is None else configured)


def uninstall(worktree: Worktree) -> list[Path]:
    (worktree.common_dir / refs.JOURNAL).unlink(missing_ok=True)
    return _put_back(worktree.common_dir / "hooks") + _undo_redirect(worktree)


def is_installed(worktree: Worktree) -> bool:
    return (worktree.common_dir / OWN).exists() or any(
        _is_ours(worktree.common_dir / "hooks" / name) for name in SCRIPTS
    )


def _displace(hooks: Path) -> list[Path]:
    displaced = hooks.with_name(DISPLACED)
    theirs = [name for name in SCRIPTS if os.path.lexists(hooks / name) and not _is_ours(hooks / name)]
    for name in theirs:
        kept = displaced / name
        if os.path.lexists(kept) and not (
            kept.is_file() and (hooks / name).is_file() and cmp(kept, hooks / name, False)
        ):
            message = f"{hooks / name} replaced orch's script, and the hook from before that is still at {kept}."
            raise OrchError("usage", message, "Merge the two into the first and delete the second, then try again.")
    if theirs:
        displaced.mkdir(exist_ok=True)
        for neighbour in hooks.iterdir():  # A hook may call the files beside it.
            if neighbour.name not in SCRIPTS and not os.path.lexists(displaced / neighbour.name):
                (displaced / neighbour.name).symlink_to(Path("..", hooks.name, neighbour.name))
    for name in theirs:
        (hooks / name).replace(displaced / name)
    return [hooks / name for name in SCRIPTS if _write(hooks / name, f'"${{0%/*}}/../{DISPLACED}"')]


def _put_back(hooks: Path) -> list[Path]:
    displaced = hooks.with_name(DISPLACED)
    changed = []
    for name in SCRIPTS:
        if _is_ours(hooks / name):
            (hooks / name).unlink()
            changed.append(hooks / name)
        if os.path.lexists(displaced / name) and not os.path.lexists(hooks / name):
            (displaced / name).replace(hooks / name)
    for link in displaced.glob("*"):
        if link.is_symlink() and link.readlink() == Path("..", hooks.name, link.name):
            link.unlink()
    with suppress(OSError):
        displaced.rmdir()
    return changed


def _redirect(worktree: Worktree, configured: str) -> list[Path]:
    own = worktree.common_dir / OWN
    if not _is_redirect(worktree, configured):
        _set(worktree, PREVIOUS_KEY, _setting(worktree, "core.hooksPath", "--local"))
        _set(worktree, FORWARD_KEY, configured)
    # A relative path stays one: git starts a hook at the top of the worktree, as it would have started theirs.
    theirs = _setting(worktree, FORWARD_KEY, "--type=path") or ""
    found = (path.name for path in (worktree.path / theirs).glob("*") if path.is_file() and not path.suffix)
    changed = [
        own / name
        for name in sorted({*SCRIPTS, *refs.FORWARDED_HOOKS, *found})
        if _write(own / name, shlex.quote(theirs))
    ]
    if configured != str(own):
        _set(worktree, "core.hooksPath", str(own))
        changed.append(worktree.common_dir / "config")
    return changed


def _undo_redirect(worktree: Worktree) -> list[Path]:
    if _setting(worktree, FORWARD_KEY, "--local") is None:
        return []
    if _is_redirect(worktree, _setting(worktree, "core.hooksPath", "--local") or ""):
        _set(worktree, "core.hooksPath", _setting(worktree, PREVIOUS_KEY, "--local"))
    own = worktree.common_dir / OWN
    scripts = sorted(path for path in own.glob("*") if _is_ours(path))
    for script in scripts:
        script.unlink()
    with suppress(OSError):  # Another tool may have put a hook of its own here since.
        own.rmdir()
    _set(worktree, PREVIOUS_KEY, None)
    _set(worktree, FORWARD_KEY, None)
    return [*scripts, worktree.common_dir / "config"]


def _write(script: Path, next_folder: str) -> bool:
    """Whether the script had to change. `next_folder` is a word of the shell."""
    name = script.name
    text = f"#!/bin/sh\n{MARK}\nnext={next_folder}/{shlex.quote(name)}\n"
    if name in SCRIPTS:
        # An editor's git may not have orch on its PATH.
        text += PRELUDE.format(tools=shlex.quote(str(Path(sys.executable).parent)), name=name) + SCRIPTS[name]
    text += '[ ! -x "$next" ] || exec "$next" "$@"\n'
    if os.path.lexists(script) and not _is_ours(script):
        raise OrchError("usage", f"{script} is another tool's hook.", "Move it to your own hooks, then try again.")
    if os.access(script, os.X_OK) and script.read_bytes() == text.encode():
        return False
    write_whole(script, text, executable=True)
    return True


def _is_ours(script: Path) -> bool:
    return script.is_file() and script.read_bytes().startswith(f"#!/bin/sh\n{MARK}\n".encode())


def _is_redirect(worktree: Worktree, configured: str) -> bool:
    """True also of the path from before the clone was moved or copied."""
    return configured.endswith(f"/{OWN}") and _setting(worktree, FORWARD_KEY, "--local") is not None


def _setting(worktree: Worktree, key: str, *options: str) -> str | None:
    done = attempt(worktree.path, "config", *options, "--get", key)
    return None if done.returncode else done.stdout.removesuffix("\n")


def _set(worktree: Worktree, key: str, value: str | None) -> None:
    if value is not None:
        git(worktree.path, "config", "--local", "--", key, value)
    elif _setting(worktree, key, "--local") is not None:
        git(worktree.path, "config", "--local", "--unset", key)
