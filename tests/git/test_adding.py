import itertools
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.clones import WITH_SUBMODULE, attempt_sh, files, linked, own_git_config, project, sh

from orchestrator.core.errors import OrchError
from orchestrator.core.events import ignore
from orchestrator.git.adding import MAKING, add, existing
from orchestrator.git.base import resolve_base
from orchestrator.git.removing import remove
from orchestrator.git.unsaved import keepsakes, unsaved
from orchestrator.git.worktree import Worktree

INCLUDE = "echo .env > .worktreeinclude && git add . && git commit -qm include && echo SECRET=1 > .env"
# The filter's shell is a child of the git that is checking out, and kills it the first time.
KILLING_FILTER = """
git config --global filter.kill.smudge "if mkdir '{flag}' 2>/dev/null; then kill -9 \\$PPID; fi; cat"
git config --global filter.kill.clean cat
git config --global core.attributesFile '{flag}.attributes' && echo '{name} filter=kill' > '{flag}.attributes'
"""


@pytest.fixture
def primary(tmp_path, monkeypatch):
    own_git_config(tmp_path, monkeypatch)
    return project(tmp_path, INCLUDE)


def added(primary, name="task", note=ignore):
    return add(primary, name, lambda: "main", note)


def resumed(primary):
    notes = []
    return add(primary, "task", lambda: pytest.fail("asked for a base"), notes.append), " ".join(notes)


def assert_whole(worktree, primary):
    assert files(worktree.path) == files(primary.path)
    assert sh(worktree.path, "git status --porcelain") == ""
    assert "locked" not in sh(primary.path, "git worktree list --porcelain")


def test_makes_an_untracking_branch_beside_the_primary_checkout(primary):
    sh(primary.path, "git config branch.autoSetupMerge always && git worktree add -q ../deep/er")
    worktree = added(Worktree.at(primary.path.parent / "deep" / "er"))
    assert (worktree.path, worktree.branch()) == (primary.path.parent / "wt-task", "agent/task")
    assert attempt_sh(primary.path, "git config branch.agent/task.merge").returncode == 1
    assert_whole(worktree, primary)


def test_resumes_a_worktree_and_overwrites_nothing(primary):
    worktree = added(primary)
    sh(worktree.path, "echo mine > .env && rm a.txt")
    before = files(worktree.path)
    assert resumed(primary) == (worktree, f"Resuming the existing worktree {worktree.path}.")
    assert files(worktree.path) == before
    assert keepsakes(worktree) == [".env"]


def test_resumes_a_branch(primary):
    sh(primary.path, "git branch agent/task HEAD~")
    worktree, said = resumed(primary)
    assert worktree.commit() == sh(primary.path, "git rev-parse HEAD~")
    assert "existing branch" in said


def test_a_deleted_folder_comes_back_with_what_was_staged(primary):
    worktree = added(primary)
    key = worktree.key
    sh(worktree.path, "echo staged > a.txt && git add a.txt")
    shutil.rmtree(worktree.path)
    assert resumed(primary)[0].key == key
    assert (worktree.path / "a.txt").read_text() == "staged\n"


@pytest.mark.parametrize(
    "script",
    [
        "mkdir ../wt-task && echo mine > ../wt-task/a.txt",
        "echo mine > ../wt-task",
        "mkdir ../empty && ln -s empty ../wt-task",
        "git clone -q . ../wt-task",
        "git worktree add -q -b other ../wt-task",
        "git worktree add -q -b agent/task ../elsewhere",
        "git switch -qc agent/task",
        "git worktree add -q --lock -b agent/task ../wt-task && mv ../wt-task ../unmounted",
    ],
)
def test_refuses_what_is_someone_elses(primary, script):
    sh(primary.path, script)
    before = files(primary.path.parent), sh(primary.path, "git branch")
    with pytest.raises(OrchError) as refusal:
        added(primary)
    assert refusal.value.code == "ownership-conflict"
    assert existing(primary, "task") is None or "--lock" in script
    assert (files(primary.path.parent), sh(primary.path, "git branch")) == before


def test_eight_at_once_and_one_twice(primary):
    sh(primary.path, "git clone -q . ../upstream && git remote add origin ../upstream")
    sh(primary.path.parent / "upstream", "git commit -q --allow-empty -m newer")

    def make(name):
        return add(primary, name, lambda: resolve_base(primary, None, ignore), ignore)

    with ThreadPoolExecutor(9) as pool:
        worktrees = set(pool.map(make, "aabcdefgh"))
    assert len(worktrees) == 8
    assert {worktree.commit() for worktree in worktrees} == {sh(primary.path, "git rev-parse origin/main")}
    assert all(files(worktree.path) == files(primary.path) for worktree in worktrees)


