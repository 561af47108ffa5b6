"""Logins and sign-ups through a page's own form."""

import re
from collections.abc import Iterator

from orchestrator.checks.client import Answer
from orchestrator.checks.markup import Element
from orchestrator.scaffold import accounts
from orchestrator.scaffold.verify.site import CHANGES_STATE, Checks, Site, place

_WAY_OUT = re.compile(r"(?i)\b(log|sign)[ _-]?(out|off)\b")
_HAS_ID = re.compile(r"/\d+(/|$)|[0-9a-f]{8}")
_MOST_PAGES = 20


def has_login(page: Answer) -> bool:
    return any(_login_fields(form) for form in page.markup.forms)


def candidates(site: Site, page: Answer, known: list[str]) -> Iterator[Checks]:
    """Checks that log in at the page, each of which expects something that only a logged-in user gets."""
    path = place(page)
    for identity, password in filter(None, map(_login_fields, page.markup.forms)):
        for name in (accounts.EMAIL, accounts.USERNAME):
            values = {identity: name, password: accounts.PASSWORD}
            landing = site.submit(path, values)
            start = path
            if landing and landing.status == 404:  # Django's default is a page that few projects have.
                start = f"{path}?next=/"
                landing = site.submit(start, values)
            login = {"name": "login", "http": {"path": start, "submit": values}}
            if not landing or landing.status != 200:
                continue
            if expect := _only_for_members(site, landing):
                yield [login | {"expect": expect}]
            if place(landing) != path:
                for private in _private_pages(site, path, known):
                    yield [login, {"name": "logged-in", "http": private, "expect": {"path": private}}]


def _private_pages(site: Site, login: str, known: list[str]) -> Iterator[str]:
    """Those that send a visitor to the login."""
    harmless = [path for path in known if path != login and not CHANGES_STATE.search(path)]
    for path in harmless[:_MOST_PAGES]:
        answer = site.get(path)
        if answer and place(answer) == login:
            yield path


def sign_up_fields(page: Answer) -> dict[str, str] | None:
    for form in page.markup.forms:
        if _named(form, "password"):
            typed = {name: accounts.value_for(name) for name in _named(form, "text", "email")}
            ticked = dict.fromkeys(_named(form, "checkbox"), "y")
            return typed | dict.fromkeys(_named(form, "password"), accounts.PASSWORD) | ticked
    return None


def _named(form: Element, *types: str) -> list[str]:
    return [control.get("name") for control in form.children if control.type in types and control.get("name")]


def _login_fields(form: Element) -> tuple[str, str] | None:
    names = sorted(_named(form, "text", "email"), key=lambda name: not re.search(r"(?i)user|mail|login", name))
    passwords = _named(form, "password")
    return (names[0], passwords[0]) if names and len(passwords) == 1 else None


def _only_for_members(site: Site, landing: Answer) -> dict[str, str]:
    """A page that only asks to confirm an address is open to anyone, and so gives nothing to expect."""
    path = place(landing)
    public = site.get(path)
    expect = {}
    if public and (public.status in (401, 403) or place(public) != path) and not _HAS_ID.search(path):
        expect["path"] = path
    for key, text in (("text", landing.markup.visible_words), ("source", landing.text)):
        words = [found[0] for found in _WAY_OUT.finditer(text) if not public or found[0] not in public.text]
        if words:
            return expect | {key: words[0]}
    return expect
