import json
import os
import shutil
from contextlib import closing

import pytest
from support.engines import second_engine
from support.trees import LONG, Tree, engine, git, image, labelled, remove_labelled

from orchestrator.core import locks, records, state
from orchestrator.core.identity import host_key
from orchestrator.core.state import StateFolder
from orchestrator.git.packing import tar_of
from orchestrator.git.worktree import Worktree
from orchestrator.runtime.docker.endpoint import Endpoint
from orchestrator.runtime.docker.engine import Engine
from orchestrator.runtime.docker.images import import_image
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.inventory import Inventory
from orchestrator.runtime.labels import Owner
from orchestrator.runtime.provisioner import Provisioner
from orchestrator.runtime.specs import ContainerSpec
from orchestrator.upkeep import environments, survey


@pytest.fixture
def claim(home):
    """Gives a worktree the least that counts as an environment, a volume and a state folder, in no time."""
    with closing((current := Engine(Endpoint.current())).connection):

        def make(tree, client=current, **changes):
            worktree = Worktree.at(tree.path)
            where = {"worktree": worktree.key, "path": str(tree.path), "git_dir": str(worktree.common_dir)}
            own = {"host": host_key(), "home": str(home), "created": records.now(), "purpose": "work"} | where
            owner = Owner(tree.id, worktree.repository, os.urandom(6).hex(), **own | changes)
            objects = Provisioner(Handle(tree.id, worktree.repository, client, None), owner, Inventory())
            objects.volume("data.files")
            objects.handle.folder.create()
            remember(
                objects.handle.folder,
                engine={"url": client.url},
                engine_identity=client.info.identity,
                worktree=worktree.key,
                path=str(tree.path),
                git_dir=str(worktree.common_dir),
            )
            return objects

        yield make


def remember(folder, **values):
    with folder.updating() as record:
        vars(record).update(values)


def forget(notes, tree):
    git(notes.path, "worktree", "remove", "--force", str(tree.path))


def verdicts(result):
    return {item["name"]: (item["kind"], item["result"]) for item in result["items"]}


def test_a_missing_folder_costs_no_data_and_a_removed_worktree_is_collected(notes, branch, warm_caches, home):
    moved, removed = branch(), branch()
    moved.up(), removed.up()
    moved.add_note("precious")
    forget(notes, removed)
    moved.path.rename(away := moved.path.with_name(f"{moved.id}-away"))
    before = labelled(f"orch.home={home}")

    plan = notes.json("gc", "--dry-run")
    assert {item["name"]: item["action"] for item in plan["items"]} == {moved.id: "stop", removed.id: "remove"}
    assert plan["bytes"] > 0
    assert labelled(f"orch.home={home}") == before

    result = notes.json("gc")
    assert verdicts(result) == {moved.id: ("environment", "stopped"), removed.id: ("environment", "removed")}
    assert labelled(f"orch.home={home}") == moved.objects() != {}
    assert [each["status"] for each in notes.json("ls", "--all") if each["environmentId"] == moved.id] == ["stopped"]
    assert [json.loads(path.read_text())["status"] for path in home.glob("archive/*/*/receipt.json")] == ["removed"]

    away.rename(moved.path)
    moved.up()
    assert "precious" in moved.notes()
    assert notes.orch("gc", "--missing").stdout == "nothing to remove\n"


def test_missing_removes_what_was_only_listed(notes, tree, home, claim):
    claim(tree)
    shutil.rmtree(tree.path)
    assert "--missing removes it" in notes.orch("gc").stdout
    assert tree.objects()
    assert verdicts(notes.json("gc", "--missing")) == {tree.id: ("environment", "removed")}
    assert not tree.objects()
    assert not list(home.glob("environments/*"))


def test_many_are_collected_with_no_state_and_from_any_folder(notes, branch, home, claim, tmp_path):
    trees = [branch() for _ in range(100 if LONG else 10)]
    for tree in trees:
        claim(tree)
    for tree in trees[1:]:
        forget(notes, tree)
    shutil.rmtree(home)
    assert verdicts(Tree(tmp_path, "").json("gc")) == {tree.id: ("environment", "removed") for tree in trees[1:]}
    assert labelled(f"orch.home={home}") == trees[0].objects() != {}


