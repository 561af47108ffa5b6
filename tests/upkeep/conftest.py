import pytest
from support.trees import remove_all_of


@pytest.fixture(scope="session")
def warm_caches(notes):
    """The shared repository's images belong to the shared ORCH_HOME, where no `gc` of these tests can take them."""
    tree = notes.branch("upkeep-warm")
    with tree.environment() as environment:
        environment.up()
        environment.down()


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An ORCH_HOME for one test, since `gc` judges all that is in one."""
    monkeypatch.setenv("ORCH_HOME", str(path := tmp_path / "orch"))
    yield path
    remove_all_of(path)