def test_runs_the_post_checkout_hook_once_as_git_would(primary):
    sh(primary.path, "echo 'echo $* $(cat a.txt) >> ../calls' > .git/hooks/post-checkout; chmod +x .git/hooks/*")
    added(primary)
    added(primary)
    assert (primary.path.parent / "calls").read_text() == f"{'0' * 40} {primary.commit()} 1 first line\n"


class Killed(BaseException):
    pass


def test_recovers_from_an_end_before_or_after_every_call(primary, monkeypatch):
    run = subprocess.run
    for point in itertools.count():
        moments = itertools.count()

        def dying(*arguments, moments=moments, point=point, **options):
            if next(moments) == point:
                raise Killed
            done = run(*arguments, **options)
            if next(moments) == point:
                raise Killed
            return done

        with monkeypatch.context() as patch:
            patch.setattr(subprocess, "run", dying)
            try:
                added(primary, f"t{point}")
                break
            except Killed:
                pass
        assert_whole(added(primary, f"t{point}"), primary)
    assert point > 10


def test_finishes_a_killed_checkout_around_the_users_work(primary, tmp_path):
    sh(primary.path, KILLING_FILTER.format(flag=tmp_path / "killed", name="b.py"))
    with pytest.raises(OrchError):
        added(primary)
    path = tmp_path / "wt-task"
    assert not (path / "src" / "b.py").exists()
    sh(path, "printf first > a.txt && printf '.env\\n# mine' > .gitignore && echo mine > new.txt")
    assert unsaved(Worktree.at(path)) == ["modified: .gitignore", "untracked: new.txt"]
    assert "half-made" in resumed(primary)[1]
    assert sh(path, "git status --porcelain") == " M .gitignore\n?? new.txt"


@pytest.mark.parametrize(
    "stump",
    [
        "mkdir -p .git/refs/heads/agent && touch .git/refs/heads/agent/task.lock",
        "mkdir -p $R && touch $R/locked",
        "mkdir -p $R ../wt-task && echo $MAKING > $R/locked && echo $W/.git > $R/gitdir && touch $W/.git",
        'git worktree add -q --no-checkout --lock --reason "$MAKING" -b agent/task $W && : > $R/commondir',
        'git worktree add -q --no-checkout --lock --reason "$MAKING" -b agent/task $W && printf %040d 0 > $R/HEAD',
        "git worktree add -q --no-checkout --lock --reason initializing -b agent/task $W && touch $R/index.lock",
    ],
)
def test_recovers_from_what_a_killed_git_leaves(primary, stump):
    sh(primary.path, f"MAKING='{MAKING}' R=.git/worktrees/wt-task W={primary.path.parent}/wt-task; {stump}")
    worktree = added(primary)
    assert_whole(worktree, primary)
    sh(worktree.path, "git commit -q --allow-empty -m works")


def test_what_a_killed_git_left_can_be_removed_instead(primary, tmp_path):
    sh(primary.path, KILLING_FILTER.format(flag=tmp_path / "killed", name="b.py"))
    with pytest.raises(OrchError):
        added(primary)
    sh(primary.path, f"git worktree add -q --no-checkout --lock --reason '{MAKING}' ../wt-stump")
    sh(primary.path, ": > .git/worktrees/wt-stump/commondir")
    assert existing(primary, "stump") is None
    remove(existing(primary, "task"))
    assert not list(tmp_path.glob("wt-*"))


def test_checks_out_submodules_even_after_a_kill(primary, tmp_path, monkeypatch):
    sh(primary.path, WITH_SUBMODULE)
    assert_whole(added(primary, "plain"), primary)
    sh(primary.path, KILLING_FILTER.format(flag=tmp_path / "killed", name="lib.txt"))

    def die(message):
        if message.startswith("Could not check out"):
            raise Killed

    with pytest.raises(Killed):
        added(primary, note=die)
    assert_whole(added(primary), primary)


def test_resumes_in_the_middle_of_a_rebase(primary):
    worktree = linked(primary)
    sh(worktree.path, "GIT_SEQUENCE_EDITOR='echo break >' git rebase -qi HEAD~")
    assert resumed(primary)[0] == worktree