@pytest.mark.parametrize("label", ["host", "home"])
def test_another_machines_or_homes_environment_is_not_judged(notes, tree, home, claim, label):
    objects = claim(tree, **{label: f"/elsewhere/{tree.id}"})
    mark = f"orch.instance={objects.owner.instance}"
    if label == "host":  # As a machine that shares the home folder would have recorded it.
        remember(objects.handle.folder, engine={"url": "unix:///elsewhere/docker.sock"})
    try:
        forget(notes, tree)
        assert verdicts(notes.json("gc", "--missing")).get(tree.id) in (None, ("state-folder", "kept"))
        assert labelled(mark)
    finally:
        remove_labelled(mark)


def test_an_id_that_a_new_worktree_has_taken_meanwhile_is_kept(notes, branch, home, claim):
    old, new = branch(), branch()
    claim(old)
    forget(notes, old)
    with survey.taken() as found:
        (find,) = environments.find(found, lambda _: None, missing=True)
        remove_labelled(f"orch.home={home}")
        claim(Tree(new.path, old.id))
        find.collect()
    assert find.item.action == "keep"
    assert old.objects()


def test_leftovers_go_unless_a_command_is_at_work_or_a_failure_is_kept_for_inspection(notes, tree, home, claim):
    objects = claim(tree)
    folder, lasting = objects.handle.folder, tree.objects()
    objects.container("builder", ContainerSpec(image("python:3.13-slim"), command=["true"]))
    with locks.held(folder.lock_name):
        assert not notes.json("gc")["items"]
    state.write_json(folder.receipt, {"error": {"code": "migration-failed"}})
    assert not notes.json("gc")["items"]
    folder.receipt.unlink()
    assert verdicts(notes.json("gc")) == {tree.id: ("leftovers", "removed")}
    assert tree.objects() == lasting

    forget(notes, tree)
    with locks.held(folder.lock_name):
        assert verdicts(notes.json("gc")) == {tree.id: ("environment", "kept")}
    assert tree.objects() == lasting


def test_state_folders_go_only_when_nothing_can_need_them(notes, branch, home, claim, tmp_path):
    trees = dict(zip(("gone", "present", "engine-off", "other-engine"), iter(branch, None), strict=False))
    folders = {name: claim(tree).handle.folder for name, tree in trees.items()}
    remove_labelled(f"orch.home={home}")
    remember(folders["engine-off"], engine={"url": (off := f"unix://{tmp_path}/off.sock")})
    remember(folders["other-engine"], engine_identity="another")
    for name in trees.keys() - {"present"}:
        forget(notes, trees[name])
    StateFolder("never-claimed", "0123456789").create()
    (home / "environments" / "my-notes").mkdir()

    assert verdicts(notes.json("gc")) == {
        off: ("engine", "kept"),
        trees["gone"].id: ("state-folder", "removed"),
        trees["other-engine"].id: ("state-folder", "kept"),
        "never-claimed": ("state-folder", "removed"),
    }
    kept = {folders[name].path for name in trees.keys() - {"gone"}}
    assert set(home.glob("environments/*")) == kept | {home / "environments" / "my-notes"}


def test_one_that_a_stranger_holds_fails_and_stops_no_other(notes, branch, home, claim):
    held, free = branch(), branch()
    volume = claim(held).get("volume", "data.files").name
    claim(free)
    forget(notes, held), forget(notes, free)
    with engine() as api:
        config = api.create_host_config(binds=[f"{volume}:/data"])
        stranger = api.create_container(image("python:3.13-slim"), "true", host_config=config)["Id"]
        try:
            result = notes.json("gc", code=18)
            assert api.inspect_container(stranger)
        finally:
            api.remove_container(stranger)
    assert result["error"]["code"] == "cleanup-incomplete"
    assert verdicts(result) == {held.id: ("environment", "failed"), free.id: ("environment", "removed")}


def test_a_remembered_engine_is_collected_too_and_its_containers_are_measured(notes, tree, home, claim):
    with second_engine() as second, closing((other := Engine(second.socket_endpoint)).connection):
        empty = import_image(other.connection, bytes(10240), "localhost/empty:1")
        container = claim(tree, other).container("app", ContainerSpec(empty, command=["none"]))
        with tar_of({"/written": bytes(10**6)}) as tar:
            other.put(container.id, "/", tar)
        forget(notes, tree)
        (item,) = notes.json("gc")["items"]
        assert (item["engine"], item["result"]) == (other.url, "removed")
        assert item["bytes"] > 10**6
        assert not other.search("container")
        assert not other.search("volume")
