"""The life cycle without root's rights, which would hide every file that a container leaves under the wrong owner."""

import os
import pwd
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from support.forked_trees import ForkedTree
from support.trees import Tree, git, remove_all_of

from orchestrator.core.settings import settings_path
from orchestrator.runtime.docker.endpoint import Endpoint

pytestmark = pytest.mark.engine


def ordinary_user():
    """None if the tests are run by one already. Otherwise an ID that has no account."""
    if os.getuid():
        return None
    socket = Path(Endpoint.current().url.removeprefix("unix://"))
    unused = min(set(range(54321, 55000)) - {each.pw_uid for each in pwd.getpwall()})
    return {"id": unused, "groups": [socket.stat().st_gid] if socket.exists() else []}


@pytest.fixture
def place(monkeypatch):
    """A home folder. pytest's own temporary ones are closed to other users."""
    with tempfile.TemporaryDirectory(prefix="orch-user-") as name:
        folder = Path(name).resolve()
        with suppress(FileNotFoundError):
            (folder / "settings.json").write_bytes(settings_path().read_bytes())
        (folder / ".gitconfig").write_bytes((Path.home() / ".gitconfig").read_bytes())
        for variable, path in {"HOME": ".", "ORCH_HOME": "orch", "ORCH_SETTINGS": "settings.json"}.items():
            monkeypatch.setenv(variable, str(folder / path))
        yield folder
        remove_all_of(folder / "orch")


def test_the_life_cycle_leaves_only_files_that_the_user_can_delete(place):
    user = ordinary_user()
    uid = user["id"] if user else os.getuid()
    rights = {"user": uid, "group": uid, "extra_groups": []} if user else {}

    def shell(script):
        subprocess.run(["sh", "-ec", script], cwd=place, check=True, **rights)

    def assert_all_theirs():
        assert [path for path in place.rglob("*") if path.lstat().st_uid != uid] == []

    project = Tree.repository(place / "notes")
    project.contract(
        app={
            "command": "mkdir -p uploads/new && date > uploads/new/started && touch ~/seen deps/used && python app.py"
        },
        install={"run": "mkdir deps && echo 1 > deps/library", "inputs": ["pg.py"], "outputs": ["deps"]},
        seed=None,
        migrate={"run": "python manage.py migrate && python manage.py seed", "inputs": None},
    )
    project.write(".gitignore", "__pycache__/\nuploads/\ndeps/\n")
    project.commit()
    assert git(project.path, "status", "--porcelain") == ""
    for path in (place, *place.rglob("*")) if user else ():
        os.lchown(path, uid, uid)
    primary = ForkedTree(project.path, "copy", user)

    mounted = primary.made_by_new("mounted")
    primary.orch("new", mounted.id)
    assert mounted.orch("exec", "--", "sh", "-c", "id -u; cat deps/library").stdout.split() == [str(uid), "1"]
    mounted.orch("exec", "--", "sh", "-c", "id -un && id -gn")
    assert (mounted.path / "uploads/new/started").exists()
    for command in ("guard", "stop", "repair"):
        mounted.orch(command)
    mounted.orch("cp", "app:deps/library", "uploads/library")
    assert_all_theirs()
    mounted.orch("down", mounted.id)
    assert not (mounted.path / "deps").exists()
    shell("git -C notes worktree remove ../wt-mounted")

    primary.orch("new", mounted.id)
    assert primary.json("down", mounted.id, "--worktree")["saved"] == ["uploads/new/started"]
    assert primary.up()["worktree"]["mode"] == "copy"
    assert "uploads/new/started" in primary.json("down", primary.id)["saved"]
    assert_all_theirs()
    assert (mounted.objects(), primary.objects(), mounted.path.exists()) == ({}, {}, False)
    shell("rm -r orch; rm -rf notes")
