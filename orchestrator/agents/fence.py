"""Puts a fence round an agent's git, through its variables alone: nothing in the clone is changed.

There are two parts, since each has gaps. Hooks see every move of a branch, whichever git makes it, but git runs none
for `branch -C` or `stash pop`, and runs them too late to save a checkout's files. A `git` early on the PATH sees those
first. `fenced_git` decides for both.
"""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.git.refs import FORWARDED_HOOKS
from orchestrator.git.run import attempt
from orchestrator.git.worktree import Worktree

# Starting Python takes many times as long as git's own work, so the shell rules out all that it can.
_GIT = """\
#!/bin/sh
is_value=
for word; do
    [ -z "$is_value" ] || {{ is_value=; continue; }}
    case $word in
        -C|-c|--git-dir|--work-tree|--namespace|--config-env) is_value=1 ;;
        -*) ;;
        status|diff|log|show|grep|blame|config|rev-parse|rev-list|ls-*|cat-file|for-each-ref|merge-base|check-*)
            exec {git} "$@" ;;
        *) break ;;
    esac
done
exec {decide} git "$@"
"""
_HOOK = """\
#!/bin/sh
name=${{0##*/}}
places=$(GIT_CONFIG_COUNT=0 GIT_CONFIG_PARAMETERS= {git} rev-parse --absolute-git-dir --git-path hooks) || exit 0
git_dir=${{places%%
*}}
next=${{places#*
}}/$name
case $name:$1 in
    reference-transaction:prepared|pre-push:*) input=$(cat; echo .) && input=${{input%.}} ;;
    *) [ ! -x "$next" ] || exec "$next" "$@"; exit ;;
esac
if [ "$name:$git_dir" != reference-transaction:{git_dir} ] ||
    printf %s "$input" | grep ' refs/heads/' | grep -qv '[1-9a-f]0* refs/heads/'{branch}'$'; then
    printf %s "$input" | {decide} "$name" "$git_dir" "$@" || exit
fi
[ ! -x "$next" ] || printf %s "$input" | "$next" "$@"
"""


def committer(task_id: str) -> str:
    """The name under which the agent's git commits and moves refs. It tells the agent's writes from a person's."""
    return f"orch task {task_id}"


def build(
    folder: Path, worktree: Worktree, task_id: str, patterns: Sequence[str], variables: Mapping[str, str]
) -> dict[str, str]:
    """Writes the fence into `folder`, and returns `variables` with it in force."""
    branch = worktree.branch() or ""
    facts = {"git": shutil.which("git") or "git", "git_dir": str(worktree.git_dir), "branch": branch}
    words = {name: shlex.quote(value) for name, value in facts.items()}
    words["decide"] = shlex.join([sys.executable, "-P", "-m", "orchestrator.agents.fenced_git", str(folder)])
    _script(folder / "bin" / "git", _GIT.format(**words))
    for name in ("reference-transaction", "pre-push", "post-checkout", *FORWARDED_HOOKS):
        _script(folder / "hooks" / name, _HOOK.format(**words))
    stored = facts | {"common_dir": str(worktree.common_dir), "patterns": list(patterns)}
    (folder / "fence.json").write_text(json.dumps(stored))
    hooks = json.dumps(str(folder / "hooks"), ensure_ascii=False)
    (folder / "config").write_text(f"[core]\nhooksPath = {hooks}\nlogAllRefUpdates = true\n{_signing_key(worktree)}")

    # A login shell's profile may set the PATH anew. Bash reads this file after that.
    theirs = f". {shlex.quote(variables['BASH_ENV'])}\n" if variables.get("BASH_ENV") else ""
    (folder / "bash-env").write_text(f'{theirs}PATH={shlex.quote(str(folder / "bin"))}:"$PATH"\n')

    fenced = {**variables, "GIT_COMMITTER_NAME": committer(task_id), "BASH_ENV": str(folder / "bash-env")}
    fenced["PATH"] = f"{folder / 'bin'}{os.pathsep}{variables.get('PATH', os.defpath)}"
    clone = re.sub(r"[][*?\\]", r"\\\g<0>", str(worktree.common_dir))
    for number, git_dirs in enumerate((clone, f"{clone}/worktrees/*")):  # Other repositories are left as they are.
        fenced[f"GIT_CONFIG_KEY_{number}"] = f"includeIf.gitdir:{git_dirs}.path"
        fenced[f"GIT_CONFIG_VALUE_{number}"] = str(folder / "config")
        fenced["GIT_CONFIG_COUNT"] = str(number + 1)
    return fenced


def _signing_key(worktree: Worktree) -> str:
    """With none set, git asks GnuPG for the key of the committer's name, which is no longer the user's."""
    listed = attempt(worktree.path, "config", "--get-regexp", r"^(user\.(email|signingkey)|gpg\.format)$").stdout
    settings = dict(line.partition(" ")[::2] for line in listed.splitlines())
    is_by_name = "user.signingkey" not in settings and settings.get("gpg.format") != "ssh"
    return f"[user]\nsigningKey = <{settings['user.email']}>\n" if is_by_name and "user.email" in settings else ""


def _script(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
