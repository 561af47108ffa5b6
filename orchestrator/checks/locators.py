"""Finds things on a page the way a person would name them."""

import json
import re
from functools import reduce

from playwright.async_api import Locator, Page

from orchestrator.checks.attempt import Failed

_REFERENCE = re.compile(r"ref=(f\d+)?e\d+")
"""An element as a snapshot of the page names it."""
_CONTROLS = "input, textarea, select, [contenteditable], [role=checkbox], [role=switch], [role=radio]"


def visible(locator: Locator) -> Locator:
    return locator.locator("visible=true")


def text(page: Page, words: str) -> Locator:
    """Playwright ignores case when it is given a string, so `Error` would be seen in `terror`."""
    return visible(page.get_by_text(re.compile(r"\s+".join(map(re.escape, words.split())))))


def passwords(page: Page) -> Locator:
    return visible(page.locator("input[type=password]"))


async def field(page: Page, name: str) -> Locator:
    if _REFERENCE.fullmatch(name):
        return await _referenced(page, name)
    quoted = json.dumps(name, ensure_ascii=False)
    ways = (
        page.get_by_label(name, exact=True),
        page.get_by_placeholder(name, exact=True),
        page.locator(f"[name={quoted}], [id={quoted}]"),
        page.get_by_label(name),
        page.get_by_placeholder(name),
    )
    return await _best(*(way.and_(page.locator(_CONTROLS)) for way in ways))


async def clickable(page: Page, name: str) -> Locator:
    if _REFERENCE.fullmatch(name):
        return await _referenced(page, name)
    return await _best(
        page.get_by_role("button", name=name, exact=True),
        page.get_by_role("link", name=name, exact=True),
        page.get_by_role("button", name=name),
        page.get_by_role("link", name=name),
        page.get_by_text(name, exact=True),
    )


async def _referenced(page: Page, name: str) -> Locator:
    found = page.locator(f"aria-{name}")
    if not await found.count():
        raise Failed("the page's last snapshot has no such element")
    return found


async def _best(*ways: Locator) -> Locator:
    """Waits until any way finds something, then takes the earliest way that does."""
    anything = visible(reduce(Locator.or_, ways)).first
    await anything.wait_for()
    for way in ways:
        if await visible(way).count():
            return visible(way).first
    return anything
