"""A container is a Secret that holds its spec and variables, and a pod for as long as it runs. A stored format."""

import base64
import json
import os
from dataclasses import asdict, replace
from ipaddress import IPv4Interface

from orchestrator.core import records
from orchestrator.core.records import Json, nanoseconds
from orchestrator.runtime.kubernetes import manifests, networks, objects, pods
from orchestrator.runtime.kubernetes.images import Published
from orchestrator.runtime.specs import ContainerSpec, Mount
from orchestrator.runtime.states import ContainerState, Link

PLURAL = "secrets"
STARTED = "orch/started"
"""An annotation: when it was last asked to start, in nanoseconds. Kubernetes keeps only whole seconds."""
_KILLED = 137
"""The exit code of one whose pod has gone, and the real one with it."""


def secret(name: str, spec: ContainerSpec, image: Published, user: Json, now: int) -> Json:
    """`user` is the part of a security context that says who runs it."""
    settings: Json = spec.original if isinstance(spec.original, dict) else manifests.of_options(spec)
    argv = _argv(spec, image)
    hidden = sorted(each for each in spec.secrets if each and any(each in word for word in argv))
    variables = dict(spec.variables)
    words: list[str] = []
    for word in argv:
        if any(each in word for each in hidden):  # Anyone who may list pods can read their commands.
            variables[f"ORCH_ARGUMENT_{len(words)}"] = word
            words.append(f"$(ORCH_ARGUMENT_{len(words)})")
        else:
            words.append(manifests.literal(word))
    metadata = objects.metadata("container", name, {**settings["labels"], **spec.labels})
    # A kubelet may still have an earlier Secret of this name. That lacks these keys, so the pod waits for this one.
    token = os.urandom(4).hex()
    keys = {variable: f"{token}-{index}" for index, variable in enumerate(variables)}
    container = settings["container"] | {
        "command": words,
        "workingDir": spec.workdir or None,
        "securityContext": settings["container"]["securityContext"] | user,
        "env": [
            {"name": variable, "valueFrom": {"secretKeyRef": {"name": metadata["name"], "key": key}}}
            for variable, key in keys.items()
        ],
        **({"tty": True, "stdin": True} if spec.terminal else {}),
    }
    workdir = spec.workdir or image.config.get("WorkingDir") or ""
    kept = replace(spec, workdir=workdir, secrets=hidden, options=None, original=settings)
    stored = {
        "version": 1,
        "spec": asdict(kept),
        "pod": manifests.pod(image, container, **settings["pod"]),
        "healthTest": image.health_test,
        "created": now,
    }
    data = {key: variables[variable] for variable, key in keys.items()} | {"record": json.dumps(stored)}
    return {"metadata": metadata, "stringData": data}  # If it were immutable, a kubelet would not read it again.


def stored(record: Json) -> Json:
    document: Json = json.loads(base64.b64decode(record["data"]["record"]))
    records.require_version(document["version"], f"The Secret {record['metadata']['name']}")
    return document


def spec_of(record: Json) -> ContainerSpec:
    spec = records.read(ContainerSpec, stored(record)["spec"], "A container's spec")
    mounts = [Mount(**each) for each in stored(record)["spec"]["mounts"]]
    ports = {int(port): number for port, number in spec.ports.items()}
    return replace(spec, mounts=mounts, ports=ports, labels=objects.labels_of(record))


def status(record: Json, pod: Json | None) -> str:
    if pod:
        return pods.status(pod)
    return "exited" if objects.annotation(record, STARTED) else "created"


def state(record: Json, pod: Json | None) -> ContainerState:
    spec = spec_of(record)
    kept = stored(record)
    details: Json = next(iter(pods.state(pod).values()), {}) if pod else {}
    asked = int(objects.annotation(pod or record, STARTED) or 0)
    started_at = details.get("startedAt") or ""
    address = pods.address(pod) if pod else None
    interface = IPv4Interface(address) if address else None
    links = {name: Link(each["id"], interface, "") for name, each in networks.links(pod or record).items()}
    real = pod["metadata"]["labels"] if pod else None
    ours = {each["label"]: name for name, each in networks.links(pod or record).items()}
    if real is not None:  # It is the labels that the policies go by.
        links = {ours[label]: links[ours[label]] for label in ours if label in real}
        links |= {label: Link(label, interface, "") for label in real if networks.is_label(label) and label not in ours}
    return ContainerState(
        id=objects.id_of(record),
        name=objects.entry("container", record).name,
        spec=spec,
        status=status(record, pod),
        exit_code=details.get("exitCode", _KILLED if status(record, pod) == "exited" else 0),
        ran_out_of_memory=details.get("reason") == "OOMKilled",
        pid=0,
        created=kept["created"],
        started=max(asked, nanoseconds(started_at) if started_at else 0),
        started_at=started_at,
        finished=nanoseconds(details["finishedAt"]) if details.get("finishedAt") else 0,
        mounts=list(spec.mounts),
        links=links,
        published={port: [] for port in spec.ports} | (_host_ports(pod) if pod else {}),
        health_test=kept["healthTest"],
        is_read_only=bool(kept["pod"]["containers"][0]["securityContext"].get("readOnlyRootFilesystem")),
    )


def _host_ports(pod: Json) -> dict[int, list[tuple[str, int]]]:
    """orch asks for none, but a cluster may change a pod as it admits it."""
    ports = [port for container in pod["spec"]["containers"] for port in container.get("ports", ())]
    return {each["containerPort"]: [(pods.node(pod), each["hostPort"])] for each in ports if each.get("hostPort")}


def _argv(spec: ContainerSpec, image: Published) -> list[str]:
    """As Docker has it: an entrypoint of the spec's own drops the image's command."""
    entrypoint = image.image.entrypoint if spec.entrypoint is None else list(filter(None, spec.entrypoint))
    command = spec.command or ([] if spec.entrypoint and entrypoint else image.image.command)
    return [*entrypoint, *command]
