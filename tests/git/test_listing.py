import pytest
from support.clones import linked, project, sh

from orchestrator.core.errors import OrchError
from orchestrator.git.listing import check_not_copy, whereabouts
from orchestrator.git.worktree import Worktree


@pytest.mark.parametrize(
    ("script", "state", "folder"),
    [
        ("true", "present", "wt-task"),
        ("git -C app worktree move ../wt-task ../moved", "present", "moved"),
        ("mv wt-task moved", "missing", "wt-task"),
        ("rm -r wt-task && mkdir wt-task", "missing", "wt-task"),
        ("mv app unmounted", "missing", "wt-task"),
        ("mv app old && cp -r old app", "missing", "wt-task"),
        ("git -C app worktree remove ../wt-task", "removed", "wt-task"),
        ("cd app && git worktree remove ../wt-task && git worktree add -q ../wt-task agent/task", "removed", "wt-task"),
    ],
)
def test_whereabouts_of_a_linked_worktree(tmp_path, monkeypatch, script, state, folder):
    worktree = linked(project(tmp_path))
    question = (worktree.common_dir, worktree.repository, worktree.key, worktree.path)
    sh(tmp_path, script)
    monkeypatch.setenv("PATH", "")  # It starts no git.
    found = whereabouts(*question)
    assert (found.state, found.path) == (state, tmp_path / folder)


def test_the_primary_checkout_is_never_removed(tmp_path):
    primary = project(tmp_path)
    question = (primary.common_dir, primary.repository, primary.key, primary.path)
    assert whereabouts(*question).state == "present"
    sh(tmp_path, "rm -rf app")
    assert whereabouts(*question).state == "missing"


def test_a_move_without_git_is_refused_until_it_is_repaired(tmp_path):
    linked(project(tmp_path))
    sh(tmp_path, "mv wt-task moved")
    moved = Worktree.at(tmp_path / "moved")
    with pytest.raises(OrchError, match="moved without git") as refusal:
        check_not_copy(moved)
    assert "git worktree repair" in refusal.value.repair
    sh(moved.path, "git worktree repair")
    check_not_copy(moved)
