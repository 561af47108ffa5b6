"""An app in a subfolder, behind a front end that the checks go through."""

import shutil

import pytest
import requests
from support.projects import repository
from support.trees import NOTES, Tree, container_ids, engine, git

pytestmark = pytest.mark.engine

CONTRACT = """
    version: 1
    app:
      image: python:3.13-slim
      working_dir: services/notes
      command: python app.py
      watch: [services/notes]
      mem_limit: 128m
      cpus: 0.5
    services:
      front: {working_dir: web, command: python -m http.server 5173, port: 5173, watch: [web]}
      redis: {image: "redis:8"}
    migrate: {run: python manage.py migrate, inputs: [services/notes]}
    verify:
      - {name: login, http: {method: POST, path: /login, form: {password: fixture}}, expect: {text: Notes}}
      - {name: front-page, service: front, http: /, expect: {text: The front end}}
      - {name: front-files, service: front, run: test -f index.html}
    """


def started(receipt):
    with engine() as api:
        return {role: api.inspect_container(key)["State"]["StartedAt"] for role, key in container_ids(receipt).items()}


def test_each_service_runs_in_its_folder_and_is_checked_by_name(tmp_path):
    root = repository(tmp_path / "monorepo", {"orch.yml": CONTRACT, "web/index.html": "<h1>The front end</h1>"})
    shutil.copytree(NOTES, root / "services/notes", ignore=shutil.ignore_patterns("orch.yml", "__pycache__"))
    Tree(root, "main").commit()
    tree = Tree(root, "main").branch("monorepo-a")
    inside = Tree(tree.path / "services/notes", tree.id)

    first = inside.up()

    assert first["userPathReady"]
    assert inside.sh("pwd") == "/workspace/services/notes"
    with requests.Session() as session:
        session.trust_env = False
        assert "The front end" in session.get(inside.json("env", tree.id)["FRONT_URL"]).text
    with engine() as api:
        limits = api.inspect_container(container_ids(first)["app"])["HostConfig"]
    assert (limits["Memory"], limits["NanoCpus"]) == (128 << 20, 500_000_000)
    assert git(tree.path, "status", "--porcelain") == ""

    before = started(first)
    tree.write("web/index.html", "<h1>Something else</h1>")
    second = tree.up(code=17)

    assert [check["name"] for check in second["checks"] if check["status"] == "failed"] == ["front-page"]
    assert [role for role, time in started(second).items() if time != before[role]] == ["front"]
    tree.orch("down", tree.id)
    assert not tree.objects()
