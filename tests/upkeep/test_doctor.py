import json
import os
import shutil

import pytest
from support.projects import repository
from support.trees import Tree

from orchestrator.core.settings import Settings
from orchestrator.core.state import StateFolder

pytestmark = pytest.mark.engine


def findings(result):
    return {check["name"]: check for check in result["checks"]}


def named(result, status):
    return {check["name"] for check in result["checks"] if check["status"] == status}


def test_a_sound_machine_passes_and_nothing_is_changed(home, tmp_path):
    project = Tree.repository(tmp_path / "notes")
    before = set(tmp_path.rglob("*"))
    result = project.json("doctor")
    assert named(result, "ok") >= {"engine", "git", "settings", "contract", "images", "browser", "subnets", "leftovers"}
    assert "python:3.13-slim" in findings(result)["images"]["message"]
    assert set(tmp_path.rglob("*")) == before


def test_every_problem_is_reported_with_a_fix(home, tmp_path):
    project = Tree.repository(tmp_path / "notes")
    project.contract(app={"image": "localhost/orch-test-absent:1"}, verify=[{"name": "b", "browser": [{"goto": "/"}]}])
    (settings := tmp_path / "settings.json").write_text(json.dumps({"images": Settings.load().images, "subnets": []}))
    StateFolder("lost", "0123456789").create()
    (old_git := tmp_path / "bin" / "git").parent.mkdir()
    old_git.write_text(
        f'#!/bin/sh\ncase "$*" in *--version) echo git version 2.9.5;; *) exec {shutil.which("git")} "$@";; esac'
    )
    old_git.chmod(0o755)
    variables = {"ORCH_SETTINGS": str(settings), "ORCH_BROWSER": str(tmp_path / "none")}

    result = project.json("doctor", code=10, env=variables | {"PATH": f"{old_git.parent}:{os.environ['PATH']}"})
    assert named(result, "failed") == {"git", "images", "browser", "subnets"}
    assert "lost" in findings(result)["leftovers"]["message"]
    assert all(check["repair"] for check in result["checks"] if check["status"] != "ok")
    assert result["error"]["code"] == "runtime-missing"
    assert (home / "environments" / "lost-0123456789").exists()


def test_with_no_engine_the_rest_is_still_checked(tmp_path):
    project = Tree(repository(tmp_path / "project", {"orch.yml": "version: 1\nap: {}\n"}), "")
    (tmp_path / "file").touch()
    variables = {"DOCKER_HOST": f"unix://{tmp_path}/off.sock", "ORCH_HOME": str(tmp_path / "file" / "orch")}
    lines = project.orch("doctor", code=3, env=variables).stdout.splitlines()
    statuses = {line.split()[1]: line.split()[0] for line in lines if not line.startswith(" ")}
    assert {name for name, status in statuses.items() if status == "failed"} == {"engine", "state", "contract"}
    assert (statuses["git"], statuses["images"]) == ("ok", "blocked")


def test_outside_a_project_the_default_images_are_checked(home, tmp_path):
    result = Tree(tmp_path, "").json("doctor")
    assert "orch init" in findings(result)["contract"]["repair"]
    assert "postgres:17" in findings(result)["images"]["message"]
    assert "compose" not in findings(result)


def test_compose_is_asked_for_by_a_contract_that_needs_it(home, tmp_path):
    files = {"compose.yaml": "services: {web: {image: python:3.13-slim}}"}
    files["orch.yml"] = "version: 1\ncompose: {app: web}\nverify: [{name: page, http: /}]"
    project = Tree(repository(tmp_path / "project", files), "")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "git").symlink_to(shutil.which("git"))
    result = project.json("doctor", code=10, env={"PATH": str(tmp_path / "bin")})
    assert (named(result, "failed"), named(result, "blocked")) == ({"compose"}, {"contract"})
