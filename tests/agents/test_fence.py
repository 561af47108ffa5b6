"""What an agent's git can and cannot do, with nothing installed in the clone. None of it needs an engine."""

import os
import shutil
import subprocess

import pytest
from support.clones import files, linked, project, sh

from orchestrator.agents import fence, watch

COMMIT = "git commit -q --allow-empty -m"
REMOTE = "git clone -q --bare . ../remote.git && git remote add origin ../remote.git && git fetch -q"
REAL = shutil.which("git")


class Clone:
    """A primary checkout on main with a person's draft, and a task that is one commit ahead."""

    def __init__(self, folder):
        self.primary = project(folder, f"{REMOTE} && git branch release/1 && git config alias.mv-branch 'branch -M'")
        self.task = linked(self.primary)
        self.variables = fence.build(folder / "fence", self.task, "task", ["release/*"], os.environ)
        sh(self.primary.path, "echo draft >> a.txt")
        self.must(f"echo work > work.txt && git add . && {COMMIT} work")

    def agent(self, script):
        command = ["sh", "-ec", script]
        return subprocess.run(command, cwd=self.task.path, env=self.variables, capture_output=True, text=True, input="")

    def must(self, script):
        done = self.agent(script)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def everything(self):
        listed = sh(self.primary.path, "git for-each-ref; git ls-remote origin; git status -sb; git reflog agent/task")
        return listed, files(self.primary.path)

    def watched(self):
        return watch.branches(self.task, ["release/*"], fence.committer("task"))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return Clone(tmp_path_factory.mktemp("fence [1]"))


@pytest.fixture
def clone(tmp_path):
    return Clone(tmp_path)


@pytest.mark.parametrize(
    "script",
    [
        "git -c core.hooksPath=/dev/null update-ref refs/heads/main HEAD",
        "git branch -C release/1",
        "git mv-branch release/1",
        "git branch --move release/1 old",
        "git symbolic-ref refs/heads/main refs/heads/agent/task",
        "git push --no-verify origin HEAD:main",
        "cd ../app/src && git reset --hard agent/task",
        'git clone -q . "$(mktemp -dp ..)/second" && cd ../tmp.*/second && git push ../../app HEAD:release/1',
        f"{REAL} -C ../app merge --ff-only agent/task",
        f"{REAL} branch -M release/1",
        f"{REAL} branch -D release/1",
        f"{REAL} push origin HEAD:main",
    ],
)
def test_a_write_to_a_protected_branch_is_refused_and_loses_nothing(shared, script):
    before = shared.everything()
    done = shared.agent(script)
    assert (done.returncode != 0, "orch: " in done.stderr) == (True, True), done.stderr
    assert shared.everything() == before


def test_ordinary_work_goes_on_with_the_repositorys_own_hooks(clone, tmp_path):
    sh(clone.primary.path, "git config core.hooksPath tools")
    sh(clone.task.path, f"mkdir tools && echo 'echo ${{0##*/}} $(cat) >> {tmp_path}/log' > tools/pre-commit")
    sh(clone.task.path, "chmod +x tools/* && cp tools/pre-commit tools/pre-push")
    clone.must(f"{COMMIT} more && git push -q origin HEAD && git gc -q && git branch a && git branch -m a b")
    log = [line.split()[:2] for line in (tmp_path / "log").read_text().splitlines()]
    assert log == [["pre-commit"], ["pre-push", "HEAD"]]
    clone.must(f"git init -q -b main ../other && cd ../other && {COMMIT} first && git branch -M master")


def test_a_commit_is_signed_with_the_users_key_although_its_committer_is_the_task(shared, tmp_path):
    (tmp_path / "gpg").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/asked; exit 1\n')
    (tmp_path / "gpg").chmod(0o755)
    shared.agent(f"git -c gpg.program={tmp_path}/gpg commit --allow-empty -S -m signed")
    assert (tmp_path / "asked").read_text().endswith("-bsau <test@example.test>\n")


def test_each_worktree_gets_its_own_stash_entry(clone):
    clone.must("echo mine > mine.txt && git stash -qu")
    sh(clone.primary.path, "git stash -q")
    for script in ("git stash pop 0", "git stash apply 'stash@{0}'", "git stash clear"):
        assert "another worktree's" in clone.agent(script).stderr
    assert clone.must("git stash pop >/dev/null && git status --porcelain") == "?? mine.txt"
    assert "no stash entry" in clone.agent("git stash pop").stderr
    assert sh(clone.primary.path, "git stash pop >/dev/null && tail -1 a.txt") == "draft"


def test_what_gets_round_is_told_from_a_persons_work_and_stands_until_it_is_undone(clone):
    unguarded = f"{REAL} -c core.hooksPath=/dev/null"
    first = clone.primary.commit()
    work = clone.task.commit()
    before = clone.watched()
    sh(clone.primary.path, "git commit -qam Reviewed && git push -q origin main")
    clone.must("git fetch -q")
    assert watch.trespasses(before, clone.watched()) == []

    before = clone.watched()
    clone.must(f"{unguarded} branch -C release/1 && {unguarded} push -qf origin HEAD:main")
    clone.must("git rev-parse HEAD > ../app/.git/refs/heads/master")
    found = watch.trespasses(before, clone.watched())
    assert {(each.ref, each.to) for each in found} == {
        (ref, work) for ref in ("refs/heads/release/1", "refs/heads/master", "refs/remotes/origin/main")
    }
    assert all(each.stands(clone.task) for each in found)
    sh(clone.primary.path, f"git branch -f release/1 {first} && git branch -qD master && git push -qf origin main")
    assert not any(each.stands(clone.task) for each in found)
