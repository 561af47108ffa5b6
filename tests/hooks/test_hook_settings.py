import json
import tomllib

import pytest
from click.testing import CliRunner
from support.clones import files, project

from orchestrator.cli.hooks import hooks
from orchestrator.core.errors import OrchError
from orchestrator.hooks.installing import SETTINGS, install, uninstall

TEARDOWN = "orch hooks run teardown"
THEIRS = {"matcher": "Bash", "hooks": [{"type": "command", "command": "./audit.py é"}]}
CLAUDE = json.dumps({"model": "opus", "hooks": {"PreToolUse": [THEIRS]}, "env": {}})
EXISTING = [
    ("claude", CLAUDE),
    ("claude", '\ufeff{\r\n\t"model": "opus"\r\n}\r\n'),
    ("claude", ""),
    ("cursor", '{"setup-worktree": ["npm ci"]}'),
    ("codex", '# Ours\nversion = 1\nname = "app"\n\n[setup]\nscript = "npm ci" # why\n\n[[actions]]\nname = "Run"\n'),
    ("worktrunk", '# Ours\npre-start = "npm ci" # why\n\n[pre-remove]\nsave = "make save"\n'),
    ("worktrunk", '[[pre-start]]\ninstall = "npm ci"\n\n[list]\nurl = "x"\n'),
    ("worktrunk", 'pre-start = [{ install = "npm ci" }]\npre-remove = { save = "make save" }'),
]


@pytest.fixture
def worktree(tmp_path):
    return project(tmp_path)


def settings(worktree, tool, text):
    path = worktree.path / SETTINGS[tool].name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def parsed(path):
    return (json if path.suffix == ".json" else tomllib).loads(path.read_text("utf-8-sig"))


@pytest.mark.parametrize("tool", SETTINGS)
def test_leaves_no_trace_in_a_project_without_settings(worktree, tool):
    before = sorted(worktree.path.iterdir())
    changed = [worktree.path / SETTINGS[tool].name, worktree.path / "AGENTS.md"]
    assert install(worktree, tool, agents_md=True) == changed
    assert "orch " in str(parsed(changed[0]))
    assert install(worktree, tool, agents_md=True) == []
    assert uninstall(worktree, tool) == changed
    assert uninstall(worktree, tool) == []
    assert sorted(worktree.path.iterdir()) == before


@pytest.mark.parametrize(("tool", "text"), EXISTING)
def test_merges_once_and_restores_every_byte(worktree, tool, text):
    path = settings(worktree, tool, text)
    assert install(worktree, tool) == [path]
    merged = path.read_bytes().decode()
    assert "orch " in str(parsed(path))
    assert all(
        kept in merged for kept in ("# Ours", "# why", "npm ci", "make save", "\ufeff", "\r\n\t") if kept in text
    )
    assert install(worktree, tool) == []
    assert uninstall(worktree, tool) == [path]
    assert path.read_bytes().decode() == text


@pytest.mark.parametrize(("tool", "text"), EXISTING)
def test_uninstalling_keeps_later_edits(worktree, tool, text):
    path = settings(worktree, tool, text)
    install(worktree, tool)
    merged = path.read_text("utf-8-sig")
    path.write_text(merged.replace("{", '{"later": 1,', 1) if path.suffix == ".json" else f"later = 1\n{merged}")
    uninstall(worktree, tool)
    left = parsed(path)
    assert left["later"] == 1
    assert "orch " not in str(left)
    assert all(kept in str(left) for kept in ("npm ci", "make save", "audit.py", "opus") if kept in text)


def test_claudes_hooks_follow_the_users(worktree):
    path = settings(worktree, "claude", CLAUDE)
    install(worktree, "claude")
    document = parsed(path)
    assert list(document) == ["model", "hooks", "env"]
    assert set(document["hooks"]) == {"PreToolUse", "WorktreeCreate", "WorktreeRemove", "SessionStart", "Stop"}
    theirs, guard = document["hooks"]["PreToolUse"]
    assert theirs == THEIRS
    assert guard["hooks"][0]["command"] == "orch hooks run claude-pre-tool-use || exit 2"


def test_a_hook_that_already_makes_worktrees_gets_no_rival(worktree):
    path = settings(worktree, "claude", json.dumps({"hooks": {"WorktreeCreate": [THEIRS]}}))
    install(worktree, "claude")
    assert parsed(path)["hooks"]["WorktreeCreate"] == [THEIRS]
    assert "WorktreeRemove" not in parsed(path)["hooks"]


@pytest.mark.parametrize(
    ("tool", "text", "expected"),
    [
        (
            "cursor",
            '{"setup-worktree": [], "setup-worktree-unix": "set up.sh"}',
            {"setup-worktree": [], "setup-worktree-unix": ["'.cursor/set up.sh'", "orch up"]},
        ),
        (
            "codex",
            "[setup]\nscript = ''\n[setup.darwin]\nscript = 'a \\ \"b\"'\n[cleanup]\nscript = 'c'\n",
            {
                "version": 1,
                "name": "orch",
                "setup": {"script": "orch up", "darwin": {"script": 'a \\ "b"\norch up'}},
                "cleanup": {"script": f"{TEARDOWN}\nc"},
            },
        ),
        ("worktrunk", 'pre-start = "a"', {"pre-start": ["a", "orch up"], "pre-remove": {"orch": TEARDOWN}}),
    ],
)
def test_goes_where_the_tool_will_look(worktree, tool, text, expected):
    path = settings(worktree, tool, text)
    install(worktree, tool)
    assert parsed(path) == expected


@pytest.mark.parametrize(
    ("tool", "text"),
    [
        ("claude", '{"a": 1, // why\n}'),
        ("claude", '{"hooks": {}, "hooks": {}}'),
        ("claude", '{"hooks": {"Stop": "x"}}'),
        ("cursor", "[]"),
        ("codex", "setup = 3"),
        ("worktrunk", "[broken"),
        ("worktrunk", "[a]\nb = 1\nb = 2"),
    ],
)
def test_refuses_what_it_cannot_read(worktree, tool, text):
    settings(worktree, tool, text)
    before = files(worktree.path)
    with pytest.raises(OrchError, match="was left as it is"):
        install(worktree, tool, agents_md=True)
    assert files(worktree.path) == before


def test_the_advice_goes_through_a_symlink_and_stays_until_the_last_tool_goes(worktree):
    real = worktree.path / "CLAUDE.md"
    real.write_text("# Rules")
    real.chmod(0o600)
    (worktree.path / "AGENTS.md").symlink_to("CLAUDE.md")
    before = files(worktree.path)
    install(worktree, "cursor", agents_md=True)
    install(worktree, "git")
    uninstall(worktree, "cursor")
    assert real.read_text().startswith("# Rules\n\n<!-- orch:begin -->\n")
    uninstall(worktree, "git")
    assert files(worktree.path) == before


def test_the_commands_name_what_changed(worktree, monkeypatch):
    monkeypatch.chdir(worktree.path / "src")
    path = worktree.path / ".cursor" / "worktrees.json"
    assert CliRunner().invoke(hooks, ["install", "cursor"]).stdout == f"changed {path}\n"
    assert json.loads(CliRunner().invoke(hooks, ["uninstall", "cursor", "--json"]).stdout)["changed"] == [str(path)]
