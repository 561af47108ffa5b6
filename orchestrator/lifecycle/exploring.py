"""Looks at a live environment without judging it: a picture, one check, or a session that an agent drives."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from orchestrator.checks import logins
from orchestrator.checks.explorer import Explorer
from orchestrator.checks.runner import Checker
from orchestrator.checks.target import Outcome, Target
from orchestrator.contract.section import suggest
from orchestrator.core import state
from orchestrator.core.errors import OrchError
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.checking import target_for
from orchestrator.lifecycle.health import without_receipt
from orchestrator.lifecycle.request import Request
from orchestrator.runtime.access import Access
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.inventory import Inventory


def screenshot(
    handle: Handle, request_for: Callable[[Worktree], Request], service: str, page: str, name: str | None
) -> Path:
    """It is taken with the environment's own browser profile. The caller holds the lock."""
    began = time.monotonic()
    owned = handle.existing()
    with _target(handle, owned) as target:
        try:
            request = request_for(handle.worktree(owned))
            explorer = Explorer(_with_variables(target, handle, owned, request), request.contract.contract.verify)
        except OrchError as error:  # A page can be seen while the contract is being edited.
            handle.emit("note", f"Not logged in: {error.message}")
            explorer = Explorer(target, [])
        with explorer:
            file = explorer.screenshot(service, page, name or state.stamp())
    for notice in explorer.take_notices():
        handle.emit("note", notice)
    trace_picture(handle, f"{service} {page}", file, time.monotonic() - began)
    return file


def trace_picture(handle: Handle, subject: str, file: Path, seconds: float = 0) -> None:
    shots = [file.relative_to(handle.folder.path).as_posix()]
    handle.folder.trace("screenshot", handle.mask(subject), "saved", seconds=seconds, screenshots=shots)


def one_check(handle: Handle, request: Request, name: str) -> dict[str, Outcome]:
    """Runs it after those that it starts from, as far as the first failure. No receipt is written."""
    checks = {check.name: check for check in request.contract.contract.verify}
    if name not in checks:
        repair = suggest(name, checks) if checks else "Add it to `verify`."
        raise OrchError("usage", f"The contract has no check called {name}.", repair)
    outcomes = {}
    with handle.locked():
        owned = handle.existing()
        with _target(handle, owned) as target, Checker(_with_variables(target, handle, owned, request)) as checker:
            for check in [*logins.prerequisites(list(checks.values()), checks[name]), checks[name]]:
                outcomes[check.name] = checker.run(check)
                if not outcomes[check.name].passed:
                    break
    return outcomes


class Exploration:
    """Keeps one explorer from call to call, for as long as the same containers run."""

    def __init__(self, handle: Handle, request: Request) -> None:
        self._handle = handle
        self._request = request
        self._logged_in = True
        self._containers: set[str] = set()
        self._explorer: Explorer | None = None
        self._open = ExitStack()

    @contextmanager
    def resumed(self, *, logged_in: bool | None = None) -> Iterator[Explorer]:
        """Holds the environment's lock. Given `logged_in`, it starts afresh."""
        handle = self._handle
        with handle.locked():
            owned = handle.existing()
            containers = {resource.id for resource in owned.services.values() if resource.running}
            if logged_in is not None or containers != self._containers:
                self.close()
            self._containers = containers
            if logged_in is not None:
                self._logged_in = logged_in
            handle.learn_dotenv()
            self._explorer = self._explorer or self._start(owned)
            yield self._explorer

    def close(self) -> None:
        self._explorer = None
        self._open.close()

    def _start(self, owned: Inventory) -> Explorer:
        target = self._open.enter_context(_target(self._handle, owned))
        target = replace(_with_variables(target, self._handle, owned, self._request), is_driven=True)
        checks = self._request.contract.contract.verify if self._logged_in else []
        return self._open.enter_context(Explorer(target, checks))


@contextmanager
def _target(handle: Handle, owned: Inventory) -> Iterator[Target]:
    """A stopped service is left out, as its port may have gone to another program."""
    handle.learn_secrets(owned)
    handle.folder.create()
    web = {role: facts.web_url for role, facts in owned.facts.items() if facts.web_url}
    urls = {role: url for role, url in web.items() if owned.services[role].running}
    if web and not urls:
        raise OrchError("not-ready", f"No web service of {handle.id} is running.", f"orch repair {handle.id}")
    with closing(Access(handle.runtime, lambda: owned)) as access:
        yield target_for(handle, access, urls, {})


def _with_variables(target: Target, handle: Handle, owned: Inventory, request: Request) -> Target:
    with without_receipt(handle, handle.worktree(owned), request) as parts:
        return replace(target, variables=parts.plan.real.known())
