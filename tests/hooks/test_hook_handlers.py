"""The handlers' answers that need no environment."""

import json
import subprocess

import pytest
from support.clones import linked, project, sh

from orchestrator.core.errors import OrchError
from orchestrator.core.events import ignore
from orchestrator.core.identity import checked
from orchestrator.git.adding import add
from orchestrator.hooks.claude_events import id_for
from orchestrator.hooks.handlers import handle
from orchestrator.hooks.installing import install
from orchestrator.hooks.reply import Reply


@pytest.fixture(scope="module")
def primary(tmp_path_factory):
    return project(tmp_path_factory.mktemp("handlers"))


def claude(event, cwd, **fields):
    return handle(f"claude-{event}", [], json.dumps({"cwd": str(cwd), **fields}), cwd)


def test_each_worktree_name_gets_a_valid_id_of_its_own():
    names = ["fix-a", "Fix A", "fix/a", "../fix-a", "日本", "中文", "x" * 60, "x" * 61]
    ids = [checked(id_for(name)) for name in names]
    assert ids[0] == "fix-a"
    assert len(set(ids)) == len(names)


@pytest.mark.parametrize("stdin", ["", "[1]", "{}", '{"cwd": "/", "tool_input": 3}', '{"cwd": "/", "tool_input": {}}'])
def test_a_guard_that_cannot_judge_blocks(primary, stdin):
    reply = handle("claude-pre-tool-use", [], stdin, primary.path)
    assert (reply.exit_code, reply.stdout) == (2, "")
    assert reply.stderr.startswith("orch: ")


def test_the_installed_guard_blocks_when_orch_is_missing(primary):
    [path] = install(primary, "claude")
    command = json.loads(path.read_text())["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    assert subprocess.run(["/bin/sh", "-c", command], env={"PATH": "/nowhere"}, capture_output=True).returncode == 2


@pytest.mark.parametrize(
    "path", ["~/.claude/plans/plan.md", "~/.claude/projects/app/memory/MEMORY.md", "~/.claude/agent-memory/a/MEMORY.md"]
)
def test_the_tool_may_keep_its_plans_and_memories(primary, path, monkeypatch):
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    assert claude("pre-tool-use", primary.path, tool_input={"file_path": path}) == Reply()


@pytest.mark.parametrize("names_roots", [True, False])
def test_cursor_sends_an_empty_cwd(primary, tmp_path, names_roots):
    event = {"cwd": "", "tool_input": {"file_path": "a.txt"}, "workspace_roots": [str(primary.path)] * names_roots}
    reply = handle("claude-pre-tool-use", [], json.dumps(event), tmp_path if names_roots else primary.path)
    assert (reply.exit_code, "main is a protected branch" in reply.stdout) == (0, True)


def test_the_primary_checkout_is_left_alone(primary):
    assert handle("teardown", [], "", primary.path) == Reply()
    assert claude("stop", primary.path, stop_hook_active=False) == Reply()
    assert "orch new" in claude("session-start", primary.path, source="startup").stdout
    assert claude("worktree-remove", primary.path, worktree_path=str(primary.path)).exit_code == 1


def test_nothing_is_started_for_a_second_stop_or_a_worktree_without_a_contract(primary):
    worktree = linked(primary)
    assert claude("stop", worktree.path, stop_hook_active=True) == Reply()
    assert handle("git-post-checkout", ["0" * 40, worktree.commit(), "1"], "", worktree.path) == Reply()


def test_a_worktree_that_orch_adds_is_left_to_orch(tmp_path):
    primary = project(tmp_path, "echo 'not a contract' > orch.yml && git add . && git commit -qm contract")
    install(primary, "git")
    (primary.common_dir / "hooks" / "post-checkout").rename(tmp_path / "hook")
    sh(primary.common_dir / "hooks", f"echo '{tmp_path}/hook \"$@\" >{tmp_path}/said 2>&1' > post-checkout; chmod +x *")
    add(primary, "task", lambda: "main", ignore)
    assert (tmp_path / "said").read_text() == ""


def test_an_unknown_event_is_a_usage_error(primary):
    with pytest.raises(OrchError, match="not a hook"):
        handle("nothing", [], "", primary.path)
