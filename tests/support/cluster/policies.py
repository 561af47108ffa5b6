"""Turns NetworkPolicies into a node's nftables rules."""

from dataclasses import dataclass

DIRECTIONS = {"Egress": ("saddr", "daddr", "to"), "Ingress": ("daddr", "saddr", "from")}
"""Which address of a packet is the selected pod's, which is its peer's, and where a rule lists the peers."""


@dataclass(frozen=True)
class Pod:
    address: str
    node: str
    namespace: str
    labels: dict
    ports: tuple = ()
    """Its containers' ports, as the API has them."""


def ruleset(node, policies, pods, namespaces):
    """What `nft -f` takes to replace the node's rules at once. `namespaces` has the labels of each."""
    lines = ["table ip policies", "delete table ip policies", "table ip policies {"]
    for direction in DIRECTIONS:
        # A packet must pass both chains. By now, one for a Service has the address of a pod.
        lines += [f"chain {direction} {{", "type filter hook forward priority filter"]
        lines += ["ct state established,related accept", *_chain(direction, node, policies, pods, namespaces), "}"]
    return "\n".join([*lines, "}\n"])


def matches(selector, labels):
    wanted = selector.get("matchLabels", {}).items()
    return wanted <= labels.items() and all(_holds(term, labels) for term in selector.get("matchExpressions", []))


def _holds(term, labels):
    value = labels.get(term["key"])
    listed = value in term.get("values", [])
    outcomes = {"In": listed, "NotIn": not listed, "Exists": value is not None, "DoesNotExist": value is None}
    return outcomes[term["operator"]]


def _chain(direction, node, policies, pods, namespaces):
    own_side, peer_side, peers_key = DIRECTIONS[direction]
    local = [pod for pod in pods if pod.node == node]
    isolated = []
    for policy in policies:
        spec = policy["spec"]
        namespace = policy["metadata"]["namespace"]
        selected = [pod for pod in local if pod.namespace == namespace and matches(spec["podSelector"], pod.labels)]
        if not selected or direction not in spec["policyTypes"]:
            continue
        isolated += selected
        for rule in spec.get(direction.lower(), []):
            peers = list(_peers(peer_side, rule.get(peers_key), namespace, pods, namespaces))
            for port in _ports(rule.get("ports"), pods):
                yield from (f"{_among(own_side, selected)} {peer} {port} accept" for peer in peers)
    if isolated:
        yield f"{_among(own_side, isolated)} drop"


def _peers(side, peers, namespace, pods, namespaces):
    if not peers:
        yield ""
        return
    for peer in peers:
        if "ipBlock" in peer:
            block = peer["ipBlock"]
            if ":" not in block["cidr"]:
                yield " ".join([f"ip {side} {block['cidr']}", *(f"ip {side} != {x}" for x in block.get("except", []))])
            continue
        within = {namespace}
        if "namespaceSelector" in peer:
            within = {name for name, labels in namespaces.items() if matches(peer["namespaceSelector"], labels)}
        chosen = [pod for pod in pods if pod.namespace in within and matches(peer.get("podSelector", {}), pod.labels)]
        if chosen:
            yield _among(side, chosen)


def _ports(ports, pods):
    if not ports:
        yield ""
        return
    for port in ports:
        protocol = port["protocol"].lower()
        number = port.get("port")
        if number is None:
            yield f"meta l4proto {protocol}"
        elif isinstance(number, str):
            yield from _named_port(number, port["protocol"], pods)
        elif port.get("endPort", number) == number:
            yield f"{protocol} dport {number}"
        else:
            yield f"{protocol} dport {number}-{port['endPort']}"


def _named_port(name, protocol, pods):
    pairs = {
        f"{pod.address} . {port['containerPort']}"
        for pod in pods
        for port in pod.ports
        if port.get("name") == name and port["protocol"] == protocol
    }
    if pairs:
        yield f"ip daddr . {protocol.lower()} dport {{ {', '.join(sorted(pairs))} }}"


def _among(side, pods):
    return f"ip {side} {{ {', '.join(sorted({pod.address for pod in pods}))} }}"
