"""`new` and `down --worktree`, end to end. tests/git has the many ways in which git can hide work."""

from contextlib import closing
from pathlib import Path

import pytest
from support.strangers import remains
from support.trees import Tree, container_ids, git

from orchestrator import Environment, OrchError


def test_a_worktree_is_made_resumed_refused_removed_and_made_again(primary, new_id, request):
    for name, text in {".worktreeinclude": ".env\n", ".env": "COLOUR=green\n"}.items():
        primary.write(name, text)
        request.addfinalizer((primary.path / name).unlink)
    made = primary.made_by_new(new_id())
    done = primary.orch("new", made.id)
    assert done.stdout.startswith(f"worktree {made.path}\n")
    assert "There is no remote" in done.stderr
    assert made.sh("cat .env") == "COLOUR=green"
    made.orch("guard", "app.py")

    made.add_note("mine")
    made.write("work.txt", "not committed")
    before = made.objects()
    assert set(container_ids(made.json("new", made.id)).values()) < set(before.values())
    for options in ([], ["--dry-run"]):
        error = primary.json("down", made.id, "--worktree", *options, code=4)["error"]
        assert (error["code"], "untracked: work.txt" in error["message"]) == ("unsaved-work", True)
    assert (made.objects(), made.notes()) == (before, ["first", "mine"])

    made.commit()
    made.sh("mkdir -p uploads __pycache__ && echo picture > uploads/cat.png && touch __pycache__/x.pyc")
    result = made.json("down", made.id, "--worktree")
    assert result["saved"] == ["uploads/cat.png"]
    (saved,) = Path(result["archive"]).parent.glob("*/ignored/uploads/cat.png")
    assert saved.read_text() == "picture\n"
    assert (made.path.exists(), remains(made)) == (False, [])
    assert made.id not in git(primary.path, "worktree", "list")

    primary.orch("new", made.id)
    assert ((made.path / "work.txt").read_text(), made.notes()) == ("not committed", ["first"])
    moved = made.path.rename(made.path.with_name(f"moved-{made.id}"))
    assert "git worktree prune" in primary.orch("down", made.id, "--worktree").stderr
    assert remains(made) == []
    assert git(moved, "status", "-sb") == f"## agent/{made.id}"


def test_work_that_appears_after_the_plan_costs_neither_it_nor_the_data(tree):
    tree.up()
    tree.add_note("mine")
    environment = Environment(tree.id, folder=tree.path, listener=lambda _: tree.write("late.txt", "work"))
    with closing(environment), pytest.raises(OrchError, match=r"late\.txt"):
        environment.down(worktree=True)
    tree.up()
    assert ((tree.path / "late.txt").read_text(), tree.notes()) == ("work", ["first", "mine"])


def test_the_primary_checkout_is_never_removed_and_its_id_is_not_given_again(primary, new_id):
    tree = primary.at(primary.path, new_id())
    tree.up()
    before = tree.objects()
    assert tree.json("down", tree.id, "--worktree", code=4)["error"]["code"] == "unsafe-target"
    assert tree.json("new", tree.id, code=4)["error"]["code"] == "ownership-conflict"
    assert (tree.objects(), tree.made_by_new(tree.id).path.exists()) == (before, False)


def test_a_folder_that_is_in_the_way_stays_and_stops_no_other_id(primary, new_id):
    blocked, free = (primary.made_by_new(new_id()) for _ in range(2))
    blocked.write("thesis.txt", "mine")
    refused, made = primary.json("new", blocked.id, free.id, code=4)
    assert (refused["error"]["code"], made["status"]) == ("ownership-conflict", "ready")
    primary.orch("down", blocked.id, "--worktree", code=2)
    assert (blocked.path / "thesis.txt").read_text() == "mine"
    assert git(primary.path, "branch", "--list", f"agent/{blocked.id}") == ""


@pytest.mark.parametrize("arguments", [["fine", "../up"], ["fine", "--base", "nowhere"], ["fine", "--from", "nothing"]])
def test_bad_input_makes_nothing(primary, arguments):
    primary.orch("new", *arguments, code=2)
    assert not primary.made_by_new("fine").path.exists()
    assert git(primary.path, "branch", "--list", "agent/fine") == ""


@pytest.mark.engine
def test_new_needs_a_committed_contract_and_a_base_that_it_can_honour(tmp_path):
    tree = Tree.repository(tmp_path / "notes")
    git(tree.path, "branch", "agent/old")
    git(tree.path, "rm", "-q", "--cached", "orch.yml")
    git(tree.path, "commit", "-qm", "No contract")
    assert "Commit orch.yml" in tree.json("new", "task", code=2)["error"]["repair"]
    assert "did not start from main" in tree.json("new", "old", "--base", "main", code=2)["error"]["message"]
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]
    assert git(tree.path, "branch", "--format=%(refname:short)").split() == ["agent/old", "main"]


@pytest.mark.engine
def test_new_works_from_a_bare_root(tmp_path):
    source = Tree.repository(tmp_path / "source")
    source.write("orch.yml", "version: 0")  # It gets as far as reading this, and needs no snapshot.
    source.commit()
    git(tmp_path, "clone", "-q", "--bare", "source", "root/.bare")
    root = Tree(tmp_path / "root", "task")
    root.write(".git", "gitdir: .bare\n")
    assert root.json("new", "task", code=2)["error"]["code"] == "invalid-contract"
    assert git(root.path / "wt-task", "status", "-sb") == "## agent/task"
