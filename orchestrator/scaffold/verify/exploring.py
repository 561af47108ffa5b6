"""Looks round the running app for its login, and for pages worth a check."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from orchestrator.checks.client import Answer
from orchestrator.scaffold import accounts, routes
from orchestrator.scaffold.draft import Draft
from orchestrator.scaffold.verify import form_login
from orchestrator.scaffold.verify.api_login import Api
from orchestrator.scaffold.verify.site import CHANGES_STATE, Checks, Site, place

_USUAL_LOGINS = ("/login", "/accounts/login/", "/auth/login", "/users/sign_in", "/session/new", "/signin", "/admin/")
_SIGN_UP = re.compile(r".*/(register|sign[-_]?up)/?")
_MOST_PAGES = 4
_MOST_TRIES = 12


@dataclass
class Findings:
    checks: Checks = field(default_factory=list)
    login_page: str | None = None
    is_logged_in: bool = False
    broken: list[Answer] = field(default_factory=list)
    """The home and login pages that answer with an error."""
    sign_ups: list[str] = field(default_factory=list)
    """Seeds that would register the account."""


def explore(site: Site, draft: Draft, known: list[str]) -> Findings:
    """`known` has the paths that the app itself lists."""
    api = Api(site, known)
    paths = list(dict.fromkeys([*known, *routes.pages(draft.code), *_links(site.get("/")), *api.pages]))
    entrances = list(filter(None, map(site.get, ["/", *filter(routes.LOGIN.fullmatch, paths), *_USUAL_LOGINS])))
    forms = {place(page): page for page in entrances if page.status < 500 and form_login.has_login(page)}
    pages = sorted(forms.values(), key=lambda page: "admin" in place(page))  # The users' own comes first.
    pages = [page for page in pages if not _SIGN_UP.fullmatch(place(page))]

    findings = Findings(broken=[page for page in entrances if page.status == 400 or page.status >= 500])
    findings.login_page = next(iter([*map(place, pages), *(login.path for login in api.logins)]), None)
    for checks in _candidates(site, pages, api, paths):
        if site.passes(checks) and not site.passes(_with_wrong_password(checks)):
            findings.checks = checks
            findings.login_page = checks[0]["http"]["path"]
            findings.is_logged_in = True
            break
    if findings.is_logged_in:
        home = {"name": "home", "http": "/"}
        findings.checks += [home] if site.passes([*findings.checks, home]) else []
    else:
        findings.broken += site.crashes
        findings.checks = _open_pages(site, [*map(place, pages), *paths])
        links = [link for page in pages for link in _links(page)]
        findings.sign_ups = list(filter(None, _sign_ups(site, draft, api, [*paths, *links])))
    return findings


def _candidates(site: Site, pages: list[Answer], api: Api, paths: list[str]) -> Iterator[Checks]:
    for page in pages:
        yield from form_login.candidates(site, page, paths)
    for login in api.logins:
        yield from api.candidates(login)


def _with_wrong_password(checks: Checks) -> Checks:
    wrong: Checks = json.loads(json.dumps(checks).replace(accounts.PASSWORD, f"Not-{accounts.PASSWORD}"))
    return wrong


def _links(page: Answer | None) -> list[str]:
    return re.findall(r"""<a\s[^>]*href=["'](/(?!/)[\w/-]*)["'?]""", page.text) if page else []


def _open_pages(site: Site, paths: list[str]) -> Checks:
    """Several, since the app must use its database to count as ready, and a health page often does not."""
    harmless = [path for path in paths if not CHANGES_STATE.search(path)]
    likeliest = dict.fromkeys(["/", *sorted(harmless, key=lambda path: not routes.HEALTH.search(path))])
    checks: dict[str, dict[str, str]] = {}
    for path in [*list(likeliest)[:_MOST_TRIES], *(path for path in paths if path.endswith(".json"))]:
        name = "-".join(re.findall(r"[a-z0-9]+", path.lower()))[:40].strip("-")
        check = {"name": f"page-{name}" if name else "home", "http": path}
        if len(checks) < _MOST_PAGES and site.passes([check]):
            checks[name] = check
    return list(checks.values())


def _sign_ups(site: Site, draft: Draft, api: Api, paths: list[str]) -> Iterator[str | None]:
    for each in api.sign_ups:
        yield accounts.sign_up(draft, each.path, each.body(), as_json=each.is_json)
    for page in filter(None, map(site.get, dict.fromkeys(filter(_SIGN_UP.fullmatch, paths)))):
        if fields := form_login.sign_up_fields(page):
            yield accounts.sign_up(draft, place(page), fields, as_json=False)
