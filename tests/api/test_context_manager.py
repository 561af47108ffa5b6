import re
from pathlib import Path

import psycopg
import pytest
import requests

import orchestrator
from orchestrator import Environment, OrchError


def test_it_is_up_inside_the_block_and_gone_after_an_exception(tree):
    events = []
    with (
        pytest.raises(ZeroDivisionError),
        Environment(tree.id, folder=tree.path, listener=events.append) as environment,
    ):
        requests.post(f"{environment.url()}/notes", data={"text": "second"}, timeout=30).raise_for_status()
        with environment.connect(read_only=True) as database:
            assert database.execute("select count(*) from notes").fetchone() == (2,)
            with pytest.raises(psycopg.Error):
                database.execute("delete from notes")
        assert environment.exec("echo $ORCH_ENVIRONMENT_ID; exit 3") == orchestrator.Output(3, f"{tree.id}\n")
        assert [
            each.environment_id for each in orchestrator.environments(tree.path) if each.worktree == str(tree.path)
        ] == [tree.id]
        raise ZeroDivisionError
    assert tree.objects() == {}
    assert "isolation: passed" in [event.message for event in events if event.kind == "check"]


def test_one_that_was_there_before_stays_even_if_up_fails(tree):
    tree.up()
    tree.add_note("mine")
    with Environment(folder=tree.path) as environment:
        assert environment.id == tree.id
    tree.contract(verify=[{"name": "absent", "sql": "select 1", "expect": {"value": 2}}])
    with pytest.raises(OrchError) as raised, Environment(folder=tree.path):
        pytest.fail("the block ran")
    assert (raised.value.code, raised.value.receipt.status) == ("not-ready", "failed")
    assert tree.notes() == ["first", "mine"]


def test_ctrl_c_during_up_leaves_nothing(tree):
    def interrupt(event):
        if (event.kind, event.phase) == ("start", "verify-user-path"):
            assert tree.objects()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), Environment(tree.id, folder=tree.path, listener=interrupt):
        pytest.fail("the block ran")
    assert tree.objects() == {}


def test_the_manual_names_all_that_is_public():
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text()
    public = [*orchestrator.__all__, *(name for name in vars(Environment) if not name.startswith("_"))]
    assert [name for name in public if not re.search(rf"`{name}\b", manual)] == []
    assert all(getattr(orchestrator, name) for name in orchestrator.__all__)
