import os
from contextlib import closing

import pytest
from support.forked_trees import ForkedTree
from support.strangers import Strangers
from support.trees import engine, remove_labelled


@pytest.fixture(scope="session")
def primary(notes):
    """The shared repository, with its caches warm."""
    primary = ForkedTree(notes.path, notes.id)
    warming = primary.branch(f"warming-{os.urandom(3).hex()}")
    warming.up()
    warming.orch("down", warming.id)
    return primary


@pytest.fixture
def tree(tree, primary):
    return primary.at(tree.path, tree.id)


@pytest.fixture
def new_id(private_home):
    """Makes IDs that are not in use. Their environments are removed after the test."""
    made = []

    def make():
        made.append(f"task-{os.urandom(3).hex()}")
        return made[-1]

    yield make
    for each in made:
        remove_labelled(f"orch.home={private_home / 'orch'}", f"orch.environment={each}")


@pytest.fixture
def strangers(branch, new_id):
    """They go before the environments do, whose networks they may be on."""
    with engine() as api, closing(Strangers(api)) as made:
        yield made
