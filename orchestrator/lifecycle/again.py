"""What `restart`, `migrate` and `seed` ask of `up`: one part done again, although it is up to date."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.core.errors import OrchError
from orchestrator.core.roles import APP, DATABASE
from orchestrator.lifecycle.request import Request
from orchestrator.runtime.inventory import Inventory


def restarting(request: Request, owned: Inventory, roles: Sequence[str]) -> Request:
    """With no `roles`, those that keep running the project's code."""
    known = sorted({APP, DATABASE, *request.contract.contract.services})
    if unknown := [role for role in roles if role not in known]:
        message = f"The contract has no service called {unknown[0]}. It has: {', '.join(known)}."
        raise OrchError("not-found", message, "Name one of those.")
    code = [role for role, facts in owned.facts.items() if facts.code and not facts.once]
    return replace(request, restart=roles or code)


def migrating(request: Request) -> Request:
    require_step(request, "migrate")
    return replace(request, migrate=True)


def require_step(request: Request, name: str) -> None:
    if not getattr(request.contract.contract, name):
        raise OrchError("usage", f"The contract has no `{name}` step.", f"Add one to {request.contract.path.name}.")
