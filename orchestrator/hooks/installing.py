"""Which files each tool's integration changes."""

from pathlib import Path

from orchestrator.core.errors import OrchError
from orchestrator.git.worktree import Worktree
from orchestrator.hooks import formats, git_scripts
from orchestrator.hooks.settings_file import SettingsFile

SETTINGS = {
    "claude": SettingsFile(".claude/settings.json", formats.add_claude, formats.drop_claude),
    "cursor": SettingsFile(".cursor/worktrees.json", formats.add_cursor, formats.drop_cursor),
    "codex": SettingsFile(".codex/environments/environment.toml", formats.add_codex, formats.drop_codex),
    "worktrunk": SettingsFile(".config/wt.toml", formats.add_worktrunk, formats.drop_worktrunk),
}
AGENTS_MD = SettingsFile("AGENTS.md", formats.add_advice, formats.drop_advice)


def install(worktree: Worktree, tool: str, *, agents_md: bool = False) -> list[Path]:
    """Adds orch to the hooks of one of `TOOLS`, and returns the files that changed."""
    if agents_md:
        AGENTS_MD.is_installed(worktree)  # Refuses a file that cannot be read while nothing has changed yet.
    changed = git_scripts.install(worktree) if tool == "git" else SETTINGS[tool].install(worktree)
    return changed + (AGENTS_MD.install(worktree) if agents_md else [])


def uninstall(worktree: Worktree, tool: str) -> list[Path]:
    changed = git_scripts.uninstall(worktree) if tool == "git" else SETTINGS[tool].uninstall(worktree)
    in_use = git_scripts.is_installed(worktree) or any(_has_orch(worktree, file) for file in SETTINGS.values())
    if not in_use and _has_orch(worktree, AGENTS_MD):
        changed += AGENTS_MD.uninstall(worktree)
    return changed


def _has_orch(worktree: Worktree, file: SettingsFile) -> bool:
    try:
        return file.is_installed(worktree)
    except OrchError:  # Another tool's broken file is no reason to fail.
        return False
