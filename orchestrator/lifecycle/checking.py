"""Points the contract's checks at one environment."""

from collections.abc import Mapping
from pathlib import Path

from orchestrator.checks.runner import Checker
from orchestrator.checks.target import Target
from orchestrator.runtime.access import Access
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.inventory import Inventory


def target_for(handle: Handle, access: Access, urls: Mapping[str, str], known: Mapping[str, str]) -> Target:
    folders = (handle.folder.path / "browser", handle.folder.path / "screenshots")
    return Target(urls, access.address, access.connect, access.run, known, *folders, mask=handle.mask)


def checker_for(handle: Handle, access: Access, urls: Mapping[str, str], known: Mapping[str, str]) -> Checker:
    return Checker(target_for(handle, access, urls, known))


def screenshot(handle: Handle, owned: Inventory, access: Access, service: str, page: str, name: str | None) -> Path:
    from orchestrator.contract.loader import load
    from orchestrator.lifecycle import exploring
    from orchestrator.lifecycle.request import Request

    aside = owned.owner.purpose == "aside"
    return exploring.screenshot(handle, lambda worktree: Request(load(worktree.path), aside), service, page, name)
