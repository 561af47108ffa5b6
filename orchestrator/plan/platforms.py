"""The platforms that a contract asks of its images."""

from collections.abc import Mapping

from orchestrator.contract.services import Database, Service
from orchestrator.core.errors import OrchError
from orchestrator.plan.plan import Plan

_SPELLINGS = {"x86_64": "amd64", "aarch64": "arm64", "i386": "386"}


def of_named_images(plan: Plan) -> Mapping[str, str]:
    """By the image's name, for those that run as they are. A name stands for one image on the engine."""
    wanted: dict[str, str] = {}
    specs: list[Database | Service] = [plan.contract.database, *(service.spec for service in plan.services.values())]
    for spec in specs:
        if spec.build or not (spec.image and spec.platform):
            continue
        if not fits(wanted.setdefault(spec.image, spec.platform), spec.platform):
            message = f"{spec.image} is asked for as both {wanted[spec.image]} and {spec.platform}."
            raise OrchError("invalid-contract", message, "Give the services that run it one `platform`.")
    return wanted


def fits(found: str, wanted: str | None) -> bool:
    """Compares the system and the architecture, as far as both give them."""
    parts = ([_SPELLINGS.get(part, part) for part in each.split("/")[:2] if part] for each in (found, wanted or ""))
    return all(one == other for one, other in zip(*parts, strict=False))
