"""Several commands at once."""

from contextlib import ExitStack

import pytest
from support.background import result_of, started
from support.strangers import remains
from support.trees import LONG, Tree, container_ids, git

from orchestrator.core import concurrency


def at_once(*commands, codes=(0,)):
    with ExitStack() as stack:
        processes = [stack.enter_context(started(*command)) for command in commands]
        return concurrency.each(lambda process: result_of(process, *codes), processes)


def assert_apart(primary, ids, receipts):
    assert [(each["environmentId"], each["status"]) for each in receipts] == [(id, "ready") for id in ids]
    for receipt in receipts:
        assert git(receipt["worktree"]["path"], "status", "-sb") == f"## agent/{receipt['environmentId']}"
    resources = [each["resources"] for each in receipts]
    owned = [thing["id"] for each in resources for thing in (each["network"], *each["containers"].values())]
    assert len(set(owned)) == 3 * len(ids)
    assert len({each["urls"]["app"].rpartition(":")[2] for each in resources}) == len(ids)
    first, *others = map(primary.made_by_new, ids)
    first.add_note("mine")
    assert [each.notes() for each in others] == [["first"]] * len(others)


def test_eight_new_on_a_cold_repository_build_each_snapshot_once(primary, new_id, tmp_path):
    cold, ids = primary.at(Tree.repository(tmp_path / "notes").path, "main"), [new_id() for _ in range(8)]
    receipts = at_once(*((cold, "new", id) for id in ids))
    assert_apart(cold, ids, receipts)
    built = [stage for receipt in receipts for stage, is_reused in receipt["reused"].items() if not is_reused]
    assert sorted(built) == ["cluster", "migrate", "seed"]


def test_eight_new_in_one_command(primary, new_id):
    ids = [new_id() for _ in range(8)]
    assert_apart(primary, ids, primary.json("new", *ids))


def test_two_up_of_one_id_give_one_environment(tree):
    one, other = at_once(*[(tree, "up", tree.id)] * 2)
    assert container_ids(one) == container_ids(other)
    assert sorted(kind for kind, _ in tree.objects()) == ["container", "container", "network", *["volume"] * 3]
    assert tree.notes() == ["first"]


def test_of_two_ids_one_gets_the_worktree(tree, new_id):
    rivals = [tree.at(tree.path, new_id()) for _ in range(2)]
    receipts = at_once(*((each, "up", each.id) for each in rivals), codes=(0, 4))
    lost, won = sorted(receipts, key=lambda receipt: receipt["status"] == "ready")
    assert (lost["error"]["code"], won["status"]) == ("ownership-conflict", "ready")
    assert "orch new" in lost["error"]["repair"]
    assert remains(tree.at(tree.path, lost["environmentId"])) == []
    assert tree.json("health")["environmentId"] == won["environmentId"]


def test_of_two_worktrees_one_gets_the_id(tree, branch):
    receipts = at_once(*((each, "up", tree.id) for each in (tree, branch())), codes=(0, 4))
    lost, won = sorted(receipts, key=lambda receipt: receipt["status"] == "ready")
    assert lost["error"]["code"] == "ownership-conflict"
    assert tree.health()["worktree"] == won["worktree"]


@pytest.mark.parametrize("first", ["up", "down"] * (5 if LONG else 1))
def test_up_racing_down_ends_in_a_clean_state(tree, first):
    """The second starts when the first has begun to print, and so is in the middle of its work."""
    tree.up()
    second = {"up": "down", "down": "up"}[first]
    with started(tree, first, tree.id) as process:
        process.stderr.readline()
        tree.orch(second, tree.id)
        result_of(process, 0)
    if second == "down":
        assert remains(tree) == []
    else:
        assert (tree.health()["status"], tree.notes()) == ("ready", ["first"])
