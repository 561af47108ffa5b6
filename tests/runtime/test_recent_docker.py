"""The life cycle on a recent Docker with the containerd image store, which is the default from Engine 29."""

import pytest
from support.engines import second_engine
from support.trees import Tree, engine, image

from orchestrator.runtime.docker.connection import NEWEST_API

pytestmark = pytest.mark.engine

DOCKERFILE = "FROM python:3.13-slim\nRUN echo built > /stamp\nWORKDIR /srv\nCOPY . .\n"


@pytest.fixture
def api(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_HOME", str(tmp_path / "orch"))
    with second_engine(recent=True) as recent:
        recent.load(image("postgres:17"), image("python:3.13-slim"))
        with recent.as_local(), engine() as api:
            yield api


def test_the_life_cycle(api, tmp_path):
    assert float(api.version()["ApiVersion"]) >= float(NEWEST_API)
    assert ["driver-type", "io.containerd.snapshotter.v1"] in api.info()["DriverStatus"]
    primary = Tree.repository(tmp_path / "notes")
    primary.write("Dockerfile", DOCKERFILE)
    primary.edit("orch.yml", "image: python:3.13-slim", "build: .")
    primary.commit()
    tree = primary.branch("recent")

    tree.up()
    tree.health()
    assert tree.orch("exec", tree.id, "--", "cat", "/stamp", "-", stdin="piped").stdout == "built\npiped"

    tree.add_note("saved")
    tree.orch("checkpoint", tree.id, "mine")
    tree.orch("reset", tree.id)
    assert tree.notes() == ["first"]
    tree.orch("restore", tree.id, "mine")
    assert tree.notes() == ["first", "saved"]

    tree.orch("new", "fork", "--from", tree.id)
    fork = Tree(tmp_path / "wt-fork", "fork")
    fork.add_note("forked")
    assert fork.notes() == ["first", "saved", "forked"]

    tree.orch("stop", tree.id)
    tree.up()
    assert tree.notes() == ["first", "saved"]

    tree.orch("stop", tree.id)
    api.prune_containers()
    api.prune_networks()
    api.prune_images({"dangling": False, "label": "orch.cache.kind"})
    assert "container" not in {kind for kind, _ in tree.objects()}
    tree.up()
    assert tree.notes() == ["first", "saved"]

    tree.orch("down", tree.id)
    assert fork.notes() == ["first", "saved", "forked"]
    fork.orch("down", fork.id)
    assert api.containers(all=True) == []
    assert all("orch.cache.kind" in each["Labels"] for each in api.volumes()["Volumes"])
    assert {each["Name"] for each in api.networks()} == {"bridge", "host", "none"}
