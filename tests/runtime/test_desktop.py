"""Docker Desktop, staged on a real engine by answering as it is known to."""

import hashlib
import json
import os

import pytest

from orchestrator.runtime.docker.endpoint import Endpoint
from orchestrator.runtime.docker.engine import Engine
from orchestrator.runtime.docker.transport import Client
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.inventory import Inventory
from orchestrator.runtime.provisioner import Provisioner


def in_virtual_machine(path):
    return f"/run/desktop/mnt/host/wsl/docker-desktop-bind-mounts/Ubuntu/{hashlib.sha256(path.encode()).hexdigest()}"


def test_binds_that_are_reported_under_other_paths_are_still_the_worktrees(tree, monkeypatch):
    inspect = Client.inspect_container
    translations = [in_virtual_machine]

    def as_desktop(client, container):
        document = inspect(client, container)
        for mount in [*document["Mounts"], *(document["HostConfig"].get("Mounts") or ())]:
            if mount["Type"] == "bind":
                mount["Source"] = translations[-1](mount["Source"])
        return document

    monkeypatch.setattr(Client, "inspect_container", as_desktop)
    with tree.environment() as environment:
        assert environment.up().worktree.mode == "mount"
        translations.append("/host_mnt{}".format)
        assert environment.health().status == "ready"
        app = environment.handle.runtime.existing(environment.handle.inventory().services["app"].id)
    assert str(tree.path) in [mount.source for mount in app.spec.mounts]
    assert "/host_mnt" in json.dumps(app.spec.original)


@pytest.mark.parametrize(
    ("system", "kernel", "platform", "user"),
    [
        ("Docker Desktop", "6.10.14-linuxkit", "linux", (0, 0)),
        ("Docker Desktop", "5.15.167.4-microsoft-standard-WSL2", "linux", (501, 20)),
        ("Docker Desktop", "6.10.14-linuxkit", "darwin", (501, 20)),
        ("Ubuntu 24.04 LTS", "6.8.0-51-generic", "linux", (501, 20)),
    ],
)
def test_containers_run_as_whoever_owns_the_mounted_files(system, kernel, platform, user, monkeypatch):
    engine = Engine(Endpoint("unix:///unused.sock"))
    engine._info = dict.fromkeys(["ID", "DockerRootDir", "ServerVersion", "Driver"], "")
    engine._info |= {"OperatingSystem": system, "KernelVersion": kernel}
    monkeypatch.setattr(engine.connection, "greet", lambda: "1.51")
    monkeypatch.setattr("sys.platform", platform)
    monkeypatch.setattr(os, "getuid", lambda: 501)
    monkeypatch.setattr(os, "getgid", lambda: 20)
    assert Provisioner(Handle("one", "", engine, None), None, Inventory()).user == user
