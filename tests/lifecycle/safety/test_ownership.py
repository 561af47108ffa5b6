"""`up` adopts nothing of a stranger's, and `down` removes nothing of one, whatever it is told or shown."""

import json
import os
import shutil
from contextlib import closing
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

import pytest
from support.observer import observer
from support.strangers import name_for, remains, state_folder
from support.trees import container_ids, image
from testcontainers.core.config import testcontainers_config
from testcontainers.core.container import DockerContainer

from orchestrator import Environment, OrchError


def refused_down(tree, meanwhile):
    """The error of a `down` in which something happens once the plan has been made."""
    pending = [meanwhile]

    def listener(event):
        if event.kind == "target" and pending:
            pending.pop()()

    with closing(Environment(tree.id, folder=tree.path, listener=listener)) as environment:
        with pytest.raises(OrchError) as caught:
            environment.down()
        return caught.value


def files_in(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def precious(tmp_path):
    """Someone's folder, with the names that orch's own has."""
    (tmp_path / "precious" / "logs").mkdir(parents=True)
    for name in ("receipt.json", "logs/thesis.txt"):
        (tmp_path / "precious" / name).write_text('{"mine": true}')
    before = files_in(tmp_path / "precious")
    yield tmp_path / "precious"
    assert files_in(tmp_path / "precious") == before


def test_a_container_that_changes_after_the_plan_stops_the_clean_up(tree, strangers):
    app, api = container_ids(tree.up())["app"], strangers.api
    before = tree.objects()
    error = refused_down(tree, lambda: api.restart(app, timeout=0))
    assert (error.exit_code, tree.objects()) == (4, before)
    assert "is not the one that was listed" in error.message

    def replace():
        api.remove_container(app, force=True)
        strangers.container(name_for(tree, "app"))

    error = refused_down(tree, replace)
    assert (error.exit_code, error.code) == (4, "ownership-conflict")
    assert tree.notes() == ["first"]
    assert tree.json("guard", code=4)["error"]["code"] == "ownership-conflict"
    tree.orch("down", tree.id)
    assert remains(tree, strangers) == []
    strangers.assert_untouched()


def test_a_reused_pid_stops_the_clean_up(tree, monkeypatch):
    """The kernel cannot be made to reuse a PID, so the restarted container is reported with its old one."""
    app = container_ids(tree.up())["app"]
    before = tree.objects()

    def listener(event):
        if event.kind == "target" and app[:12] in event.message:
            observer(engine.connection).restart(app, timeout=0)

    def with_old_pid(reference):
        found = inspect(reference)
        return replace(found, pid=pid) if reference == app else found

    with closing(Environment(tree.id, folder=tree.path, listener=listener)) as environment:
        engine = environment.handle.runtime
        inspect, pid = engine.container, engine.container(app).pid
        monkeypatch.setattr(engine, "container", with_old_pid)
        with pytest.raises(OrchError, match=f"PID {pid}") as caught:
            environment.down()
    assert (caught.value.exit_code, tree.objects()) == (4, before)


def test_a_state_path_swapped_for_a_link_is_refused(tree, precious, tmp_path):
    tree.up()
    before, folder = tree.objects(), state_folder(tree)

    def swap():
        folder.rename(tmp_path / "real")
        folder.symlink_to(precious)

    assert refused_down(tree, swap).exit_code == 4
    for command in ("down", "up", "repair", "stop", "health"):
        assert tree.json(command, tree.id, code=4)["error"]["code"] == "unsafe-target"
    assert tree.objects() == before

    folder.unlink()
    (tmp_path / "real").rename(folder)
    for name in ("logs", "tmp"):
        shutil.rmtree(folder / name)
        (folder / name).symlink_to(precious)
    tree.orch("down", tree.id)
    assert remains(tree) == []


def test_a_forged_record_aims_nothing(tree, branch, strangers, precious):
    other = branch()
    victim = strangers.container(f"victim-{tree.id}")
    receipt, folder = tree.up(), state_folder(tree)
    for each in (*receipt["resources"]["containers"].values(), receipt["resources"]["network"]):
        each.update(id=victim, name=f"victim-{tree.id}")
    receipt["resources"]["paths"] = dict.fromkeys(receipt["resources"]["paths"], str(precious))
    receipt["worktree"]["path"] = str(other.path)
    receipt |= {"error": {"log": str(precious / "logs/thesis.txt")}, "cleanup": {"archive": str(precious)}}
    (folder / "receipt.json").write_text(json.dumps(receipt))
    record = json.loads((folder / "environment.json").read_text())
    record |= {"path": str(other.path), "gitDir": str(precious), "incoming": [str(precious)]}
    (folder / "environment.json").write_text(json.dumps(record))

    tree.at(other.path, tree.id).orch("down", tree.id, "--worktree")
    assert remains(tree) == []
    assert (tree.path.exists(), other.path.exists()) == (False, True)
    strangers.assert_untouched()


def test_a_corrupt_record_costs_nothing(tree):
    tree.up()
    tree.add_note("mine")
    keys = ("engine", "engineIdentity", "worktree", "path", "gitDir", "incoming", "error", "status", "resources")
    damages = [b'{"version": 1, "sta\xff\0', json.dumps(dict.fromkeys(keys, 7)).encode()]

    def damage(content):
        for name in ("receipt.json", "environment.json"):
            (state_folder(tree) / name).write_bytes(content)

    for content in damages:
        damage(content)
        assert tree.id in [each["environmentId"] for each in tree.json("ls")]
        tree.orch("guard")
        tree.up()
        assert tree.notes() == ["first", "mine"]
    damage(damages[-1])
    archive = Path(tree.json("down", tree.id)["archive"])
    assert json.loads((archive / "receipt.json").read_text())["status"] == "removed"
    assert remains(tree) == []


def test_a_stranger_on_our_network_is_left_attached_and_reported(tree, strangers):
    tree.up()
    strangers.container(f"visitor-{tree.id}", network_mode=name_for(tree))
    result = tree.json("down", tree.id, code=18)
    (kept,) = [target for target in result["targets"] if target["result"] == "kept"]
    assert kept["kind"] == "network"
    assert f"visitor-{tree.id}" in kept["reason"]
    assert f"visitor-{tree.id}" in result["error"]["message"]
    assert list(tree.objects()) == [("network", name_for(tree))]
    strangers.assert_untouched()
    strangers.close()
    tree.orch("down", tree.id)
    assert remains(tree) == []


@pytest.mark.parametrize(("kind", "role"), [("network", ""), ("container", "db"), ("volume", "workspace")])
def test_a_strangers_object_with_our_name_is_never_adopted(primary, new_id, strangers, kind, role):
    tree = primary.at(primary.path, new_id())
    getattr(strangers, kind)(name_for(tree, role), labels={"orch.format": "1", "orch.environment": tree.id})
    error = tree.up(code=4)["error"]
    assert (error["code"], name_for(tree, role) in error["message"]) == ("ownership-conflict", True)
    tree.orch("down", tree.id)
    assert remains(tree, strangers) == []
    strangers.assert_untouched()


def test_down_removes_what_its_dry_run_lists_and_no_neighbour(tree, strangers, monkeypatch):
    ids, api = container_ids(tree.up()), strangers.api
    own, folder = tree.objects(), state_folder(tree)
    strangers.look_alikes(tree)
    heir = strangers.container(name_for(tree, "app-copy"), source=strangers.commit(ids["app"]))
    assert api.inspect_container(heir)["Config"]["Labels"] == api.inspect_container(ids["app"])["Config"]["Labels"]
    mounted = [each["Name"] for each in api.inspect_container(ids["db"])["Mounts"] if each["Type"] == "volume"]
    snapshot = next(name for name in mounted if ("volume", name) not in own)
    strangers.container(name_for(tree, "db-2"), binds=[f"{snapshot}:/snapshot:ro"])
    strangers.watch("volume", snapshot)
    monkeypatch.setattr(testcontainers_config, "ryuk_disabled", True)
    neighbour = DockerContainer(image("python:3.13-slim"), command="sleep 86400", network_mode="none")
    with neighbour.with_name(name_for(tree, "cache")):
        strangers.watch("container", name_for(tree, "cache"))
        before = (tree.objects(), files_in(Path(os.environ["ORCH_HOME"])))
        planned = tree.json("down", tree.id, "--dry-run")["targets"]
        assert (tree.objects(), files_in(Path(os.environ["ORCH_HOME"]))) == before
        assert {(each["kind"], each["name"]) for each in planned} == {*own, ("path", str(folder))}
        for role, container in ids.items():
            (target,) = (each for each in planned if each["name"] == name_for(tree, role))
            state = api.inspect_container(container)["State"]
            assert (target["id"], target["pid"], target["startedAt"]) == (container, state["Pid"], state["StartedAt"])

        removed = tree.json("down", tree.id)["targets"]
        by_name = itemgetter("name")  # The engine lists volumes in no fixed order.
        assert sorted(removed, key=by_name) == [each | {"result": "removed"} for each in sorted(planned, key=by_name)]
        assert remains(tree, strangers) == []
        strangers.assert_untouched()


def test_an_object_that_a_killed_run_makes_late_is_removed_too(tree, strangers):
    labels = strangers.api.inspect_network(tree.up()["resources"]["network"]["id"])["Labels"]
    assert tree.kill_at("after replace environment.json #1", "up", tree.id)

    def listener(_):
        if not strangers.names:
            strangers.volume(name_for(tree, "data.late"), labels=labels | {"orch.role": "data.late"})

    with closing(Environment(tree.id, folder=tree.path, listener=listener)) as environment:
        assert environment.down().targets[-1].name == name_for(tree, "data.late")
    assert remains(tree) == []


@pytest.mark.parametrize("id", ["", "~", "/", "*", "../x", "a b"])
def test_down_refuses_what_is_no_id(primary, id):
    assert primary.json("down", id, code=2)["error"]["code"] == "invalid-id"
