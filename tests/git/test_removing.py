import shutil

import pytest
from support.clones import WITH_SUBMODULE, files, linked, own_git_config, project, sh

from orchestrator.core.errors import OrchError
from orchestrator.core.events import ignore
from orchestrator.git import removing
from orchestrator.git.adding import add
from orchestrator.git.listing import whereabouts
from orchestrator.git.removing import check_removable, remove
from orchestrator.git.unsaved import changed_count, keepsakes, unsaved
from orchestrator.git.worktree import Worktree

COMMIT = "git commit -q --allow-empty -m"
NESTED = f"git init -q ignored/x && cd ignored/x && {COMMIT} precious"

LOSSES = {
    "untracked: new": "git config status.showUntrackedFiles no && touch new",
    "modified: a.txt": "git update-index --assume-unchanged a.txt && echo more >> a.txt",
    "modified: src/b.py": "git update-index --skip-worktree src/b.py && echo more >> src/b.py",
    "deleted: a.txt": "git update-index --skip-worktree a.txt && rm a.txt",
    "modified: .gitignore": "git config core.fileMode false && chmod +x .gitignore",
    "modified: c": f"git config core.ignoreStat true && touch c && git add c && {COMMIT} c && echo more > c",
    "untracked: A.txt": "git config core.ignoreCase true && touch A.txt",
    "behind a filter: a.txt": "git config filter.f.clean 'head -1' && echo 'a.txt filter=f' > .gitattributes"
    f" && git add . && {COMMIT} filter && echo output >> a.txt",
    "staged: a.txt": "echo staged > a.txt && git add a.txt && git show HEAD:a.txt > a.txt",
    " detached": f"git checkout -q --detach && {COMMIT} detached",
    " abandoned": f"git checkout -q --detach && {COMMIT} abandoned && git checkout -q agent/task",
    " private": f"{COMMIT} private && git update-ref refs/worktree/keep HEAD && git reset -q --hard HEAD~",
    "unfinished merge": f"git switch -qc side && {COMMIT} side && git switch -q - && git merge --no-ff --no-commit -",
    "unfinished rebase": f"{COMMIT} two && GIT_SEQUENCE_EDITOR='echo break >' git rebase -qi HEAD~",
    "in ignored/x: unpushed commit": NESTED,
    "in node_modules/x: untracked: f": "git init -q node_modules/x && touch node_modules/x/f",
    "in src: unpushed commit": f"cd src && git init -q && git add . && {COMMIT} inner",
    "nested worktree: ignored/inner": "git worktree add -q ignored/inner",
}
SUBMODULE_LOSSES = {
    "in lib: modified: lib.txt": "git config submodule.lib.ignore all && echo more >> lib/lib.txt",
    "in lib: stash": "cd lib && echo more >> lib.txt && git stash -q",
    "in lib: unpushed commit": f"(cd lib && {COMMIT} inner) && git commit -qam bump && git submodule -q deinit lib",
    "untracked: lib/mine": "git submodule -q deinit lib && touch lib/mine",
}


@pytest.fixture
def primary(tmp_path, monkeypatch):
    own_git_config(tmp_path, monkeypatch)
    return project(tmp_path)


def assert_refused(worktree, code, text):
    before = files(worktree.path)
    with pytest.raises(OrchError) as refusal:
        remove(worktree)
    assert refusal.value.code == code
    assert text in refusal.value.message
    assert files(worktree.path) == before


def assert_removes(worktree, primary):
    remove(worktree)
    assert not worktree.path.exists()
    assert not worktree.git_dir.exists()
    assert sh(primary.path, "git branch --list agent/task") == "  agent/task"


@pytest.mark.parametrize("loss", LOSSES)
def test_refuses_to_lose(primary, loss):
    worktree = linked(primary)
    sh(worktree.path, LOSSES[loss])
    assert_refused(worktree, "unsaved-work", loss)


@pytest.mark.parametrize("loss", SUBMODULE_LOSSES)
def test_refuses_to_lose_in_a_submodule(primary, loss):
    sh(primary.path, WITH_SUBMODULE)
    worktree = add(primary, "task", lambda: "main", ignore)
    sh(worktree.path, SUBMODULE_LOSSES[loss])
    assert_refused(worktree, "unsaved-work", loss)


