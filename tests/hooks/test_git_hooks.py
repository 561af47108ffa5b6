import os

import pytest
from support.clones import attempt_sh, files, linked, own_git_config, project, sh

from orchestrator.core.errors import OrchError
from orchestrator.core.events import ignore
from orchestrator.git.adding import add
from orchestrator.hooks.installing import install, uninstall

COMMIT = "git commit -q --allow-empty -m"
REMOTE = "git clone -q --bare . ../remote.git && git remote add origin ../remote.git && git fetch -q"
# Like a hook manager's: not shell, known by its name, and leaning on a file beside it.
THEIR_HOOK = """#!/usr/bin/env python3
import pathlib, sys
me = pathlib.Path(sys.argv[0])
with open(me.with_name("log-path").read_text(), "a") as log:
    print(me.name, *sys.argv[1:2], *sys.stdin.read().split()[:1], file=log)
"""


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A task's worktree, one commit ahead of a main that is checked out nowhere."""
    contract = "echo 'protectedBranches: [release/*]' > orch.yml"
    primary = project(tmp_path_factory.mktemp("guarded"), f"{REMOTE} && git branch release/1 && git switch -qc other")
    worktree = linked(primary)
    sh(primary.path, contract)
    install(worktree, "git")
    sh(worktree.path, f"{COMMIT} work")
    return worktree


@pytest.fixture
def orch_calls(tmp_path, monkeypatch):
    """Stands in for orch, to see when the scripts call it."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "orch").write_text(f'#!/bin/sh\necho "$3" >> {tmp_path}/calls\n')
    (tmp_path / "bin" / "orch").chmod(0o755)
    (tmp_path / "calls").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    own_git_config(tmp_path, monkeypatch)
    return lambda: (tmp_path / "calls").read_text().split()


def protected(worktree):
    return sh(
        worktree.path, "git rev-parse main release/1 agent/task && git reflog agent/task && git ls-remote origin main"
    )


@pytest.mark.parametrize(
    "command",
    [
        "git branch -f main HEAD",
        "git update-ref refs/heads/release/1 HEAD",
        "git update-ref -d refs/heads/main $(git rev-parse main)",
        "git push origin HEAD:main",
        "git branch -M main",
    ],
)
def test_a_task_cannot_move_or_push_a_protected_branch(guarded, command):
    before = protected(guarded)
    done = attempt_sh(guarded.path / "src", command)
    assert done.returncode
    assert "is protected" in done.stderr
    assert protected(guarded) == before


def test_a_copy_over_main_which_no_hook_sees_is_undone_at_the_next_ref_update(tmp_path):
    primary = project(tmp_path)
    worktree = linked(primary)
    install(primary, "git")
    sh(primary.path, f"{COMMIT} reviewed && git switch -qc other")
    assert "overwritten" in attempt_sh(worktree.path, f"git branch -C main && {COMMIT} work").stderr
    assert sh(worktree.path, f"{COMMIT} work && git log -1 --format=%s main") == "reviewed"


def test_packing_works_and_leaves_main_protected(guarded):
    before = protected(guarded)
    sh(guarded.path, "git gc -q")
    assert not (guarded.common_dir / "refs" / "heads" / "main").exists()
    assert "is protected" in attempt_sh(guarded.path, "git update-ref -d refs/heads/main $(git rev-parse main)").stderr
    assert protected(guarded) == before


def test_the_task_pushes_its_own_branch_and_follows_the_remote_but_cannot_commit_on_main(tmp_path):
    worktree = linked(project(tmp_path, f"{REMOTE} && git switch -qc other"))
    install(worktree, "git")
    sh(worktree.path, f"{COMMIT} work && git push -q origin HEAD && git -C ../remote.git branch -f main agent/task")
    sh(worktree.path, "git switch -q main && git pull -q --ff-only origin main")
    assert "is protected" in attempt_sh(worktree.path, f"{COMMIT} direct").stderr
    assert sh(worktree.path, "git log -1 --format=%s main") == "work"


def test_everyday_work_does_not_wait_for_the_guard(tmp_path, orch_calls):
    primary = project(tmp_path, REMOTE)
    install(primary, "git")
    sh(primary.path, f"{COMMIT} direct && git push -q origin main && git switch -qc other && git branch -qD main")
    worktree = add(primary, "task", lambda: "HEAD", ignore)
    sh(worktree.path, f"{COMMIT} work && git fetch -q && git tag v1 && git checkout -q a.txt")
    assert "git-reference-transaction" not in orch_calls()
    assert "git-pre-push" not in orch_calls()


def test_a_new_worktree_calls_orch(tmp_path, orch_calls):
    primary = project(tmp_path)
    install(primary, "git")
    sh(linked(primary).path, "git checkout -q --detach")
    assert orch_calls() == ["git-post-checkout"]


@pytest.mark.parametrize(
    ("folder", "script"),
    [
        (".git/hooks", "true"),
        ("tools", "git add . && git commit -qm hooks && git config core.hooksPath tools"),
        ("../shared hooks", 'git config --global core.hooksPath "$PWD/../shared hooks"'),
        ("../kept", "rm -r .git/hooks && ln -s ../../kept .git/hooks"),
    ],
)
def test_the_users_hooks_go_on_working_and_come_back_as_they_were(tmp_path, orch_calls, folder, script):
    primary = project(tmp_path, REMOTE)
    theirs = primary.path / folder
    theirs.mkdir(exist_ok=True)
    (theirs / "log-path").write_text(str(tmp_path / "log"))
    (theirs / "pre-commit").write_text(THEIR_HOOK)
    (theirs / "pre-commit").chmod(0o755)
    (theirs / "pre-push").symlink_to("pre-commit")
    sh(primary.path, script)
    worktree = linked(primary)
    before = files(theirs), (primary.common_dir / "config").read_text(), sorted(primary.common_dir.glob("hooks*"))

    assert install(primary, "git")
    assert install(worktree, "git") == []
    sh(worktree.path, f"{COMMIT} work && git push -q origin agent/task")
    assert (tmp_path / "log").read_text() == "pre-commit\npre-push origin refs/heads/agent/task\n"
    assert orch_calls() == ["git-pre-push"]
    assert sh(primary.path, "git status --porcelain") == ""

    assert uninstall(primary, "git")
    assert uninstall(primary, "git") == []
    after = files(theirs), (primary.common_dir / "config").read_text(), sorted(primary.common_dir.glob("hooks*"))
    assert after == before


def test_the_users_hook_can_still_refuse(tmp_path, orch_calls):
    primary = project(tmp_path, f"{REMOTE} && ln -s /bin/false .git/hooks/pre-push")
    install(primary, "git")
    assert attempt_sh(linked(primary).path, "git push origin HEAD").returncode
    assert attempt_sh(primary.path, "git push origin HEAD:new").returncode


def test_a_hook_that_replaced_orchs_costs_no_earlier_one(tmp_path):
    primary = project(tmp_path, "echo first > .git/hooks/pre-push")
    install(primary, "git")
    sh(primary.path, "echo second > .git/hooks/pre-push")
    with pytest.raises(OrchError, match="replaced orch's script"):
        install(primary, "git")
    uninstall(primary, "git")
    assert sh(primary.common_dir, "cat hooks.before-orch/pre-push hooks/pre-push") == "first\nsecond"
