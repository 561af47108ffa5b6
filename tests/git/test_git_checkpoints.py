import pytest
from support.clones import files, linked, own_git_config, project, sh

from orchestrator.core.errors import OrchError
from orchestrator.git.checkpoints import find, restore, save, snapshot_commit

WORK = """
echo staged > a.txt && git add a.txt && echo unstaged >> a.txt
git update-index --assume-unchanged .gitignore && echo '# hidden' >> .gitignore
rm src/b.py && echo new > 'new file' && chmod +x 'new file' && ln -s a.txt link && echo 1 > ./-rf
echo SECRET=1 > .env && git init -q unborn
"""


@pytest.fixture
def worktree(tmp_path):
    return linked(project(tmp_path))


def state(worktree):
    return files(worktree.path), sh(worktree.path, "git ls-files -s")


def test_saving_touches_nothing_and_needs_no_identity_hook_or_key(worktree, tmp_path, monkeypatch):
    sh(worktree.path, WORK)
    own_git_config(tmp_path, monkeypatch).write_text("[user]\nuseConfigOnly = true\n[commit]\ngpgSign = true\n")
    sh(worktree.common_dir / "hooks", "for h in reference-transaction post-index-change; do ln -s /bin/false $h; done")
    before = state(worktree), worktree.commit(), (worktree.git_dir / "index").read_bytes()
    assert not find(worktree, "task", "one")
    commit = save(worktree, "task", "one")
    candidate = snapshot_commit(worktree, "Candidate")
    assert find(worktree, "task", "one")
    assert (state(worktree), worktree.commit(), (worktree.git_dir / "index").read_bytes()) == before
    assert sh(worktree.path, f"git ls-tree -r --name-only {commit}") == "-rf\n.gitignore\na.txt\nlink\nnew file"
    assert sh(worktree.path, f"git diff {commit} {candidate}; git rev-parse {candidate}^") == worktree.commit()


@pytest.mark.parametrize(
    "since",
    [
        "mkdir -p deep/er && touch deep/er/later && echo later > a.txt && echo other > .gitignore && rm link",
        "git add a.txt src link && git commit -qm later && git rm -q link",
        "rm a.txt 'new file' && mkdir a.txt && touch a.txt/inner && ln -s /nowhere 'new file'",
    ],
)
def test_restores_files_and_index_without_moving_the_branch(worktree, since):
    sh(worktree.path, WORK)
    before = state(worktree)
    save(worktree, "task", "one")
    sh(worktree.path, since)
    head = worktree.commit()
    restore(worktree, find(worktree, "task", "one"))
    assert state(worktree) == before
    assert (worktree.commit(), worktree.branch()) == (head, "agent/task")
    assert not (worktree.path / "deep").exists()


@pytest.mark.parametrize(
    "since",
    ["echo precious > data/x", "rm data/x && mkdir data/x && touch data/x/precious", "rm -r data && ln -s src data"],
)
def test_never_overwrites_an_ignored_file(worktree, since):
    sh(worktree.path, "mkdir data && echo old > data/x")
    save(worktree, "task", "one")
    sh(worktree.path, f"echo data >> .gitignore && {since}")
    before = state(worktree)
    with pytest.raises(OrchError, match="would overwrite ignored files"):
        restore(worktree, find(worktree, "task", "one"))
    assert state(worktree) == before


def test_a_replaced_checkpoint_outlives_the_reflog(worktree):
    sh(worktree.path, "echo first > draft")
    first = save(worktree, "task", "one")
    sh(worktree.path, "echo second > draft")
    save(worktree, "task", "one")
    sh(worktree.path, "git reflog expire --all --expire=now && git gc -q --prune=now")
    assert sh(worktree.path, f"git show {first}:draft") == "first"


def test_a_conflict_is_saved_but_not_restored_over(worktree):
    sh(worktree.path, "git switch -qc side && echo 1 > a.txt && git commit -qam 1 && git switch -q -")
    sh(worktree.path, "echo 2 > a.txt && git commit -qam 2 && ! git merge -q side")
    assert "<<<<<<<" in sh(worktree.path, f"git show {save(worktree, 'task', 'one')}:a.txt")
    with pytest.raises(OrchError, match="merge is unfinished"):
        restore(worktree, find(worktree, "task", "one"))


def test_a_sparse_checkout_is_no_deletion(worktree):
    sh(worktree.path, "git sparse-checkout init --cone && echo more >> a.txt")
    assert not (worktree.path / "src").exists()
    commit = snapshot_commit(worktree, "Candidate")
    assert sh(worktree.path, f"git show --format=%an --name-status {commit}") == "Test\n\nM\ta.txt"


def test_works_before_the_first_commit(worktree):
    sh(worktree.path, "git switch -q --orphan fresh && echo 1 > draft")
    save(worktree, "task", "one")
    sh(worktree.path, "rm draft")
    restore(worktree, find(worktree, "task", "one"))
    assert list(files(worktree.path)) == ["draft"]


def test_refuses_bad_and_unknown_names(worktree):
    for name in ("", "../../heads/main", "-f", "a..b", "x.lock", "a b"):
        with pytest.raises(OrchError, match="cannot name"):
            save(worktree, "task", name)
    assert find(worktree, "task", "never") is None
