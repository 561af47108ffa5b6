"""The life cycle on Podman, through its Docker API."""

import pytest
from support.podman import podman
from support.trees import LONG, Tree, engine, image

pytestmark = pytest.mark.engine


@pytest.fixture
def api(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_HOME", str(tmp_path / "orch"))
    with podman() as other:
        other.load(image("postgres:17"), image("python:3.13-slim"))
        with other.as_local(), engine() as api:
            yield api


def test_the_life_cycle(api, tmp_path):
    primary = Tree.repository(tmp_path / "notes")
    if LONG:
        primary.write("Dockerfile", "FROM python:3.13-slim\nRUN touch /built\nWORKDIR /srv\nCOPY . .\n")
        primary.edit("orch.yml", "image: python:3.13-slim", "build: .")
        primary.contract(install={"run": "test -f /built", "inputs": ["pg.py"]})
        primary.commit()
    tree = primary.branch("podman")

    assert "not sealed from its host" in " ".join(tree.up()["limits"])
    assert tree.orch("exec", tree.id, "--", "cat", stdin="piped").stdout == "piped"

    tree.add_note("saved")
    tree.orch("checkpoint", tree.id, "mine")
    tree.add_note("dropped")
    tree.orch("restore", tree.id, "mine")
    assert tree.notes() == ["first", "saved"]

    if LONG:
        assert "Podman cannot copy" in tree.orch("new", "fork", "--from", tree.id, code=6).stderr
        tree.orch("down", "fork", code=None)
        assert primary.up()["worktree"]["mode"] == "copy"
        primary.orch("down", primary.id)
        tree.orch("stop", tree.id)
        api.prune_containers()
        tree.up()
        assert tree.notes() == ["first", "saved"]
        tree.orch("reset", tree.id)
        tree.health()

    tree.orch("down", tree.id)
    assert api.containers(all=True) == []
    assert all("orch.cache.kind" in each["Labels"] for each in api.volumes()["Volumes"])
    assert [each["Name"] for each in api.networks() if each["Name"].startswith("orch")] == []
