"""Tries drafts until one is ready. Each try is a new environment on a copy of the files, and is removed after it."""

import os
from collections.abc import Iterator
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, field, replace

from orchestrator.api import Environment
from orchestrator.core.diagnosis import diagnose
from orchestrator.core.errors import Code, OrchError
from orchestrator.core.events import Event, Listener
from orchestrator.core.receipt import Receipt
from orchestrator.core.roles import APP
from orchestrator.scaffold import accounts, routes
from orchestrator.scaffold.additions import Additions
from orchestrator.scaffold.contract_file import ContractFile
from orchestrator.scaffold.draft import Draft
from orchestrator.scaffold.verify import account_row, listing
from orchestrator.scaffold.verify.exploring import Findings, explore
from orchestrator.scaffold.verify.mending import mend
from orchestrator.scaffold.verify.site import Site, place

MAX_TRIES = 30
_PAUSE = 1.0
"""The seconds between requests to an app that has answered 429."""
_STAGES: tuple[Code, ...] = (
    "invalid-contract",
    "runtime-missing",
    "download-failed",
    "lockfile-mismatch",
    "install-failed",
    "migration-failed",
    "seed-failed",
    "start-failed",
    "not-ready",
    "isolation-failed",
)
"""The failures that another contract might not have, by how far the run got."""


def best_of(
    drafts: Iterator[Draft], file: ContractFile, additions: Additions, listener: Listener
) -> tuple[Draft, OrchError | None]:
    """The first that proves a login or has none; or else the one that got furthest, with its failure if it has one."""
    outcomes: list[_Outcome] = []
    for draft in drafts:
        if draft.starter == "blank":
            message = "No Compose file, Dockerfile or known framework runs the app, so there is nothing to try."
            raise OrchError("usage", message, "Run `orch init` for a contract to fill in.")
        listener(Event("note", f"Trying the `{draft.starter}` starter."))
        trial = _Trial(draft, file, additions, listener)
        outcome = trial.run()
        outcomes.append(outcome)
        if outcome.error:
            listener(Event("note", f"The `{draft.starter}` starter failed: {outcome.error.message}"))
        elif draft.proved_login or not trial.has_seen_login:
            break
    best = _furthest(outcomes)
    additions.undo()
    for name, text in best.texts.items():
        additions.add(name, text, is_ours=True)
    if best.error:
        return best.draft, _for_the_user(best.error)
    for each in outcomes:
        if each.error:
            best.draft.guessed.append(f"The `{each.draft.starter}` starter failed here: {each.error.message}")
    return best.draft, None


@dataclass(frozen=True)
class _Outcome:
    draft: Draft
    error: OrchError | None
    texts: dict[str, str]
    """The files that it added."""

    def rank(self) -> tuple[int, bool]:
        return (_STAGES.index(self.error.code) if self.error else len(_STAGES), bool(self.draft.proved_login))


def _furthest(outcomes: list[_Outcome]) -> _Outcome:
    """Of equals, the last."""
    return max(reversed(outcomes), key=_Outcome.rank)


def _for_the_user(error: OrchError) -> OrchError:
    """Its environment is gone, so the next step cannot be one that looks into it."""
    cause = diagnose(error.output)
    repair = error.repair
    if cause:
        repair = f"{cause.repair}, then run `orch up`."
    elif "init-" in repair:
        repair = "Run `orch up`, which fails the same way and keeps the environment and its logs to look into."
    failure = OrchError(error.code, error.message, repair, output=error.output)
    failure.phase = error.phase
    return failure


