"""Objects that are not orch's, and proof of what orch has left behind."""

import os
import re
from contextlib import suppress
from pathlib import Path

from docker.errors import NotFound

from orchestrator.git.worktree import Worktree
from support.trees import engine, image


def name_for(tree, role=""):
    """What orch calls an object of the tree's environment."""
    return f"orch-{tree.id}-{Worktree.at(tree.path).repository}" + (f"-{role}" if role else "")


def state_folder(tree):
    return Path(os.environ["ORCH_HOME"], "environments", name_for(tree).removeprefix("orch-"))


def remains(tree, strangers=None):
    """All that has the ID's labels or is named after it, but for the strangers' objects, and its state folder."""
    own = re.compile(rf"/?orch-{tree.id}-[0-9a-f]{{10}}\b")
    with engine() as api:
        filters = {"name": f"orch-{tree.id}-"}
        names = [each["Names"][0][1:] for each in api.containers(all=True, filters=filters)]
        names += [each["Name"] for each in api.networks(filters=filters)]
        names += [each["Name"] for each in api.volumes(filters=filters)["Volumes"] or ()]
    found = {*filter(own.match, names), *(name for _, name in tree.objects())}
    folders = Path(os.environ["ORCH_HOME"], "environments").glob(f"{tree.id}-{'?' * 10}")
    return sorted(found - set(strangers.names if strangers else ())) + list(map(str, folders))


class Strangers:
    """Makes objects as another tool would, and notices any change to them."""

    def __init__(self, api):
        self.api, self.names, self._seen, self._made = api, [], {}, []

    def container(self, name, *, labels=None, source=None, **host):
        """A running one."""
        options = {"entrypoint": ["sleep", "86400"], "name": name, "labels": labels}
        options["host_config"] = self.api.create_host_config(**{"network_mode": "none"} | host)
        made = self.api.create_container(source or image("python:3.13-slim"), **options)["Id"]
        self._made.append(("container", made))
        self.api.start(made)
        return self.watch("container", made)

    def network(self, name, *, labels=None):
        self._made.append(("network", self.api.create_network(name, labels=labels, internal=True)["Id"]))
        return self.watch(*self._made[-1])

    def volume(self, name, *, labels=None):
        self._made.append(("volume", self.api.create_volume(name, labels=labels)["Name"]))
        return self.watch(*self._made[-1])

    def commit(self, container):
        self._made.append(("image", self.api.commit(container)["Id"]))
        return self._made[-1][1]

    def look_alikes(self, tree):
        """One of each kind, named nearly as the tree's own are and with the labels that orch searches by."""
        labels = {"orch.format": "1", "orch.environment": tree.id, "orch.role": "app"}
        labels["orch.repository"] = Worktree.at(tree.path).repository
        for make in (self.container, self.network, self.volume):
            make(name_for(tree, "app-2"), labels=labels)

    def watch(self, kind, reference):
        self._seen[kind, reference] = self._state(kind, reference)
        self.names.append(self._seen[kind, reference]["Name"].lstrip("/"))
        return reference

    def assert_untouched(self):
        assert {key: self._state(*key) for key in self._seen} == self._seen

    def close(self):
        while self._made:
            kind, reference = self._made.pop()
            with suppress(NotFound):
                getattr(self.api, f"remove_{kind}")(reference, **({"force": True} if kind == "container" else {}))
        self._seen.clear()

    def _state(self, kind, reference):
        found = getattr(self.api, f"inspect_{kind}")(reference)
        return {
            key: found.get(key) for key in ("Name", "State", "NetworkSettings", "Labels", "Containers", "CreatedAt")
        }
