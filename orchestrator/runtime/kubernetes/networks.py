"""A network is a NetworkPolicy that lets the pods with one label reach each other.

Their names for each other cannot be Services, as every environment in the namespace has a `db`. Each pod's
/etc/hosts is a file in the claim instead, which is written whenever one of them starts or stops.
"""

import json
import shlex
from collections.abc import Iterable, Mapping

from orchestrator.core.records import Json
from orchestrator.core.roles import STEP_PREFIX
from orchestrator.runtime.kubernetes import objects, pods
from orchestrator.runtime.labels import ROLE

PLURAL = "networkpolicies"
LINKS = "orch/links"
"""An annotation of a container: for each network's name, its ID and the container's host names there."""
HOSTS = "orch/hosts"
"""An annotation of a pod: the contract's `extra_hosts`."""
HOSTS_FOLDER = ".hosts"
_LABEL_PREFIX = "network.orch/"
_MEMBER = "orch/member"
"""An annotation of a policy: the label that its pods have."""


def policy(name: str, labels: Mapping[str, str], token: str, *, sealed: bool) -> Json:
    """An open network says so, or joining a sealed one too would close it."""
    label = _LABEL_PREFIX + token
    members = {"matchLabels": {label: "member"}}
    metadata = objects.metadata("network", name, labels)
    metadata["annotations"][_MEMBER] = label
    egress = {"to": [{"podSelector": members}]} if sealed else {}
    return _policy(metadata, members, [{"from": [{"podSelector": members}]}], [egress])


def own_policy(container: Json, *, has_route_out: bool) -> Json:
    """For one container that has no network, or a route out besides its sealed one."""
    selector = {"matchLabels": own_label(container)}
    return _policy(objects.part_of("secrets", container, ".own"), selector, [], [{}] if has_route_out else [])


def own_label(container: Json) -> dict[str, str]:
    return {"orch/container": container["metadata"]["uid"]}


def member_label(network: Json) -> str:
    return objects.annotation(network, _MEMBER)


def is_label(key: str) -> bool:
    return key.startswith(_LABEL_PREFIX)


def is_step(pod: Json) -> bool:
    return objects.labels_of(pod).get(ROLE, "").startswith(STEP_PREFIX)


def link(network: Json, hosts: Iterable[str]) -> Json:
    name = objects.entry("network", network).name
    return {name: {"id": objects.id_of(network), "label": member_label(network), "hosts": list(hosts)}}


def links(document: Json) -> Json:
    return dict(json.loads(objects.annotation(document, LINKS) or "{}"))


def hosts_script(members: list[Json]) -> str:
    """Writes each pod's file in place, since a mount holds on to the file and not to its name."""
    lines = [f"mkdir -p {HOSTS_FOLDER}"]
    for pod in filter(links, members):
        path = f"{HOSTS_FOLDER}/{pod['metadata']['name']}"
        text = _hosts(pod, members)
        lines.append(f"printf %s {shlex.quote(text)} 1<>{path}; truncate -s {len(text.encode())} {path}")
    return "\n".join(lines)


def _hosts(pod: Json, members: list[Json]) -> str:
    """A process may start before its address is known. A server can listen at 0.0.0.0, and a client reach it there."""
    own = pods.address(pod) or "0.0.0.0"
    entries = [("127.0.0.1", "localhost"), ("::1", "localhost ip6-localhost"), (own, pod["spec"]["hostname"])]
    entries += [(address, name) for name, address in json.loads(objects.annotation(pod, HOSTS) or "{}").items()]
    networks = {each["id"] for each in links(pod).values()}
    for other in members:
        names = [host for each in links(other).values() if each["id"] in networks for host in each["hosts"]]
        address = own if other is pod else pods.address(other)
        if names and address:
            entries += [(address, name) for name in dict.fromkeys([*names, other["spec"]["hostname"]])]
    return "".join(f"{address} {name}\n" for address, name in dict.fromkeys(entries))


def _policy(metadata: Json, selector: Json, ingress: list[Json], egress: list[Json]) -> Json:
    rules = {"policyTypes": ["Ingress", "Egress"], "ingress": ingress, "egress": egress}
    return {"metadata": metadata, "spec": {"podSelector": selector, **rules}}
