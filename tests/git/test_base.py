import socket

import pytest
from support.clones import project, sh

from orchestrator.core.errors import OrchError
from orchestrator.git import base
from orchestrator.git.base import resolve_base
from orchestrator.git.worktree import Worktree

COMMIT = "git commit -q --allow-empty -m"


@pytest.fixture
def upstream(tmp_path):
    return project(tmp_path, f"git branch -m trunk && {COMMIT} second")


def clone_of(upstream, options=""):
    sh(upstream.path.parent, f"git clone -q {options} file://{upstream.path} clone")
    return Worktree.at(upstream.path.parent / "clone")


def resolved(worktree, ref=None):
    notes = []
    return resolve_base(worktree, ref, notes.append), " ".join(notes)


@pytest.mark.parametrize("options", ["", "--depth 1", "--origin elsewhere"])
def test_fetches_the_remotes_default_branch(upstream, options):
    clone = clone_of(upstream, options)
    sh(upstream.path, f"{COMMIT} newer")
    assert resolved(clone) == (upstream.commit(), "")


def test_a_detached_checkout_without_branches(upstream):
    clone = clone_of(upstream)
    sh(
        clone.path,
        f"git checkout -q --detach && git branch -qD trunk && git remote set-head origin -d && {COMMIT} mine",
    )
    commit, said = resolved(clone)
    assert commit == upstream.commit()
    assert "--base HEAD" in said


def test_keeps_local_commits_and_refuses_to_choose_between_diverged_ones(upstream):
    clone = clone_of(upstream)
    sh(clone.path, f"{COMMIT} mine")
    assert resolved(clone) == (clone.commit(), "Starting from the local trunk, which is 1 ahead of origin/trunk.")
    sh(upstream.path, f"{COMMIT} theirs")
    with pytest.raises(OrchError, match="diverged") as refusal:
        resolved(clone)
    assert "--base origin/trunk" in refusal.value.repair
    assert resolved(clone, "origin/trunk") == (upstream.commit(), "")


def test_offline_uses_the_local_branch_and_says_so(upstream):
    clone = clone_of(upstream)
    upstream.path.rename(upstream.path.with_name("gone"))
    commit, said = resolved(clone)
    assert commit == clone.commit()
    assert "Could not fetch from origin" in said


def test_gives_up_on_a_remote_that_never_answers(upstream, monkeypatch):
    monkeypatch.setattr(base, "ASK_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        sh(upstream.path, f"git branch -m main && git remote add origin git://127.0.0.1:{silent.getsockname()[1]}/x")
        commit, said = resolved(upstream)
    assert commit == upstream.commit()
    assert "no answer" in said


def test_without_a_remote(tmp_path):
    primary = project(tmp_path)
    assert resolved(primary) == (primary.commit(), "There is no remote: starting from the local main.")


@pytest.mark.parametrize("ref", ["--all", "-h", "^HEAD", "nowhere", "", "HEAD^{tree}"])
def test_refuses_what_is_no_commit(upstream, ref):
    with pytest.raises(OrchError, match="is not a commit"):
        resolved(upstream, ref)


def test_refuses_a_repository_without_commits(tmp_path):
    sh(tmp_path, "git init -q")
    with pytest.raises(OrchError, match="no commit"):
        resolved(Worktree.at(tmp_path))
