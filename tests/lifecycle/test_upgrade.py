"""What release 0.1.0 has stored opens whole, and what a later one has is refused by name."""

import json
import shutil

import pytest
from support import released
from support.strangers import name_for, remains, state_folder
from support.trees import engine, prune

from orchestrator.core.errors import OrchError
from orchestrator.lifecycle.data.history import History
from orchestrator.runtime.labels import SERVICE, ServiceFacts


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return released.unpack(tmp_path_factory.mktemp("released"))


def state(tree):
    cached = tree.orch("exec", "-s", "cache", "--", "redis-cli", "get", "state").stdout.strip()
    return tree.notes()[-1], cached, (tree.path / "draft.txt").read_text()


def test_an_environment_with_its_checkpoints_receipt_and_contract(tree, old):
    def work(word):
        old(tree, "psql", "--", "-c", f"insert into notes (text) values ('{word}')")
        old(tree, "exec", "-s", "cache", "--", "redis-cli", "set", "state", word)
        tree.write("draft.txt", word)

    tree.contract(services={"cache": {"image": "redis:8"}})
    old(tree, "up", tree.id)
    work("saved")
    old(tree, "checkpoint", "one")
    work("live")
    old(tree, "exec", "-s", "db", "--", "mkdir", "/tmp/space")
    for statement in ("create tablespace space location '/tmp/space'", "alter table notes set tablespace space"):
        old(tree, "psql", "--", "-c", statement)
    receipt = json.loads(old(tree, "up", "--json"))
    assert (state_folder(tree) / "checkpoints").exists()

    assert tree.json("ls")[0]["status"] == "ready"
    tree.orch("report", tree.id)
    assert state(tree) == ("live",) * 3
    assert [each["name"] for each in tree.json("checkpoint", "--list")] == ["one"]
    now = tree.up()
    assert now["resources"]["urls"] == receipt["resources"]["urls"]
    assert now["inputs"]["contract"] == receipt["inputs"]["contract"]
    assert now["inputs"]["seed"] == receipt["inputs"]["seed"]

    tree.orch("stop")
    prune(tree)
    shutil.rmtree(state_folder(tree))
    tree.up()
    assert state(tree) == ("live",) * 3
    assert tree.notes() == ["first", "saved", "live"]
    tree.orch("restore", "one")
    assert state(tree) == ("saved",) * 3
    tree.orch("down", tree.id)
    assert remains(tree) == []


def test_health_then_stop_and_a_restore_that_was_killed(tree, old):
    old(tree, "up", tree.id)
    old(tree, "psql", "--", "-c", "insert into notes (text) values ('mine')")
    old(tree, "checkpoint", "one")
    assert tree.health()["status"] == "ready"

    # That release removes the database, and has only this note of where the data is.
    record = state_folder(tree) / "environment.json"
    (saved,) = state_folder(tree).glob("checkpoints/*.one")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"incoming": [saved.name]}))
    with engine() as api:
        api.remove_container(name_for(tree, "db"), force=True)
    tree.orch("stop")
    prune(tree)
    tree.up()
    assert tree.notes() == ["first", "mine"]


def test_unknown_fields_are_passed_over_and_a_later_version_is_refused():
    assert History.parse(b'{"version": 1, "seed": "abc", "colour": 1}').seed == "abc"
    assert ServiceFacts.read({SERVICE: '{"fingerprint": "abc", "colour": 1}'}).fingerprint == "abc"
    assert History.parse(b"{damaged").seed is not None
    with pytest.raises(OrchError, match="format version 2"):
        History.parse(b'{"version": 2}')


def test_an_environment_of_a_later_format_is_left_alone(tree):
    labels = {"orch.format": "2", "orch.environment": tree.id, "orch.repository": name_for(tree).rpartition("-")[2]}
    with engine() as api:
        api.create_volume(name_for(tree, "data"), labels=labels)
        try:
            for command in ("up", "down"):
                assert "format version 2" in tree.json(command, tree.id, code=2)["error"]["message"]
        finally:
            api.remove_volume(name_for(tree, "data"))
