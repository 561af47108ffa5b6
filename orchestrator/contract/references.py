"""The rules that span sections: names are unique, and what is named exists."""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from orchestrator.contract.checks import BUILT_IN, Check
from orchestrator.contract.section import Invalid, suggest
from orchestrator.contract.services import Service

RESERVED = ("app", "db", "builder", "step", "reader", "sealed")
"""The roles of orch's own containers and networks."""


def _repeated(names: Iterable[str]) -> list[int]:
    """Where a name was seen before. Case does not count, as names become host names and file names."""
    first: dict[str, int] = {}
    return [index for index, name in enumerate(names) if first.setdefault(name.lower(), index) != index]


def validate_unique(names: Iterable[str], what: str, key: str, *path: str) -> None:
    """`names` are under `key` in the items of the list at `path`."""
    if repeats := _repeated(names):
        raise Invalid(f"is the name of an earlier {what}", *path, repeats[0], key, repair="Rename one of them.")


def validate_service_names(names: Mapping[str, Service]) -> None:
    for name in names:
        if name.lower() in RESERVED:
            raise Invalid("has a name that orch keeps for itself", "services", name, repair="Rename the service.")
    if repeats := _repeated(name.replace("-", "_") for name in names):
        message = "would share its `<SERVICE>_URL` with an earlier service"
        raise Invalid(message, "services", list(names)[repeats[0]], repair="Rename one of them.")


def validate_dependencies(services: Mapping[str, Service]) -> None:
    def place(name: str) -> tuple[str, ...]:
        return ("app", "depends_on") if name == "app" else ("services", name, "depends_on")

    for name, service in services.items():
        for target in service.depends_on:
            if target != "db" and target not in services:
                raise Invalid("names no service", *place(name), target, repair=suggest(target, [*services, "db"]))
    try:
        TopologicalSorter({name: service.depends_on for name, service in services.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise Invalid(f"is a cycle: {' -> '.join(cycle)}", *place(cycle[0]), repair="Remove one link.") from error


def validate_checks(checks: Sequence[Check], services: Mapping[str, Service], *path: str) -> None:
    validate_unique([each.name for each in checks], "check", "name", *path)
    for index, each in enumerate(checks):
        if each.name.lower() in BUILT_IN:
            raise Invalid("is the name of a built-in check", *path, index, "name", repair="Rename the check.")
        service = services.get(each.service)
        if service is None and each.service != "db":
            raise Invalid("names no service", *path, index, "service", repair=suggest(each.service, [*services, "db"]))
        if each.kind in ("http", "browser") and each.service != "app" and not (service and service.port):
            raise Invalid("names a service with no HTTP `port`", *path, index, "service")