@pytest.mark.parametrize(
    "script",
    [
        f"{COMMIT} one && git commit -q --allow-empty --amend -m two && echo more >> a.txt && git stash -q",
        f"git checkout -q --detach && {COMMIT} tagged && git tag kept",
        "git sparse-checkout set --no-cone /a.txt /.gitignore 2>/dev/null || git sparse-checkout set /a.txt",
        "git clone -q ../app ignored/clone",
        "git config core.autocrlf true && rm a.txt && git checkout -q a.txt",
        "rm -r ../wt-task",
    ],
)
def test_removes_what_is_saved_and_keeps_the_branch(primary, script):
    worktree = linked(primary)
    sh(worktree.path, script)
    assert_removes(worktree, primary)


def test_removes_a_clean_submodule_whose_remote_has_a_tag_on_no_branch(primary):
    sh(primary.path, f"{WITH_SUBMODULE}cd ../library && git checkout -q --detach && {COMMIT} v1 && git tag v1")
    sh(primary.path, "git -C ../library checkout -q main")
    assert_removes(add(primary, "task", lambda: "main", ignore), primary)


def test_refuses_the_primary_checkout_a_locked_worktree_and_a_copy(primary):
    assert_refused(primary, "unsafe-target", "primary checkout")
    worktree = linked(primary)
    sh(primary.path, "cp -r ../wt-task ../copy && git worktree lock --reason 'on a stick' ../wt-task")
    assert_refused(worktree, "unsafe-target", "on a stick")
    assert_refused(Worktree.at(primary.path.parent / "copy"), "ownership-conflict", "is a copy")


@pytest.fixture
def half_removed(primary, monkeypatch):
    """Git has deleted the `.git` file, the ignore rules and one more file."""
    worktree = linked(primary)
    sh(worktree.path, "echo archived > .env")

    def killed(*_):
        sh(worktree.path, "rm .git .gitignore a.txt")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(removing, "git", killed)
        remove(worktree)
    return worktree


def test_finishes_a_removal_that_was_killed(primary, half_removed):
    found = whereabouts(primary.common_dir, primary.repository, half_removed.key, half_removed.path)
    assert (found.state, found.worktree) == ("present", half_removed)
    assert keepsakes(half_removed) == []
    assert_removes(half_removed, primary)


@pytest.mark.parametrize(
    ("script", "loss"),
    [("sleep 0.02 && echo more >> src/b.py", "modified: src/b.py"), ("mv ../app/src older", "untracked: older/b.py")],
)
def test_work_done_after_a_killed_removal_is_still_safe(half_removed, script, loss):
    sh(half_removed.path, script)
    with pytest.raises(OrchError, match=loss):
        check_removable(half_removed)


def test_a_killed_removal_can_be_taken_back(primary, half_removed):
    assert add(primary, "task", lambda: "main", ignore) == half_removed
    sh(half_removed.path, "rm src/b.py")
    assert unsaved(half_removed) == ["deleted: src/b.py"]


def test_keepsakes_are_the_ignored_files_that_nothing_can_make_again(primary):
    sh(primary.path, "printf '.env\\nignored/*\\n' > .worktreeinclude && git add . && git commit -qm include")
    sh(primary.path, f"mkdir ignored && touch .env ignored/edited\n{WITH_SUBMODULE}")
    worktree = add(primary, "task", lambda: "main", ignore)
    sh(worktree.path, "mkdir node_modules && touch node_modules/x 'ignored/my notes' && echo 1 > ignored/edited")
    sh(worktree.path / "lib", "echo data > $(git rev-parse --git-path info/exclude) && touch data")
    assert keepsakes(worktree) == ["ignored/edited", "ignored/my notes", "lib/data"]


def test_changed_count(primary):
    assert changed_count(primary.path) == 0
    sh(primary.path, "git config status.showUntrackedFiles no && touch new .env && echo more >> a.txt")
    assert changed_count(primary.path) == 2
    shutil.rmtree(primary.path)
    assert changed_count(primary.path) is None
