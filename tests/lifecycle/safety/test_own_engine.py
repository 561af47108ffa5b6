"""What needs an engine that may be restarted or filled up, and a disk that may be."""

import json
import os
import shutil
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from support.engines import INSIDE, second_engine
from support.observer import observer
from support.strangers import remains, state_folder
from support.trees import container_ids, image, remove_all_of

from orchestrator.runtime.docker.connection import Connection


@pytest.fixture(scope="module")
def other():
    with second_engine(disk_megabytes=900) as engine:
        engine.load(image("postgres:17"), image("python:3.13-slim"))
        yield engine


@pytest.fixture
def there(tree, other):
    """A live environment on that engine. After its `down` the engine has no object but the snapshots."""
    tree.up(env=other.socket_variables)
    tree.add_note("mine")
    yield tree
    tree.orch("down", tree.id, env=other.socket_variables)
    with closing(Connection(other.socket_endpoint)) as connection:
        api = observer(connection)
        volumes = [each for each in api.volumes()["Volumes"] or () if "orch.cache.key" not in (each["Labels"] or ())]
        assert (api.containers(all=True), volumes) == ([], [])
        assert {each["Name"] for each in api.networks()} == {"bridge", "host", "none"}


def receipt_in(folder):
    return json.loads((folder / "receipt.json").read_text())


def test_a_restart_of_the_engine_brings_back_the_same_data(there, other):
    before = there.health()
    other.stop()
    assert there.json("down", there.id, code=3)["error"]["code"] == "engine-unreachable"
    other.start()
    after = there.up()
    assert (container_ids(after), after["resources"]["urls"]) == (container_ids(before), before["resources"]["urls"])
    assert (there.objects(), there.notes()) == ({}, ["first", "mine"])


def test_down_against_another_engine_reports_no_success(there, other):
    """The current engine is the main one throughout."""
    planned = {target["id"] for target in there.json("down", there.id, "--dry-run")["targets"]}
    assert set(container_ids(receipt_in(state_folder(there))).values()) < planned

    path = state_folder(there) / "environment.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"engine": None}))
    assert "another engine" in there.json("down", there.id, code=18)["error"]["message"]
    shutil.rmtree(state_folder(there))
    assert there.json("down", there.id, code=2)["error"]["code"] == "not-found"


def test_a_full_engine_gives_a_clear_error_and_costs_no_data(there, other, branch):
    fresh = there.at((made := branch()).path, made.id)
    there.orch("stop")
    other.run("sh", "-c", f"cat /dev/zero > {INSIDE}/data/ballast || true")
    try:
        for tree in (fresh, there):
            error = tree.up(env=other.socket_variables, code=5)["error"]
            assert (error["code"], "no space left" in error["message"]) == ("disk-full", True)
            assert receipt_in(state_folder(tree))["error"] == error
    finally:
        other.run("rm", f"{INSIDE}/data/ballast")
    for tree in (fresh, there):
        tree.up()
    assert (fresh.notes(), there.notes()) == (["first"], ["first", "mine"])
    fresh.orch("down", fresh.id)


@contextmanager
def small_disk(folder):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "small", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_home_gives_a_clear_error_and_a_receipt_that_parses(tree, tmp_path, monkeypatch, request):
    with small_disk(tmp_path) as disk:
        monkeypatch.setenv("ORCH_HOME", str(disk / "orch"))
        request.addfinalizer(lambda: remove_all_of(disk / "orch"))
        tree.up()
        tree.add_note("mine")
        ballast = disk / "ballast"

        def fill():
            with ballast.open("ab") as file:
                file.write(bytes(shutil.disk_usage(disk).free))

        for spare in (0, os.statvfs(disk).f_bsize * 3):
            fill()
            os.truncate(ballast, ballast.stat().st_size - spare)
            assert tree.up(code=5)["error"]["code"] == "disk-full"
            receipt = receipt_in(state_folder(tree))
            assert (receipt["userPathReady"], receipt["error"]["code"]) == (False, "disk-full")
            ballast.unlink()
            tree.up()
        assert tree.notes() == ["first", "mine"]

        fill()
        result = tree.json("down", tree.id)
        assert (result["status"], remains(tree)) == ("removed", [])
        assert receipt_in(Path(result["archive"]))["status"] == "removed"
