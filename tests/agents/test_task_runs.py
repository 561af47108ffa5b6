"""Tasks that hang, are killed, collide, or run side by side."""

import json
import os
import signal
import subprocess

import pytest
import yaml
from support.agents import (
    FEATURE,
    HAS_FEATURE,
    checkouts,
    eventually,
    left_on_engine,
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
    hung = task(notes, name, f"{FEATURE}; {sleep} & {sleep}", "--timeout", "2")
    assert (hung["status"], sleepers(sleep)) == ("timed-out", 0)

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


def test_five_tasks_at_once_end_as_five_branches(notes, name, tmp_path):
    main = git(notes.path, "rev-parse", "main")
    before = (checkouts(notes), left_on_engine(notes))
    names = [f"{name}-{number}" for number in range(5)]
    (tmp_path / "met").mkdir()
    meet = f"touch {tmp_path}/met/$ORCH_ENVIRONMENT_ID; until [ $(ls {tmp_path}/met | wc -l) = 5 ]; do sleep 0.1; done"
    entries = [{"id": each, "run": f"{meet}; echo {each} > mine", "verify": ["grep", each, "mine"]} for each in names]
    (tmp_path / "tasks.yml").write_text(yaml.safe_dump(entries))
    command = ("task", "--file", str(tmp_path / "tasks.yml"), "--jobs", "5", "--timeout", "5m")

    judgements = notes.json(*command)
    assert [(each["environmentId"], each["status"]) for each in judgements] == [(each, "done") for each in names]
    assert [git(notes.path, "show", f"agent/{each}:mine") for each in names] == names
    assert (git(notes.path, "rev-parse", "main"), git(notes.path, "status", "--porcelain")) == (main, "")
    assert (checkouts(notes), left_on_engine(notes)) == before

    notes.orch("new", names[0])
    again = notes.json(*command)
    assert worktree_of(notes, names[0]).notes() == ["first"]
    notes.orch("down", names[0], "--worktree")
    assert [(each["candidate"], each["agent"]) for each in again] == [(each["candidate"], None) for each in judgements]


def test_nothing_is_made_for_a_task_that_nothing_could_judge(notes, name):
    before = checkouts(notes)
    refused = task(notes, name, FEATURE, verify=None, code=2)
    assert (refused["status"], "--verify" in refused["error"]["repair"]) == ("error", True)
    assert checkouts(notes) == before and not git(notes.path, "branch", "--list", f"agent/{name}")
