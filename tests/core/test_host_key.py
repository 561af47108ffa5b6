import os
import subprocess
from types import SimpleNamespace

import pytest
from support import released
from support.trees import LONG, ORCH, git

from orchestrator.core import identity


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Returns the key of a machine with some ID and host name, which becomes the present one."""
    monkeypatch.setenv("ORCH_HOME", str(tmp_path / "orch"))
    monkeypatch.setattr(identity, "_CONTAINER_MARKS", [tmp_path / "contained"])

    def become(id, name):
        monkeypatch.setattr(identity, "_hardware", lambda: id)
        monkeypatch.setattr(identity, "_machine_id", lambda: id)
        monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(nodename=name))
        identity.host_key.cache_clear()
        return identity.host_key()

    yield become
    identity.host_key.cache_clear()


def test_the_key_is_the_machines_whatever_its_name(machine):
    assert machine("one", "at-home") == machine("one", "at-work") != machine("two", "at-work")


def test_containers_of_one_image_differ_but_a_renamed_one_knows_its_keys(machine, tmp_path):
    (tmp_path / "contained").touch()
    first = machine("image", "first")
    identity.remember_host_keys()
    assert machine("image", "second") != first
    assert first in identity.host_keys()
    machine("shares-the-home-folder", "second")
    assert first not in identity.host_keys()


@pytest.mark.skipif(not LONG, reason="one of the long tests")
def test_what_the_first_release_made_under_another_host_name_is_listed_and_collected(notes, tree, tmp_path):
    def renamed(*arguments):
        command = ["unshare", "--uts", "sh", "-c", 'hostname renamed && exec "$@"', "sh", ORCH, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    own_home = tmp_path / "orch"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORCH_HOME", str(own_home))
        released.unpack(tmp_path / "released")(tree, "up", tree.id)
        assert tree.id in renamed("ls")
        git(notes.path, "worktree", "remove", "--force", str(tree.path))
        renamed("gc")
        assert tree.objects() == {}
