"""Points the contract's checks, and `screenshot`, at one environment."""

import time
from collections.abc import Mapping
from pathlib import Path

from orchestrator.checks.runner import Checker
from orchestrator.checks.target import Target
from orchestrator.core import state
from orchestrator.runtime.access import Access
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.inventory import Inventory


def checker_for(handle: Handle, access: Access, urls: Mapping[str, str], known: Mapping[str, str]) -> Checker:
    folders = (handle.folder.path / "browser", handle.folder.path / "screenshots")
    return Checker(Target(urls, access.address, access.connect, access.run, known, *folders, mask=handle.mask))


def screenshot(handle: Handle, owned: Inventory, access: Access, service: str, page: str, name: str | None) -> Path:
    """It is taken with the environment's own browser profile."""
    access.published(service)  # It says what is wrong with the service's name.
    urls = {role: facts.web_url for role, facts in owned.facts.items() if facts.web_url}
    began = time.monotonic()
    handle.folder.create()
    with checker_for(handle, access, urls, {}) as checker:
        file = checker.screenshot(service, page, name or state.stamp())
    shots = [file.relative_to(handle.folder.path).as_posix()]
    subject = handle.mask(f"{service} {page}")
    handle.folder.trace("screenshot", subject, "saved", seconds=time.monotonic() - began, screenshots=shots)
    return file
