"""The ports and addresses of one environment. Pure."""

from collections.abc import Collection, Mapping, Sequence
from itertools import count

from orchestrator.core.identity import digest
from orchestrator.plan.variables import Published

PORTS = range(20000, 32000)
"""Below the ephemeral range, from which the system could hand our port to any outgoing connection."""
_OTHERS_PORTS = (22000, 24678, 26257, 26379, 27017, 27018, 27019, 28015)
"""The usual ones of Syncthing, Vite, CockroachDB, Redis Sentinel, MongoDB and RethinkDB, which may start later."""

Ports = dict[str, dict[int, int]]
"""For each service, where its ports are published."""


def choose_ports(
    name: str, wanted: Mapping[str, Sequence[int]], live: Mapping[str, Published], taken: Collection[int]
) -> Ports:
    """Keeps the ports in use, and derives the others from `name`. Only the engine's bind proves that one is free."""
    kept = {(role, port): host for role, facts in live.items() for port, host in facts.ports if host not in taken}
    used = {*_OTHERS_PORTS, *taken, *kept.values()}

    def choose(role: str, port: int) -> int:
        candidates = (PORTS[int(digest(name, role, port, attempt), 16) % len(PORTS)] for attempt in count())
        used.add(chosen := kept.get((role, port)) or next(each for each in candidates if each not in used))
        return chosen

    return {role: {port: choose(role, port) for port in ports} for role, ports in wanted.items()}


def url(environment: str, role: str, scheme: str, port: int, published: int) -> str:
    """A web service's address for people, or another service's address on the network.

    The host name is the environment's own because browsers share cookies across the ports of one host.
    """
    if scheme == "http":
        return f"http://{environment}.localhost:{published}"
    return f"{scheme}://{role}:{port}"
