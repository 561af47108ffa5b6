"""Makes, starts, stops and removes containers, and moves them between networks."""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from orchestrator.core.errors import OrchError
from orchestrator.core.records import Json
from orchestrator.runtime.errors import Missing, NameInUse, Refusal
from orchestrator.runtime.kubernetes import claims, manifests, networks, objects, pods, records
from orchestrator.runtime.kubernetes.api import Api
from orchestrator.runtime.kubernetes.claims import Claims
from orchestrator.runtime.kubernetes.images import Images
from orchestrator.runtime.kubernetes.volumes import Volumes
from orchestrator.runtime.specs import IDLE, ContainerSpec
from orchestrator.runtime.states import ContainerState, Entry


class Containers:
    def __init__(self, api: Api, images: Images, all_claims: Claims, volumes: Volumes, now: Callable[[], int]) -> None:
        self._api = api
        self._images = images
        self._claims = all_claims
        self._volumes = volumes
        self._now = now
        self._records: dict[str, Json] = {}
        """By ID. Only their annotations change, and a pod has those too."""
        self._naming = threading.Lock()

    def search(self, selector: Json) -> list[Entry]:
        found = self._api.all(records.PLURAL, selector)
        running = {each["metadata"]["name"]: each for each in self._api.all("pods", selector)} if found else {}
        self._records |= {objects.id_of(each): each for each in found}
        return [_entry(each, running.get(each["metadata"]["name"])) for each in found]

    def with_volumes(self, labels: Mapping[str, str], names: Sequence[str]) -> list[Entry]:
        found = self._of_environment(records.PLURAL, labels)
        users = (each for each in found if any(mount.source in names for mount in records.spec_of(each).mounts))
        return [objects.entry("container", each) for each in users]

    def entry(self, reference: str) -> Entry | None:
        record = read(self._api, records.PLURAL, "container", reference)
        return _entry(record, self._pod(record)) if record else None

    def state(self, reference: str) -> ContainerState | None:
        found = self._look(reference)
        return records.state(*found) if found else None

    def create(self, name: str, spec: ContainerSpec) -> str:
        document = records.secret(name, spec, self._images.require(spec.image), self._user(spec), self._now())
        if claim := objects.claim_name(spec.labels):
            document["metadata"] |= objects.belonging_to(claims.PLURAL, self._claims.read(claim))
        if spec.network != "none":
            link = networks.link(self._network(spec.network_id or spec.network), spec.hosts)
            document["metadata"]["annotations"][networks.LINKS] = json.dumps(link)
        record = self._api.create(records.PLURAL, document)
        self._records[objects.id_of(record)] = record
        return objects.id_of(record)

    def start(self, reference: str) -> None:
        record, old = self._existing(reference)
        if old and pods.status(old) == "running":
            return
        if old:
            pods.end(self._api, old)
        spec = records.spec_of(record)
        if spec.network == "none":
            self._isolate(record, has_route_out=False)
        document = self._manifest(record, spec)
        folders = {self._volumes.place(mount).folder for mount in spec.mounts if mount.kind != "tmpfs"}
        with self._naming:  # Until it is listed, another thread would write the names without it.
            self._name(record, pending=document, folders=sorted(folders))
            started = {records.STARTED: str(self._now())}
            document["metadata"]["annotations"] |= started
            pod = self._api.create("pods", document)
        pod = pods.wait(self._api, pod)
        if pods.status(pod) == "running" and not pods.address(pod):
            raise Refusal(f"start {reference.partition('/')[2]}", "it has no IPv4 address, which orch needs")
        with self._naming:
            self._name(record)
        self._api.amend(records.PLURAL, record, annotations=started)

    def stop(self, reference: str) -> None:
        """One that has ended by itself keeps its pod, with the exit code and the log."""
        record, pod = self._look(reference) or ({}, None)
        if pod and pods.status(pod) != "exited":
            self._end(record, pod)

    def remove(self, record: Json) -> None:
        spec = records.spec_of(record)
        if pod := self._pod(record):
            self._end(record, pod, 0 if tuple(spec.entrypoint or ()) == IDLE else 1)
        own = None if spec.ports else self._api.get(networks.PLURAL, f"{record['metadata']['name']}.own")
        if own and objects.belongs_to(own, record):
            self._api.delete(networks.PLURAL, own)
        self._api.delete(records.PLURAL, record)
        self._records.pop(objects.id_of(record), None)

    def attach(self, reference: str, network: str, hosts: Sequence[str]) -> None:
        record, pod = self._existing(reference)
        if network == "bridge":
            self._isolate(record, has_route_out=True)
        else:
            self._relink(record, pod, networks.links(pod or record) | networks.link(self._network(network), hosts))

    def detach(self, reference: str, network: str) -> None:
        if found := self._look(reference):
            links = networks.links(found[1] or found[0])
            self._relink(*found, {name: each for name, each in links.items() if network not in (name, each["id"])})

    def _relink(self, record: Json, pod: Json | None, links: Json) -> None:
        annotations = {networks.LINKS: json.dumps(links)}
        self._api.amend(records.PLURAL, record, annotations=annotations)
        record["metadata"]["annotations"] |= annotations
        if pod:
            old = dict.fromkeys(each["label"] for each in networks.links(pod).values())
            self._api.amend("pods", pod, annotations=annotations, labels=old | _memberships(links))
            self._rename(record)

    def _end(self, record: Json, pod: Json, seconds: int | None = None) -> None:
        pods.end(self._api, pod, seconds)
        if any(each["hosts"] for each in networks.links(pod).values()):  # Another pod may get its address.
            with suppress(OrchError):
                self._rename(record)

    def _rename(self, record: Json) -> None:
        if self._claims.is_at_hand(objects.claim_name(objects.labels_of(record)) or ""):
            with self._naming:
                self._name(record)

    def _name(self, record: Json, pending: Json | None = None, folders: Sequence[str] = ()) -> None:
        """Writes the environment's hosts files. The kubelet would make a missing folder with the claim's own mode."""
        labels = objects.labels_of(record)
        if claim := objects.claim_name(labels):
            members = self._of_environment("pods", labels)
            script = networks.hosts_script([*members, pending] if pending else members)
            self._claims.shell(claim, f'{script}\n[ $# = 0 ] || mkdir -p -m 755 "$@"', *folders)

    def _of_environment(self, plural: str, labels: Mapping[str, str]) -> list[Json]:
        selector = {objects.KIND: "container", **objects.of_same_environment(labels)}
        return objects.originals(self._api.all(plural, selector))

    def _manifest(self, record: Json, spec: ContainerSpec) -> Json:
        pod = records.stored(record)["pod"]
        settings: Json = spec.original  # type: ignore[assignment]
        name = record["metadata"]["name"]
        links = networks.links(record)
        mounts = [
            {"name": manifests.CLAIM, "mountPath": each.target, "readOnly": each.read_only}
            | {"subPath": self._volumes.place(each).path}
            for each in spec.mounts
            if each.kind != "tmpfs"
        ]
        if links:
            mounts.append(
                {"name": manifests.CLAIM, "mountPath": "/etc/hosts", "subPath": f"{networks.HOSTS_FOLDER}/{name}"}
            )
        pod["volumes"] = []
        if mounts:
            claim = objects.claim_name(spec.labels) or ""
            pod["volumes"].append({"name": manifests.CLAIM, "persistentVolumeClaim": {"claimName": claim}})
            pod["affinity"] = manifests.on_node(self._claims.node(claim))
        memory = {each.target: 0 for each in spec.mounts if each.kind == "tmpfs"} | settings["memory"]
        for index, target in enumerate(sorted(memory.keys() - {each["mountPath"] for each in mounts})):
            size = {"sizeLimit": str(memory[target])} if memory[target] else {}
            pod["volumes"].append({"name": f"memory-{index}", "emptyDir": {"medium": "Memory", **size}})
            mounts.append({"name": f"memory-{index}", "mountPath": target})
        pod["containers"][0]["volumeMounts"] = mounts
        pod["hostname"] = pod.get("hostname") or record["metadata"]["uid"][-12:]
        metadata = objects.metadata("container", objects.entry("container", record).name, spec.labels)
        metadata["labels"] |= _memberships(links) | networks.own_label(record)
        metadata["annotations"] |= {networks.LINKS: json.dumps(links), networks.HOSTS: json.dumps(settings["hosts"])}
        return {"metadata": metadata | objects.belonging_to(records.PLURAL, record), "spec": pod}

    def _user(self, spec: ContainerSpec) -> Json:
        """Kubernetes takes only numbers."""
        user, _, group = spec.user.partition(":")
        ids = {"runAsUser": user, "runAsGroup": group}
        if user and not user.isdigit():
            _, _, ids["runAsUser"], primary, *_ = self._account(spec.image, "/etc/passwd", user)
            ids["runAsGroup"] = group or primary
        if group and not group.isdigit():
            ids["runAsGroup"] = self._account(spec.image, "/etc/group", group)[2]
        return {key: int(value) for key, value in ids.items() if value}

    def _account(self, image: str, path: str, name: str) -> list[str]:
        for line in self._images.file(image, path).decode(errors="replace").splitlines():
            if line.startswith(f"{name}:"):
                return line.split(":")
        raise Refusal("make a container", f"its image's {path} has no {name}")

    def _isolate(self, record: Json, *, has_route_out: bool) -> None:
        with suppress(NameInUse):
            self._api.create(networks.PLURAL, networks.own_policy(record, has_route_out=has_route_out))

    def _network(self, reference: str) -> Json:
        if found := read(self._api, networks.PLURAL, "network", reference):
            return found
        raise Missing("join a network", f"there is no {reference}")

    def _existing(self, reference: str) -> tuple[Json, Json | None]:
        if found := self._look(reference):
            return found
        raise Missing("find a container", f"there is no {reference}")

    def _look(self, reference: str) -> tuple[Json, Json | None] | None:
        """A running one takes a single request."""
        known = self._records.get(reference)
        pod = self._pod(known) if known else None
        if known and pod and pods.status(pod) == "running":
            return known, pod
        record = read(self._api, records.PLURAL, "container", reference)
        if not (record and objects.labels_of(record)):
            return None
        self._records[objects.id_of(record)] = record
        return record, pod if known else self._pod(record)

    def _pod(self, record: Json) -> Json | None:
        pod = self._api.get("pods", record["metadata"]["name"])
        return pod if pod and objects.belongs_to(pod, record) else None


def read(api: Api, plural: str, kind: str, reference: str) -> Json | None:
    """By name, or by an ID, which no later object of that name has."""
    uid, _, name = reference.rpartition("/")
    found = api.get(plural, name if uid else objects.name_of(kind, name))
    return found if found and uid in ("", found["metadata"]["uid"]) else None


def _entry(record: Json, pod: Json | None) -> Entry:
    return objects.entry(
        "container", record, records.status(record, pod if pod and objects.belongs_to(pod, record) else None)
    )


def _memberships(links: Json) -> dict[str, str]:
    return {each["label"]: "member" for each in links.values()}
