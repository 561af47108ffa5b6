"""SIGKILL at every point of `down` and `new`."""

import os
from pathlib import Path

import pytest
from support.crashes import at_every_point, down_leaves_nothing, up_with
from support.strangers import remains
from support.trees import LONG, git


def archived(tree, name):
    return [path.read_text() for path in Path(os.environ["ORCH_HOME"], "archive").glob(f"{tree.id}-*/*/*/{name}")]


@pytest.mark.parametrize("then", ["up", "down"] if LONG else ["up"])
def test_down(tree, strangers, then):
    strangers.look_alikes(tree)

    def recover():
        if then == "up":
            up_with(tree, ["first"])
        down_leaves_nothing(tree, strangers)

    at_every_point(tree, ["down", tree.id], prepare=tree.up, recover=recover)


@pytest.mark.parametrize("then", ["new", "down"] if LONG else ["new"])
def test_new(primary, new_id, strangers, then):
    """From its first request to the engine onwards, `new` is `up`."""
    made = primary.made_by_new(new_id())
    strangers.look_alikes(primary.at(primary.path, made.id))

    def recover():
        if then == "new":
            assert primary.json("new", made.id)["status"] == "ready"
            assert git(made.path, "status", "--porcelain", "--branch") == f"## agent/{made.id}"
        result = primary.json("down", made.id, "--worktree", code=None)
        assert result["status"] == "removed" or result["error"]["code"] == "not-found", result
        assert remains(made, strangers) == []
        assert not made.path.exists()
        assert made.id not in git(primary.path, "worktree", "list")
        if git(primary.path, "branch", "--list", f"agent/{made.id}"):
            git(primary.path, "branch", "-d", f"agent/{made.id}")
        strangers.assert_untouched()

    until = "during engine" if LONG else "after engine"
    at_every_point(primary, ["new", made.id], prepare=lambda: None, recover=recover, until=until)


if LONG:

    @pytest.mark.parametrize("then", ["new", "down"])
    def test_down_with_the_worktree(primary, new_id, strangers, then):
        made, secrets = primary.made_by_new(new_id()), []

        def prepare():
            primary.orch("new", made.id)
            secrets.append(os.urandom(4).hex())
            made.write(".env", f"TOKEN={secrets[-1]}")

        def recover():
            if then == "new":
                assert primary.json("new", made.id)["status"] == "ready"
            primary.orch("down", made.id, "--worktree")
            assert remains(made) == []
            assert not made.path.exists()
            assert f"TOKEN={secrets[-1]}" in archived(made, ".env")

        at_every_point(primary, ["down", made.id, "--worktree"], prepare=prepare, recover=recover, finely=False)

    def test_down_of_a_copy_with_files_of_its_own(primary, new_id, strangers):
        tree, texts = primary.at(primary.path, new_id()), []

        def prepare():
            tree.up()
            texts.append(os.urandom(4).hex())
            tree.sh(f"printf {texts[-1]} > draft.txt")

        def recover():
            up_with(tree, ["first"])
            down_leaves_nothing(tree, strangers)
            assert texts[-1] in archived(tree, "draft.txt")

        at_every_point(tree, ["down", tree.id], prepare=prepare, recover=recover, finely=False)
