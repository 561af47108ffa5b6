"""Points the contract's checks at one environment."""

from collections.abc import Mapping

from orchestrator.checks.runner import Checker
from orchestrator.checks.target import Target
from orchestrator.runtime.access import Access
from orchestrator.runtime.handle import Handle


def target_for(handle: Handle, access: Access, urls: Mapping[str, str], known: Mapping[str, str]) -> Target:
    folders = (handle.folder.path / "browser", handle.folder.path / "screenshots")
    return Target(urls, access.address, access.connect, access.run, known, *folders, mask=handle.mask)


def checker_for(handle: Handle, access: Access, urls: Mapping[str, str], known: Mapping[str, str]) -> Checker:
    return Checker(target_for(handle, access, urls, known))
