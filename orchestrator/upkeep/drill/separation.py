"""Shows that two environments share nothing and cannot reach each other. All is read back from the engine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from orchestrator.checks.target import Outcome
from orchestrator.core import concurrency
from orchestrator.core.receipt import ResourceMap
from orchestrator.core.roles import APP, DATABASE, NETWORK
from orchestrator.runtime.knocking import open_doors
from orchestrator.upkeep.drill.side import Side

CONNECT_SECONDS = 2


def shares_nothing(sides: Sequence[Side], maps: Sequence[ResourceMap]) -> Outcome:
    first, second = (set(_resources(side, planned)) for side, planned in zip(sides, maps, strict=True))
    lines = [f"{side.name}: {each}" for side, own in zip(sides, (first, second), strict=True) for each in sorted(own)]
    evidence = "\n".join(lines)
    if shared := sorted(first & second):
        return Outcome(False, f"both have the {', '.join(shared)}", evidence)
    return Outcome(True, f"{len(first)} and {len(second)} resources, none in common", evidence)


def _resources(side: Side, planned: ResourceMap) -> Iterator[str]:
    """Those in its resource map, and those that its containers really have."""
    yield f"network {planned.network.name}"
    if planned.network.subnet:
        yield f"subnet {planned.network.subnet}"
    yield from (f"volume {name}" for name in planned.volumes)
    yield from (f"path {path}" for path in planned.paths.values())
    yield from (f"URL {url}" for url in planned.urls.values())
    for container in planned.containers.values():
        yield f"container {container.name}"
        yield from (f"port {port}" for port in container.ports.values())
    for state in side.states().values():
        yield f"container {state.name}"
        yield from (f"network {name}" for name in state.links)
        for mount in state.mounts:
            if mount.kind != "tmpfs" and not mount.read_only:  # Both read the frozen layers of one snapshot.
                yield f"volume {mount.source}" if mount.kind == "volume" else f"path {PurePosixPath(mount.source)}"


@dataclass(frozen=True)
class _Door:
    """A way into a service."""

    role: str
    host: str
    port: int
    is_published: bool = False

    def seen_from(self, gateway: str) -> str:
        """A container finds a port that is published on all addresses at its own network's gateway."""
        return f"{gateway if self.host == '0.0.0.0' else self.host}:{self.port}"


def cannot_reach(sides: Sequence[Side]) -> Outcome:
    """Each side tries the doors of both. Its own must open, or a closed one would prove nothing."""
    doors = {side: list(_doors(side)) for side in sides}
    every = [door for own in doors.values() for door in own]
    problems = []
    lines = []
    for side, opened in zip(sides, concurrency.each(lambda side: _knock(side, every), sides), strict=True):
        for owner, door in ((owner, door) for owner, own in doors.items() for door in own):
            where = f"{owner.name}'s {door.role} at {door.host}:{door.port}"
            lines.append(f"{side.name} to {where}: {'connected' if door in opened else 'no connection'}")
            if owner is not side and door in opened:
                problems.append(f"{side.name} reaches {where}")
        answered = {door.role for door in doors[side] if door in opened and not door.is_published}
        problems += [f"{side.name} cannot reach its own {role}" for role in (APP, DATABASE) if role not in answered]
    summary = "; ".join(problems) or f"{len(every)} attempts failed, while each reached its own app and database"
    return Outcome(not problems, summary, "\n".join(lines))


def _doors(side: Side) -> Iterator[_Door]:
    for role, state in side.states().items():
        for port, bindings in state.published.items():
            yield from (_Door(role, address, port) for address in state.addresses)
            yield from (_Door(role, host, number, is_published=True) for host, number in bindings)


def _knock(side: Side, doors: Sequence[_Door]) -> set[_Door]:
    """The doors that open from the database's container, the one whose image is known to have bash."""
    database = side.states()[DATABASE]
    link = database.links.get(side.handle.existing().owner.name(NETWORK))
    gateway = link.gateway if link else ""
    opened = open_doors(side.handle.runtime, database.id, [door.seen_from(gateway) for door in doors], CONNECT_SECONDS)
    return {door for door in doors if door.seen_from(gateway) in opened}
