"""How orch's names, labels and IDs are written on Kubernetes objects. A stored format.

A label's value there is short and plain, so an annotation has orch's labels whole. Those that objects are selected by
are real labels too, hashed where need be, and count only while the two agree.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields

from lightkube.operators import exists

from orchestrator.core.identity import digest
from orchestrator.core.records import Json
from orchestrator.core.roles import STORAGE, object_name
from orchestrator.runtime import labels as orch_labels
from orchestrator.runtime.labels import Labels, Owner
from orchestrator.runtime.states import Entry, Kind

KIND = "orch/kind"
"""A label: `container`, `network`, `volume`, or `part` for what belongs to one of those and goes with it."""
PART = "part"
_NAME = "orch/name"
_LABELS = "orch/labels"
_SELECTABLE = {orch_labels.FORMAT, orch_labels.ROLE, "orch.decoy"} | {
    f"orch.{each.name.replace('_', '-')}" for each in fields(Owner)
}
_OWNER_KINDS = {"secrets": "Secret", "persistentvolumeclaims": "PersistentVolumeClaim"}


def name_of(kind: str, name: str) -> str:
    """An environment's own network lacks the clone's key, so that all who want one ID ask for one name."""
    if kind == "network":
        name = re.sub("-[0-9a-f]{10}$", "", name)
    plain = re.sub(r"[^a-z0-9.-]|\.(?![a-z0-9])|(?<![a-z0-9])\.", "-", name[:200]).rstrip("-")
    return name if plain == name else f"{plain}-{digest(name)[:8]}"


def metadata(kind: str, name: str, labels: Labels) -> Json:
    return {
        "name": name_of(kind, name),
        "labels": {KIND: kind} | {key: _value(labels[key]) for key in _SELECTABLE & labels.keys()},
        "annotations": {_NAME: name, _LABELS: json.dumps(dict(labels))},
    }


def part_of(plural: str, owner: Json, suffix: str = "") -> Json:
    """The metadata of an object that has another's labels."""
    own = metadata(PART, owner["metadata"]["name"] + suffix, labels_of(owner))
    return own | belonging_to(plural, owner)


def belonging_to(plural: str, owner: Json) -> Json:
    """Metadata by which Kubernetes removes what a killed command has made too late for orch to see."""
    known = {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"ownerReferences": [{"apiVersion": "v1", "kind": _OWNER_KINDS[plural], **known}]}


def belongs_to(document: Json, owner: Json) -> bool:
    return any(each["uid"] == owner["metadata"]["uid"] for each in document["metadata"].get("ownerReferences", ()))


def annotation(document: Json, key: str) -> str:
    return str(document["metadata"].get("annotations", {}).get(key, ""))


def labels_of(document: Json) -> dict[str, str]:
    real = document["metadata"].get("labels", {})
    try:
        whole = dict(json.loads(annotation(document, _LABELS)))
    except (ValueError, TypeError):
        return {}
    return {key: value for key, value in whole.items() if key not in _SELECTABLE or real.get(key) == _value(str(value))}


def id_of(document: Json) -> str:
    """The UID makes it unique, and the name lets it be found."""
    return "{uid}/{name}".format(**document["metadata"])


def entry(kind: Kind, document: Json, status: str = "") -> Entry:
    """A copy under another name has that name, and so is no one's."""
    name = annotation(document, _NAME)
    name = name if name_of(kind, name) == document["metadata"]["name"] else document["metadata"]["name"]
    return Entry(kind, id_of(document), name, labels_of(document), status)


def originals(documents: list[Json]) -> list[Json]:
    """Those that have their labels from orch, and not from being copied."""
    return [each for each in documents if name_of(PART, annotation(each, _NAME)) == each["metadata"]["name"]]


def selector(kind: str, wanted: Sequence[str]) -> Json:
    """For each `name` or `name=value`. `has` does the rest."""
    pairs = (each.partition("=") for each in wanted)
    return {KIND: kind} | {key: _value(value) if sign else exists() for key, sign, value in pairs if key in _SELECTABLE}


def has(found: Labels, wanted: Sequence[str]) -> bool:
    pairs = (each.partition("=") for each in wanted)
    return all(found.get(key) == value if sign else key in found for key, sign, value in pairs)


def of_same_environment(labels: Mapping[str, str]) -> dict[str, str]:
    return {key: _value(labels[key]) for key in ("orch.environment", "orch.repository")}


def claim_name(labels: Labels) -> str | None:
    """None for what is no environment's."""
    if not labels.get("orch.environment"):
        return None
    return object_name(labels["orch.environment"], labels["orch.repository"], STORAGE)


def _value(text: str) -> str:
    return text if re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", text, re.ASCII) else digest(text)[:32]
