"""The handlers with a live environment, each given what its tool documents."""

import json
import os
import subprocess

import pytest
from support.agents import left_on_engine, worktree_of
from support.trees import Tree, git, remove_labelled

from orchestrator.hooks.claude_events import id_for

pytestmark = pytest.mark.engine


def claude(tree, event, code=0, env=None, **fields):
    name = event.title().replace("-", "")
    document = {"session_id": "abc123", "transcript_path": "/dev/null", "cwd": str(tree.path), "hook_event_name": name}
    return tree.orch("hooks", "run", f"claude-{event}", stdin=json.dumps(document | fields), code=code, env=env)


@pytest.fixture(scope="module")
def created(notes):
    """The worktree of a session, and what the hook said when it made it."""
    name = f"Fix Login {os.urandom(3).hex()}"
    tree = worktree_of(notes, id_for(name))
    try:
        yield tree, claude(notes, "worktree-create", name=name).stdout
    finally:
        remove_labelled(f"orch.git-dir={notes.path / '.git'}", f"orch.environment={tree.id}")


def test_a_new_worktree_is_ready_and_its_path_is_the_last_line(created):
    tree, said = created
    assert said.splitlines()[-1] == str(tree.path)
    assert tree.notes() == ["first"]


def test_an_edit_is_permitted_in_silence_or_denied_with_the_reason(created, notes):
    tree, _ = created

    def edit(where, path):
        arguments = {"file_path": str(path), "old_string": "a", "new_string": "b"}
        return claude(where, "pre-tool-use", tool_name="Edit", tool_input=arguments).stdout

    assert edit(tree, tree.path / "app.py") == ""
    for where, reason in [(tree, "outside this worktree"), (notes, "protected branch")]:
        answer = json.loads(edit(where, notes.path / "app.py"))["hookSpecificOutput"]
        assert (answer["hookEventName"], answer["permissionDecision"]) == ("PreToolUse", "deny")
        assert reason in answer["permissionDecisionReason"]


def test_a_session_gets_the_variables_but_its_context_no_password(created, tmp_path):
    tree = created[0]
    file = tmp_path / "env.sh"
    file.write_text("export THEIRS=kept\n")
    context = claude(tree, "session-start", source="startup", env={"CLAUDE_ENV_FILE": str(file)}).stdout
    variables = tree.json("env")
    shell = subprocess.check_output(["sh", "-c", f'. {file}; echo "$THEIRS $DATABASE_URL"'], text=True)
    assert shell == f"kept {variables['DATABASE_URL']}\n"
    assert variables["APP_URL"] in context and variables["PGPASSWORD"] not in context


def test_the_agent_may_stop_only_while_the_user_path_works(created):
    tree, _ = created
    tree.write("README.md", "An edit that the app was not started with.")
    assert claude(tree, "stop", stop_hook_active=False).stdout == ""
    tree.sql("update notes set text = 'spoiled'")
    answer = json.loads(claude(tree, "stop", stop_hook_active=False).stdout)
    assert (answer["decision"], "first" in answer["reason"]) == ("block", True)


def test_a_worktree_is_removed_only_once_its_work_is_saved(created, notes):
    tree, _ = created
    tree.write("work.txt", "unsaved")
    before = tree.objects()
    assert "work.txt" in claude(notes, "worktree-remove", code=1, worktree_path=str(tree.path)).stderr
    assert tree.objects() == before and (tree.path / "work.txt").exists()
    tree.commit()
    claude(tree, "worktree-remove", worktree_path=str(tree.path))
    assert not tree.path.exists() and not tree.objects()
    assert git(notes.path, "show", f"agent/{tree.id}:work.txt") == "unsaved"


def test_git_brings_a_new_worktree_up_and_teardown_takes_it_down(tmp_path):
    repository = Tree.repository(tmp_path / "notes")
    repository.contract(migrate=None, seed=None, verify=[{"name": "page", "http": "/login"}])
    repository.edit("app.py", 'print("notes is starting"', 'query("select 1")\nprint("notes is starting"')
    repository.commit()
    repository.orch("hooks", "install", "git")
    try:
        tree = repository.branch("feature")
        assert tree.json("health")["userPathReady"]
        for _ in range(2):
            tree.orch("hooks", "run", "teardown")
            assert left_on_engine(repository) == {}
        assert (tree.path / "app.py").exists()
    finally:
        remove_labelled(f"orch.git-dir={repository.path / '.git'}")
