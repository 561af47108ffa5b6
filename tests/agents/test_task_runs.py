"""Tasks that hang, are killed, cancelled, or collide."""

import json
import os
import signal
import subprocess

import pytest
from support.agents import (
    FEATURE,
    HAS_FEATURE,
    checkouts,
    eventually,
    nap,
    sleepers,
    sleepers_in,
    task,
    worktree_of,
)
from support.trees import ORCH, git, remove_labelled


@pytest.fixture
def name(notes):
    name = f"task-{os.urandom(3).hex()}"
    yield name
    remove_labelled(f"orch.git-dir={notes.path / '.git'}", f"orch.environment={name}")


def start(notes, name, script):
    command = [ORCH, "task", name, "--json", "--verify", HAS_FEATURE, "--", "sh", "-c", script]
    return subprocess.Popen(command, cwd=notes.path, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)


def test_an_agent_that_hangs_or_is_killed_leaves_its_work_and_no_process(notes, name):
    tree = worktree_of(notes, name)
    sleep = nap()
    with start(notes, name, f"{FEATURE}; echo Thinking; {sleep} & {sleep}") as orch:
        try:
            eventually(lambda: sleepers(sleep) == 2 or orch.poll())
            assert notes.json("tasks", "--cancel", name)["status"] == "cancelled"
        except BaseException:
            orch.kill()
            raise
    assert (orch.returncode, sleepers(sleep)) == (20, 0)
    assert "[agent] Thinking" in notes.orch("tasks", "--follow", name, code=20).stdout

    hung = task(notes, name, f"{sleep} & {sleep}", "--attempts", "9", "--total-timeout", "1")
    assert (hung["status"], hung["attempts"], sleepers(sleep)) == ("timed-out", 1, 0)

    leave = f"{ORCH} exec -- sh -c 'setsid env -i {sleep} >/dev/null 2>&1 &' && ({sleep} &)"
    killed = task(notes, name, f"{FEATURE}; {leave} && kill -9 $$")
    assert (killed["status"], killed["agent"]["exitCode"], sleepers(sleep)) == ("agent-killed", 137, 0)
    assert (tree.path / "feature.txt").read_text() == "feature\n"
    assert git(notes.path, "show", f"refs/orch/checkpoints/{name}/after-agent:feature.txt") == "feature"
    tree.up()
    assert sleepers_in(tree, sleep) == 0


def test_the_agent_ends_with_orch_and_the_same_command_resumes(notes, name):
    tree = worktree_of(notes, name)
    sleep = nap()
    inside = nap()
    with start(notes, name, f"{FEATURE}; {ORCH} exec -- sh -c '{inside} >/dev/null 2>&1 &'; {sleep} & {sleep}") as orch:
        try:
            eventually(lambda: sleepers(sleep) == 2 or orch.poll())
            assert sleepers_in(tree, inside) == 1
            assert task(notes, name, "true", code=4)["status"] == "ownership-conflict"
        finally:
            orch.kill()
    eventually(lambda: sleepers(sleep) == 0)
    assert [each["status"] for each in notes.json("tasks") if each["id"] == name] == ["killed"]

    with start(notes, name, sleep) as orch:
        try:
            eventually(lambda: sleepers(sleep) == 1 or orch.poll())
            assert sleepers_in(tree, inside) == 0
        finally:
            orch.send_signal(signal.SIGTERM)
        assert json.load(orch.stdout)["status"] == "interrupted"
    assert (orch.returncode, sleepers(sleep)) == (130, 0)
    assert (tree.path / "feature.txt").exists()


def test_an_id_that_another_worktree_has_is_refused(notes, tree):
    before = tree.up() and tree.objects()
    assert task(notes, tree.id, FEATURE, code=4)["status"] == "ownership-conflict"
    assert tree.objects() == before and not worktree_of(notes, tree.id).path.exists()


def test_nothing_is_made_for_a_task_that_nothing_could_judge(notes, name):
    before = checkouts(notes)
    refused = task(notes, name, FEATURE, verify=None, code=2)
    assert (refused["status"], "--verify" in refused["error"]["repair"]) == ("error", True)
    assert checkouts(notes) == before and not git(notes.path, "branch", "--list", f"agent/{name}")
