"""SIGKILL at every point of `up`."""

import os

import pytest
from support.crashes import at_every_point, down_leaves_nothing, up_with
from support.trees import LONG, Tree, git, remove_cached

SIDECAR = {"cache": {"image": "redis:8", "port": 6379}}


def warm(tree):
    return tree, lambda: None


def copy(tree):
    tree.contract(protectedBranches=[tree.id])
    tree.commit()
    return tree, lambda: None


def sidecar(tree):
    """With a sidecar the seed runs in each environment, and a second run of it would show as a second note."""
    tree.contract(services=SIDECAR)
    tree.commit()
    return tree, lambda: None


def cold(tree):
    def forget_caches():
        remove_cached(f"orch.cache.git-dir={own.path / '.git'}")

    own = tree.at(Tree.repository(tree.path.with_name(f"cold-{os.urandom(3).hex()}")).path, tree.id)
    git(own.path, "switch", "-qc", "feature")
    return own, forget_caches


@pytest.mark.parametrize("then", ["up", "down"] if LONG else ["up"])
@pytest.mark.parametrize("case", [warm, copy, sidecar, cold] if LONG else [warm])
def test_a_first_up(tree, strangers, case, then):
    tree, prepare = case(tree)
    strangers.look_alikes(tree)
    tree.up()
    fixture = tree.notes()
    tree.orch("down", tree.id)

    def recover():
        if then == "up":
            up_with(tree, fixture)
        down_leaves_nothing(tree, strangers)

    at_every_point(tree, ["up", tree.id], prepare=prepare, recover=recover, finely=LONG and case is warm, sample=6)
