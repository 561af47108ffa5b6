"""Data outlives every container, and the whole cluster goes wherever the data goes."""

import os
import shutil

import pytest
from support.strangers import name_for, remains, state_folder
from support.trees import Tree, engine, git, prune, remove_all_of

from orchestrator.core import cache
from orchestrator.core.identity import digest
from orchestrator.lifecycle.data import datasets, layers


def test_the_data_the_checkpoints_and_the_id_outlive_the_containers_and_the_state(tree, branch):
    tree.up()
    tree.add_note("saved")
    tree.orch("checkpoint", "one")
    tree.add_note("live")
    prune(tree)
    shutil.rmtree(state_folder(tree))

    assert [each["status"] for each in tree.json("ls") if each["environmentId"] == tree.id] == ["stopped"]
    assert branch().json("up", tree.id, code=4)["error"]["code"] == "ownership-conflict"
    assert tree.json("up", "another", code=4)["error"]["code"] == "ownership-conflict"
    tree.orch("checkpoint", "two")
    assert tree.json("up")["environmentId"] == tree.id
    assert tree.notes() == ["first", "saved", "live"]
    tree.orch("restore", "one")
    assert tree.notes() == ["first", "saved"]


def test_tablespaces_a_wal_folder_and_a_replication_slot_go_along(tree):
    def add_tablespace(name, folder):
        tree.orch("exec", "-s", "db", "--", "mkdir", f"{folder}/{name}")
        tree.sql(f"create tablespace {name} location '{folder}/{name}'")
        tree.sql(f"create table {name} tablespace {name} as select 1 as one")

    environment = {"POSTGRES_INITDB_WALDIR": "/var/lib/postgresql/wal"}
    tree.contract(database={"settings": {"wal_level": "logical"}, "environment": environment})
    tree.up()
    tree.sql("select pg_create_logical_replication_slot('feed', 'pgoutput')::text")
    add_tablespace("stopped", "/var/lib/postgresql/data")
    tree.orch("stop")
    prune(tree)
    tree.up()
    add_tablespace("killed", "/tmp")
    with engine() as api:
        api.kill(name_for(tree, "db"))
    tree.orch("checkpoint", "one")
    tree.orch("restore", "one")
    assert tree.sql("table stopped union all table killed") == [1, 1]
    assert tree.sql("select slot_name from pg_replication_slots") == ["feed"]


def test_a_tall_stack_is_flattened_and_only_the_last_few_replacements_are_kept(tree, monkeypatch):
    monkeypatch.setattr(layers, "_TALLEST", 5)
    monkeypatch.setattr(datasets, "KEPT", 2)
    with tree.environment() as environment:
        environment.up()
        tree.sql("create table dropped as select 1")
        for number in range(3):
            environment.checkpoint("one", overwrite=True)
            tree.sql("drop table if exists dropped")
            tree.add_note(number)
        assert tree.notes() == ["first", "0", "1", "2"]
        assert len(environment.handle.inventory().dataset.layers) < 5
        assert tree.sql("select to_regclass('dropped')") == [None]

        for number in range(3):
            tree.add_note(f"before reset {number}")
            environment.reset()
        assert [each.name for each in environment.checkpoints()] == ["one", "before-reset-2", "before-reset"]
        environment.restore("before-reset-2")
        assert tree.notes() == ["first", "before reset 1"]
        holding = environment.handle.inventory()
    named = {layer for each in (holding.dataset, *holding.checkpoints) for layer in each.layers}
    assert {volume.name for volume in holding.of("volume", "layer.")} <= named


@pytest.mark.engine
def test_an_engine_that_refuses_overlays_gets_copies(tmp_path, monkeypatch, request):
    monkeypatch.setenv("ORCH_HOME", str(tmp_path / "home"))
    request.addfinalizer(lambda: remove_all_of(tmp_path / "home"))
    tree = Tree.repository(tmp_path / "notes")
    with tree.environment() as environment:
        cache.keep_verdict(digest("overlay volumes", environment.handle.runtime.info.identity), "fail")
    tree.up()
    tree.add_note("saved")
    tree.orch("checkpoint", "one")
    tree.add_note("later")
    tree.orch("restore", "one")
    assert tree.notes() == ["first", "saved"]
    assert not any("overlay" in name for _, name in tree.objects())


def test_large_untracked_files_are_kept_out_of_git_and_come_back(tree):
    large, content = tree.path / "dump.bin", os.urandom(21 << 20)
    large.write_bytes(content)
    tree.write("draft.txt", "saved")
    tree.contract(app={"watch": ["app.py"]})
    tree.up()
    tree.orch("checkpoint", "one")
    large.write_bytes(content[::-1])
    tree.orch("restore", "one")
    assert large.read_bytes() == content
    tree.orch("restore", "before-restore")
    assert large.read_bytes() == content[::-1]

    sizes = git(tree.path, "cat-file", "--batch-all-objects", "--batch-check=%(objectsize)").split()
    assert max(map(int, sizes)) < len(content)
    tree.orch("down", tree.id)
    assert remains(tree) == []
    assert large.exists()
