"""Whatever a running service has that a new one would not, `health` names and `up` mends."""

import os
import shutil
import time
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from support.trees import container_ids, engine, git, statuses

from orchestrator.core import state

DOCKERFILE = """
FROM python:3.13-slim
COPY settings.ini /etc/
COPY dist /dist
WORKDIR /workspace
COPY . .
"""
WRITES_ITS_OWN_FILES = """
import pathlib, site
pathlib.Path(site.getusersitepackages()).mkdir(parents=True, exist_ok=True)
pathlib.Path(site.getusersitepackages(), "installed_at_start.py").touch()
pathlib.Path("pg.py").write_text(pathlib.Path("pg.py").read_text())
def notes():
    pathlib.Path("/var/tmp/visits.json").write_text("counted")
"""


def complaint(tree):
    receipt = tree.health(code=17)
    assert statuses(receipt)["source"] == "failed"
    return receipt["error"]["message"]


def started(receipt):
    with engine() as api:
        return api.inspect_container(container_ids(receipt)["app"])["State"]["StartedAt"]


def archived(tree, name):
    return [each.read_text() for each in Path(os.environ["ORCH_HOME"], "archive").glob(f"{tree.id}-*/**/{name}")]


def test_changes_made_by_hand_are_undone_and_the_apps_own_are_saved(tree):
    tree.edit("app.py", "def notes():\n", WRITES_ITS_OWN_FILES)
    first = tree.up()
    tree.sh("ls /; python -c 'import json'; echo scratch >/tmp/scratch")
    with tree.environment() as environment:
        urlopen(Request(f"{environment.url()}/notes", headers={"Cookie": "session=yes"})).close()
    tree.health()

    tree.sh("touch $(python -m site --user-site)/leftpad.py; echo on >/var/tmp/flag")
    message = complaint(tree)
    assert "leftpad.py" in message
    assert "/var/tmp/flag" in message
    assert "visits.json" not in message
    assert "installed_at_start" not in message

    second = tree.up()
    assert container_ids(second)["app"] != container_ids(first)["app"]
    assert tree.sh("ls /var/tmp $(python -m site --user-site) | grep -c 'flag\\|leftpad' || :") == "0"
    assert archived(tree, "visits.json") == ["counted"]
    assert archived(tree, "flag") == ["on\n"]
    assert any("were saved to" in note for note in second["notes"])

    tree.orch("stop", tree.id)
    assert container_ids(tree.up()) == container_ids(second)
    with engine() as api:
        command = api.exec_create(container_ids(second)["app"], ["touch", "/etc/by-hand.conf"], user="0")
        api.exec_start(command)
    tree.orch("stop", tree.id)
    assert any("/etc/by-hand.conf" in note for note in tree.up()["notes"])


def test_a_file_or_folder_that_changed_and_changed_back(tree):
    tree.write("conf/a.txt", "one")
    tree.contract(app={"volumes": ["./conf:/conf"]})
    tree.edit("app.py", "notes is starting", "notes starts")
    first = tree.up()
    start = started(first)
    git(tree.path, "status")
    tree.commit()
    assert started(tree.up()) == start

    tree.edit("app.py", "notes starts", "notes begins")
    git(tree.path, "checkout", "app.py")
    assert "app.py (changed and changed back)" in complaint(tree)
    assert started(tree.up()) != start

    shutil.rmtree(tree.path / "conf")
    git(tree.path, "checkout", "conf")
    assert "conf (replaced" in complaint(tree)
    assert container_ids(tree.up()) == container_ids(first)
    assert tree.sh("cat /conf/a.txt") == "one"


def test_reload_excuses_only_what_is_reloaded(tree):
    files = {"Dockerfile": DOCKERFILE, "settings.ini": "one", "options.toml": "", "conf/.env": "", "local.py": ""}
    for name, text in (
        files | {".gitignore": "__pycache__\n.env\nlocal.py\ndist", ".worktreeinclude": "local.py"}
    ).items():
        tree.write(name, text)
    tree.write("dist/bundle.js", "built")
    tree.contract(app={"image": None, "build": ".", "reload": True}, migrate=None, seed=None)
    tree.contract(verify=[{"name": "home", "http": "/"}])
    tree.edit("app.py", "import os", "import os\nimport pg\npg.query('select 1')")
    first = tree.up()
    start = started(first)
    tree.edit("app.py", "Wrong password", "Not the password")
    assert started(tree.up()) == start

    for name in ("options.toml", "conf/.env", "local.py"):
        tree.write(name, "# edited")
    assert "conf/.env, local.py, options.toml" in complaint(tree)
    assert container_ids(tree.up()) == container_ids(first)

    tree.write("settings.ini", "two")
    assert "settings.ini" in complaint(tree)
    tree.up()
    assert tree.sh("cat /etc/settings.ini /dist/bundle.js") == "twobuilt"

    tree.write(".env", "API_TOKEN=f3a9c1d27be84056")
    tree.write("dist/bundle.js", "built with f3a9c1d27be84056")
    assert "dist/bundle.js, which git ignores and which may hold a secret" in tree.up(code=2)["error"]["message"]


@pytest.mark.parametrize("command", ["sleep 1; exit 3", "until [ -e stop.log ]; do sleep 0.1; done; exit 3"])
def test_a_worker_that_dies_after_its_start(tree, command):
    login = {"name": "login", "http": {"method": "POST", "path": "/login", "form": {"password": "fixture"}}}
    checks = [{"name": "slow", "run": "sleep 2; touch stop.log; sleep 1"}] if "stop" in command else []
    tree.contract(services={"worker": {"command": command}}, verify=[login, *checks])
    receipt = tree.up(code=None)
    assert statuses(receipt)["process"] == "failed"
    assert "worker is exited (exit code 3)" in receipt["error"]["message"]


def test_init_scripts_that_git_ignores(tree):
    tree.write(".gitignore", "__pycache__\ndumps/")
    tree.write("dumps/10.sql", "create table tags as select 'from the dump' as name")
    tree.contract(database={"init": {".": "dumps"}})
    tree.up()
    assert tree.sql("select name from tags") == ["from the dump"]


def test_a_change_by_hand_that_the_engine_has_forgotten(tree):
    record = Path(tree.up()["resources"]["paths"]["cache"], "app.drift.json")
    tree.sh("echo on >/var/tmp/flag")
    # Flooding the engine with events would disturb its other users, so the run is made to ask for later ones only.
    state.write_json(record, state.read_json(record) | {"event": time.time_ns()})
    assert "/var/tmp/flag" in complaint(tree)
