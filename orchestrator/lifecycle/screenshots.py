"""`screenshot`: a picture of one page, taken with the environment's own browser profile."""

import time
from pathlib import Path

from orchestrator.checks.runner import Checker
from orchestrator.core import state
from orchestrator.lifecycle.phases.verify import target_of
from orchestrator.runtime.access import Access
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.inventory import Inventory


def take(handle: Handle, owned: Inventory, access: Access, service: str, page: str, name: str | None) -> Path:
    access.published(service)  # It says what is wrong with the service's name.
    urls = {role: facts.web_url for role, facts in owned.facts.items() if facts.web_url}
    began = time.monotonic()
    handle.folder.create()
    with Checker(target_of(handle, access, urls, {})) as checker:
        file = checker.screenshot(service, page, name or state.stamp())
    shots = [file.relative_to(handle.folder.path).as_posix()]
    handle.folder.trace(
        "screenshot", handle.mask(f"{service} {page}"), "saved", seconds=time.monotonic() - began, screenshots=shots
    )
    return file