@dataclass
class _Trial:
    draft: Draft
    file: ContractFile
    additions: Additions
    listener: Listener
    has_seen_login: bool = False
    _pause: float = 0
    _seeds: set[str] = field(default_factory=set)
    _has_changed: bool = False
    """Whether the last try changed the draft or the pace, so that another is due."""

    def run(self) -> _Outcome:
        """A repair may make things worse, so a failure is that of the try which got furthest."""
        failures = []
        for _ in range(MAX_TRIES):
            self._has_changed = False
            try:
                self._try()
            except OrchError as error:
                if error.code not in _STAGES:
                    raise
                failures.append(self._outcome(error))
                if not mend(self.draft, self.additions, error):
                    return _furthest(failures)
                self.listener(Event("note", f"Mending the contract after: {error.message}"))
            else:
                if not self._has_changed:
                    return self._outcome(None)
        message = f"The contract was still changing after {MAX_TRIES} tries."
        return self._outcome(OrchError("not-ready", message, "orch up"))

    def _outcome(self, error: OrchError | None) -> _Outcome:
        draft = replace(self.draft, template=deepcopy(self.draft.template))
        return _Outcome(draft, error, dict(self.additions.texts))

    def _try(self) -> None:
        name = f"init-{os.urandom(3).hex()}"
        contract = self.file.load(self.draft.template)
        root = self.additions.root
        with closing(Environment(name, folder=root, listener=self._pass_on, aside=True, contract=contract)) as made:
            try:
                self._bring_up(made)
            finally:
                if made.handle.inventory():
                    made.down()

    def _pass_on(self, event: Event) -> None:
        if event.kind != "note":  # Its notes give advice on an environment that is about to go.
            self.listener(event)

    def _bring_up(self, environment: Environment) -> None:
        try:
            receipt = environment.up()
        except OrchError as error:
            if error.receipt and _is_serving(error.receipt):
                self._look_round(environment, error.receipt)
            if self._has_changed:
                return
            if error.code == "isolation-failed":  # No check reaches the database if the login is what is broken.
                error.message = f"{error.message} {self.draft.login_todo}".strip()
            raise
        else:
            self._look_round(environment, receipt)

    def _look_round(self, environment: Environment, receipt: Receipt) -> None:
        draft = self.draft
        if not receipt.resources or APP not in receipt.resources.urls:
            raise OrchError("not-ready", "The app has no web address.", "Give it a `port` in the contract.")
        site = Site.of(environment, receipt.resources.urls[APP], self._pause)
        findings = explore(site, draft, listing.paths(environment, draft))
        if site.is_throttled and not findings.is_logged_in and not self._pause:
            self._pause = _PAUSE
            self._has_changed = True
            return
        self.has_seen_login = findings.login_page is not None
        error = _broken(environment, site, findings) if findings.broken or not findings.checks else None
        self._has_changed = bool(error and mend(draft, self.additions, error))
        if not self._has_changed and not findings.is_logged_in:
            self._try_another_seed(environment, findings)
        if self._has_changed:
            return
        if error and (not findings.checks or findings.login_page is None):
            raise error
        remark = error.message if error else ""
        if findings.checks != draft.template.get("verify"):
            self._has_changed = True
            routes.set_checks(draft, findings.checks, logs_in=findings.is_logged_in)
        draft.proved_login = findings.login_page if findings.is_logged_in else None
        draft.login_todo = f"{remark} {_what_is_left(findings)}".strip()

    def _try_another_seed(self, environment: Environment, findings: Findings) -> None:
        seeds = findings.sign_ups
        if findings.login_page and self.draft.is_python:
            with environment.connect() as connection:
                seeds = [*seeds, *filter(None, account_row.seeds(connection, self.draft))]
        new = [seed for seed in seeds if seed not in self._seeds]
        self._seeds.update(new)
        self.draft.seeds = self.draft.seeds + new if findings.login_page else []
        self._has_changed = accounts.next_seed(self.draft)


def _is_serving(receipt: Receipt) -> bool:
    return any(check.name == "source" and check.status == "passed" for check in receipt.checks)


def _broken(environment: Environment, site: Site, findings: Findings) -> OrchError:
    logs = "\n".join(line for _, line in environment.logs([APP], tail=400))
    message = "No page of the app was found that answers."
    shown = site.last_failure
    if findings.broken:
        page = findings.broken[0]
        message = f"The app answers {page.status} at {place(page)}."
        shown = page.markup.visible_words[:500] if page.is_html else page.text[:500]
    output = environment.handle.mask(f"{logs}\n{shown}")
    if cause := diagnose(output):
        message += f" {cause.statement}"
    return OrchError("not-ready", message, "Name a page under `verify`, then run `orch up`.", output=output)


def _what_is_left(findings: Findings) -> str:
    if findings.is_logged_in:
        return ""
    if findings.login_page:
        return f"No login was proved: add a `seed` that makes an account, and log in at {findings.login_page}."
    return "No login was found, so the checks only open pages. If the app has one, add it to `verify`."
