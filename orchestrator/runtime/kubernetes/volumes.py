"""A volume is a folder in the environment's claim, and a ConfigMap that has its labels. A snapshot is an image."""

import json
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from orchestrator.core import paths
from orchestrator.core.errors import OrchError
from orchestrator.core.records import Json
from orchestrator.core.roles import STORAGE
from orchestrator.runtime import labels as orch_labels
from orchestrator.runtime.errors import MountRefused, NameInUse
from orchestrator.runtime.kubernetes import claims, objects
from orchestrator.runtime.kubernetes.api import Api
from orchestrator.runtime.kubernetes.claims import Claims
from orchestrator.runtime.kubernetes.images import Images
from orchestrator.runtime.specs import Mount
from orchestrator.runtime.states import Entry

PLURAL = "configmaps"


class Place(NamedTuple):
    claim: str
    path: str
    """From the claim's root."""

    @property
    def folder(self) -> str:
        """That of the whole volume."""
        return self.path.partition("/")[0]

    def join(self, rest: str) -> "Place":
        return Place(self.claim, f"{self.path}/{rest}" if rest else self.path)


class Volumes:
    def __init__(self, api: Api, images: Images, all_claims: Claims) -> None:
        self._api = api
        self._images = images
        self._claims = all_claims
        self._records: dict[str, Json] = {}

    def forget(self) -> None:
        self._records = {}

    def search(self, wanted: Sequence[str]) -> list[Entry]:
        selector = objects.selector("volume", wanted)
        records = self._api.all(PLURAL, selector)
        self._records |= {objects.entry("volume", each).name: each for each in records}
        return [objects.entry("volume", each) for each in (*records, *self._api.all(claims.PLURAL, selector))]

    def snapshot(self, name: str) -> Entry | None:
        found = self._images.find(name)
        return (
            Entry("volume", name, name, {**found.image.labels, orch_labels.LAYERS: json.dumps([name])})
            if found
            else None
        )

    def create(self, name: str, labels: Mapping[str, str]) -> Entry:
        """Its folder is made when it is first used."""
        claim = self._claims.read(objects.claim_name(labels) or "")
        metadata = objects.metadata("volume", name, labels) | objects.belonging_to(claims.PLURAL, claim)
        try:
            self._records[name] = self._api.create(PLURAL, {"metadata": metadata, "immutable": True})
        except NameInUse:
            self._records.pop(name, None)
        return objects.entry("volume", self.record(name))

    def remove(self, record: Json) -> None:
        """No later volume has the same folder. So one that cannot be reached now only takes space until `down`."""
        place = _place(record)
        self._api.delete(PLURAL, record)
        self._records.pop(objects.entry("volume", record).name, None)
        is_only_record = orch_labels.DATA in objects.labels_of(record)
        with suppress(OrchError):
            if not is_only_record and self._claims.is_at_hand(place.claim):
                self._claims.shell(place.claim, 'rm -rf -- "$1"', place.path)

    def record(self, name: str) -> Json:
        if found := self._records.get(name) or self._api.get(PLURAL, objects.name_of("volume", name)):
            self._records[name] = found
            return found
        raise MountRefused(f"mount {name}", "there is no such volume, and a cluster sees none of this machine's files")

    def place(self, mount: Mount) -> Place:
        """A bind's source is `/VOLUME/PATH`."""
        name, _, rest = mount.source.removeprefix("/").partition("/")
        if name.endswith(f"-{STORAGE}"):
            return Place(name, ".")
        return _place(self.record(name)).join(rest)


def covering(mounts: Sequence[Mount], path: str) -> tuple[Mount, str] | None:
    """The volume that a container's path is in, and the path within that."""
    for mount in sorted(mounts, key=lambda each: -len(each.target)):
        if (rest := paths.beneath(posixpath.normpath(path), mount.target)) is not None:
            return None if mount.kind == "tmpfs" else (mount, "" if rest == "." else rest)
    return None


def _place(record: Json) -> Place:
    labels = objects.labels_of(record)
    role = objects.name_of("volume", labels[orch_labels.ROLE])
    return Place(objects.claim_name(labels) or "", f"{role}-{record['metadata']['uid'][:8]}")
