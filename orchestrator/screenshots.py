"""`screenshot`: a picture of one page, taken with the environment's own browser profile."""

import time
from pathlib import Path

from orchestrator import state
from orchestrator.access import Access
from orchestrator.checks.runner import Checker
from orchestrator.inventory import Holding
from orchestrator.lifecycle.verify import target_of
from orchestrator.site import Site


def take(site: Site, holding: Holding, access: Access, service: str, page: str, name: str | None) -> Path:
    access.published(service)  # It says what is wrong with the service's name.
    urls = {role: facts.web_url for role, facts in holding.facts.items() if facts.web_url}
    began = time.monotonic()
    site.folder.create()
    with Checker(target_of(site, access, urls, {})) as checker:
        file = checker.screenshot(service, page, name or state.stamp())
    shots = [file.relative_to(site.folder.path).as_posix()]
    site.folder.trace(
        "screenshot", site.mask(f"{service} {page}"), "saved", seconds=time.monotonic() - began, screenshots=shots
    )
    return file
