"""Uses the app a step at a time, logged in as the contract's checks log in, and judges nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.checks import logins
from orchestrator.checks.attempt import Attempt, Failed, listed
from orchestrator.checks.runner import Checker
from orchestrator.checks.target import Target
from orchestrator.contract.checks import Check, Kind
from orchestrator.contract.scalars import map_scalars
from orchestrator.contract.section import Invalid, suggest
from orchestrator.core.errors import OrchError

if TYPE_CHECKING:
    from orchestrator.checks.chromium import Chromium, View
    from orchestrator.checks.client import Client

_SNAPSHOT_CHARACTERS = 12_000
_NO_EFFECT = "The click had no effect: no request was sent, and the page reads as it did."


class Explorer(Checker):
    """The browser and the HTTP client each log in when they are first used. What the caller gives is never expanded."""

    def __init__(self, target: Target, checks: Sequence[Check]) -> None:
        """With no `checks`, it stays logged out."""
        super().__init__(target)
        self._checks = checks
        self._entered: set[Kind] = set()
        self._notices: list[str] = []

    def screenshot(self, service: str, path: str | None, name: str) -> Path:
        """Saves a picture of the page at `path`, or else of the one that is open."""
        opening = [] if path is None else [{"goto": _literal(path)}]
        check = _check(service=service, browser=[*opening, {"screenshot": name}])
        self._prepare_page(check)
        outcome = self.run(check, judge=False)
        if not outcome.passed:
            message = f"The screenshot failed: {outcome.summary}."
            raise OrchError("not-ready", message, "Run `orch health`.", output=outcome.evidence)
        return outcome.screenshots[0]

    def act(self, step: Mapping[str, object], service: str, timeout: float) -> str:
        """Takes one of a browser check's steps, and describes what happened and the page that it left."""
        check = _check(service=service, timeout=timeout, browser=[step if "press" in step else _literal(step)])
        self._prepare_page(check)
        before = self._look() if "click" in step else None
        outcome = self.run(check, judge=False)
        if not outcome.passed:
            repair = "Call `health`." if "goto" in step else "Name what the snapshot shows, by its text or as `ref=e7`."
            raise OrchError("not-ready", f"{outcome.summary}.", repair, output=self.describe())
        view = self._look(settle=True)
        activity = self._browser().log.activity
        if before and view.reads_as(before) and not (activity.requests.count or activity.failed_requests.count):
            self._notices.append(_NO_EFFECT)
        return self._report(view, 0)

    def describe(self, start: int = 0) -> str:
        """The open page from this character on, and what has happened since it was last described."""
        self._require_page()
        return self._report(self._look(), start)

    def request(self, http: Mapping[str, object], service: str, timeout: float) -> str:
        """Sends what an `http` check would, and gives the whole exchange."""
        check = _check(service=service, timeout=timeout, http=_literal(http))
        assert check.http
        self._require_service(service)
        self._enter("http")
        captures = {name for each in logins.replay(self._checks, "http") for name in each.capture}
        if captures <= self._session.captured.keys():
            headers = logins.credential_headers(self._checks, service) | check.http.headers
            check = check.model_copy(update={"http": check.http.model_copy(update={"headers": headers})})
        outcome = self.run(check, judge=False)
        if not outcome.passed:
            repair = "Correct the request, or call `health` if the app does not answer."
            raise OrchError("not-ready", f"The request failed: {outcome.summary}.", repair, output=outcome.evidence)
        return "\n".join([*self.take_notices(), outcome.evidence])

    def _prepare_page(self, check: Check) -> None:
        if check.browser and check.browser[0].goto:
            self._require_service(check.service)
            self._enter("browser")
        else:
            self._require_page()

    def _require_service(self, service: str) -> None:
        if service not in self._target.urls:
            repair = suggest(service, self._target.urls) if self._target.urls else "Give it a `port` in the contract."
            raise OrchError("not-found", f"The environment runs no web service called {service}.", repair)

    def _require_page(self) -> None:
        if "browser" not in self._entered:
            raise OrchError("usage", "No page is open.", "Call `browser_open`.")

    def _enter(self, kind: Kind) -> None:
        """Logs in once, by a check of this kind, or else with the other kind's cookies."""
        if kind in self._entered:
            return
        other: Kind = "http" if kind == "browser" else "browser"
        try:
            if own := logins.replay(self._checks, kind):
                self._log_in(own)
            elif logins.replay(self._checks, other):
                self._borrow_cookies(other)
            elif self._checks:
                self._notices.append("Not logged in, as no `http` or `browser` check logs in.")
        except Failed as failure:  # It does not stop the caller, who may be looking for its cause.
            self._notices.append(f"Perhaps not logged in, as {failure}.")
        self._entered.add(kind)

    def _log_in(self, checks: Sequence[Check]) -> None:
        for check in checks:
            outcome = self.run(check)
            if not outcome.passed:
                raise Failed(f"the check {check.name} failed: {outcome.summary}")
        if checks[-1].browser:
            self._look(settle=True)  # A script may still be storing the login.
            self._browser().log.take()

    def _borrow_cookies(self, lender: Kind) -> None:
        self._enter(lender)
        jars: dict[Kind, Client | Chromium] = {"http": self._client, "browser": self._browser()}
        cookies = jars.pop(lender).cookies()
        for borrower in jars.values():
            borrower.add_cookies(cookies)
        if not cookies:
            self._notices.append(f"Not logged in, as only `{lender}` checks log in, and they get no cookie.")

    def _look(self, *, settle: bool = False) -> View:
        try:
            return self._browser().look(settle=settle)
        except (Failed, TimeoutError) as error:
            repair = "Call `browser_open` with `session: logged-in`, which starts a new browser."
            raise OrchError("not-ready", "The page does not respond.", repair, output=str(error)) from error

    def _report(self, view: View, start: int) -> str:
        attempt = Attempt(Check.model_construct(), self._target, self._session)
        activity = self._browser().log.take()
        lines = [attempt.brief(f"At {view.url}: {view.title}", 600), *self.take_notices()]
        lines += listed(attempt, [*activity.problems, activity.dialogs, activity.requests])
        if not activity.problems:
            lines.append("No console errors and no failed requests.")
        snapshot = attempt.hide(view.snapshot)
        end = start + _SNAPSHOT_CHARACTERS
        rest = [f"[The page goes on: call `browser_snapshot` with start={end}]"] if snapshot[end:] else []
        return "\n".join([*lines, "", snapshot[start:end], *rest])

    def take_notices(self) -> list[str]:
        """What has not yet been reported, such as a login that failed."""
        notices = self._notices
        self._notices = []
        return notices


def _literal(value: object) -> object:
    return map_scalars(lambda scalar: scalar.replace("$", "$$") if isinstance(scalar, str) else scalar, value)


def _check(**keys: object) -> Check:
    try:
        return Check.read({"name": "look", **keys})
    except Invalid as mistake:
        subject = f"`{mistake.path[-1]}`" if mistake.path else "It"
        raise OrchError("usage", f"{subject} {mistake}.", mistake.repair or "Correct it, and try again.") from mistake
