"""The builder, on a real engine. Only mmdebstrap and the registry are staged."""

import json
import os
import secrets
import subprocess

import pytest
from support.toolbox import toolbox_tar

from orchestrator.core.errors import OrchError
from orchestrator.core.events import ignore
from orchestrator.runtime.docker import standins


def docker(*arguments):
    return subprocess.check_output(["docker", *arguments], text=True)


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_SETTINGS", str(tmp_path / "settings.json"))
    return tmp_path / "settings.json"


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    folder, name = tmp_path / "images" / "toolbox", f"toolbox-{secrets.token_hex(4)}:1"
    folder.mkdir(parents=True)
    (folder.parent / "slim.sh").touch()
    changes = json.dumps([f"ENV NAME={name}", "STOPSIGNAL SIGINT"])
    (folder / "recipe.toml").write_text(f'name = "{name}"\nsuite = "trixie"\npackages = []\nchanges = {changes}\n')
    (tmp_path / "rootfs.tar").write_bytes(toolbox_tar())
    (tmp_path / "mmdebstrap").write_text(f'#!/bin/sh\nfor tar; do :; done\nmv {tmp_path}/rootfs.tar "$tar"\n')
    (tmp_path / "mmdebstrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(standins, "bundled", lambda _: folder.parent)

    def pull(*_):
        raise OrchError("runtime-missing", "No registry.", "")

    monkeypatch.setattr(standins.images, "pull", pull)
    recipe = standins.recipes()[name]
    yield recipe
    subprocess.run(["docker", "rmi", name, recipe.tag], capture_output=True)


@pytest.mark.engine
def test_a_stand_in_is_built_once_and_gives_way_to_the_official_image(recipe, settings):
    def build():
        return standins.build([recipe.name], ignore, only_missing=True)[recipe.name]

    settings.write_text(json.dumps({"publish": "127.0.0.2", "images": {"other:1": "mirror:1"}}))
    assert build() == recipe.tag
    (image,) = json.loads(docker("inspect", recipe.tag))
    assert image["Config"]["StopSignal"] == "SIGINT"
    assert f"NAME={recipe.name}" in image["Config"]["Env"]
    assert json.loads(settings.read_text()) == {
        "publish": "127.0.0.2",
        "images": {"other:1": "mirror:1", recipe.name: recipe.tag},
    }

    assert build() == recipe.tag  # The staged mmdebstrap works only once.
    with pytest.raises(OrchError, match="could not build") as caught:
        standins.build([recipe.name], ignore)
    assert "rootfs.tar" in caught.value.output

    docker("tag", recipe.tag, recipe.name)
    assert build() == recipe.name
    assert json.loads(settings.read_text())["images"] == {"other:1": "mirror:1"}


@pytest.mark.engine
def test_the_users_own_mapping_is_not_missing(recipe, settings):
    settings.write_text(json.dumps({"images": {recipe.name: "mirror:1"}}))
    assert standins.build([recipe.name], ignore, only_missing=True) == {recipe.name: "mirror:1"}


def test_the_tag_follows_the_recipe(recipe):
    before = recipe.tag
    (recipe.folder.parent / "slim.sh").write_text("true")
    assert recipe.tag != before


def test_an_unknown_name_lists_the_known_ones(settings):
    with pytest.raises(OrchError) as caught:
        standins.build(["postgres:17", "postgres:9"], ignore)
    assert caught.value.code == "usage"
    assert "python:3.13-slim" in caught.value.repair
    assert not settings.exists()


@pytest.mark.engine
def test_without_mmdebstrap_the_repair_installs_it(settings, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(OrchError) as caught:
        standins.build([], ignore)
    assert caught.value.code == "runtime-missing"
    assert "install mmdebstrap" in caught.value.repair
