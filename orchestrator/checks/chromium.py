"""Keeps one headless browser for a run's checks.

Playwright runs on an event loop in a thread of its own. So callers may be on any thread or inside another loop, and a
step that hangs can be cancelled. If orch is killed, the driver and the browser see their pipes close, and exit.
"""

import asyncio
import os
import re
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from playwright.async_api import BrowserContext, Error, Page, Playwright, async_playwright

from orchestrator.checks import browser
from orchestrator.checks.addresses import origin
from orchestrator.checks.attempt import Attempt, Failed
from orchestrator.checks.flags import flags
from orchestrator.checks.page_log import PageLog
from orchestrator.checks.target import Target
from orchestrator.checks.visit import Visit
from orchestrator.core import concurrency
from orchestrator.core.errors import OrchError

T = TypeVar("T")

_INHERITED = ("PATH", "LANG", "TZ", "TMPDIR", "LD_LIBRARY_PATH", "FONTCONFIG_FILE", "FONTCONFIG_PATH")
_RETRIES = 4
_LAUNCH_SECONDS = 60
_CLOSE_SECONDS = 10
_LOGIN_SECONDS = 30 * 24 * 3600
_LOOK_SECONDS = 20
_FRAME_SECONDS = 3
_REACTION_SECONDS = 0.2
"""What a page's scripts get to start their requests, and again to show the answers."""


@dataclass(frozen=True)
class View:
    url: str
    title: str
    snapshot: str
    """The accessibility tree, in which each element has a `ref`."""

    def reads_as(self, other: "View") -> bool:
        """Where the focus is does not count."""
        mine, theirs = (re.sub(r" \[(active|ref=\w+)\]", "", view.snapshot) for view in (self, other))
        return self.url == other.url and mine == theirs


class Chromium:
    def __init__(self, target: Target, executable: Path) -> None:
        self._target = target
        self._executable = executable
        self._playwright: Playwright | None = None
        self._context: BrowserContext | None = None
        self.log: PageLog
        self._flags: list[str] = []
        self._cleared = False
        self._lock = asyncio.Lock()
        self._loop = asyncio.new_event_loop()
        self._running = concurrency.spawn(self._loop.run_forever)

    def warm(self) -> None:
        """Starts the launch and returns. If it fails, the first check tries again and reports why."""
        asyncio.run_coroutine_threadsafe(self._page(clear=True), self._loop)

    def run(self, attempt: Attempt) -> str:
        """Runs a check's steps. An earlier login is kept only for those that are not judged."""

        async def visit(page: Page) -> str:
            attempt.restart_clock()  # A slow launch is not the app's fault.
            return await Visit(page, self.log, attempt).run()

        async def visit_undisturbed(page: Page) -> str:
            """Any container's start or stop can change this machine's addresses, and no flag has Chromium ignore it."""
            url = page.url
            cookies: Sequence[Any] = await page.context.cookies()
            for _ in range(_RETRIES):
                changes = self.log.network_changes
                try:
                    return await visit(page)
                except Failed:
                    if self.log.network_changes == changes:
                        raise
                attempt.begin_again("This machine's network changed under the browser, so the check begins again.")
                await page.context.clear_cookies()
                await page.context.add_cookies(cookies)
                with suppress(Error):
                    await page.goto(url, timeout=_LOOK_SECONDS * 1000)
            return await visit(page)

        return self._use(visit if self._target.is_driven else visit_undisturbed, clear=attempt.judge)

    def look(self, *, settle: bool) -> View:
        """With `settle`, it first lets the page react to the last step, which may open another."""

        async def wait(_: Page) -> None:
            await asyncio.sleep(_REACTION_SECONDS)
            await self.log.settle()
            await asyncio.sleep(_REACTION_SECONDS)

        async def view(page: Page) -> View:
            async with asyncio.timeout(_LOOK_SECONDS):
                snapshot = await _snapshot(page)
                return View(page.url, await page.title(), snapshot)

        if settle:
            self._use(wait)
        return self._use(view)

    def cookies(self) -> Sequence[Any]:
        return self._use(lambda page: page.context.cookies())

    def add_cookies(self, cookies: Sequence[Any]) -> None:
        self._use(lambda page: page.context.add_cookies(cookies), clear=True)

    def begin_closing(self) -> None:
        asyncio.run_coroutine_threadsafe(self._close(), self._loop)

    def close(self) -> None:
        self._wait(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._running.result()
        self._loop.close()

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # Ends the work if the wait was interrupted.

    def _use(self, work: Callable[[Page], Awaitable[T]], *, clear: bool = False) -> T:
        async def on_page() -> T:
            return await work(await self._page(clear=clear))

        try:
            return self._wait(on_page())
        except Error as error:
            raise Failed(f"the browser failed: {error.message}") from error

    async def _page(self, *, clear: bool) -> Page:
        """With `clear`, what an earlier run left in the profile is gone."""
        async with self._lock:
            self._playwright = self._playwright or await async_playwright().start()
            wanted = flags(self._target)
            if wanted != self._flags:  # A port was taken, and changed after the early launch.
                await self._close_browser()
            self._flags = wanted
            self._context = self._context or await self._launch(self._playwright)
            pages = self._context.pages or [await self._context.new_page()]
            page = pages[-1] if self._target.is_driven else pages[0]  # An agent follows a link that opens a tab.
            if clear and not self._cleared:
                await asyncio.wait_for(self._clear(page), _LAUNCH_SECONDS)
            return page

    async def _launch(self, playwright: Playwright) -> BrowserContext:
        is_driven = self._target.is_driven
        profile = self._target.profile
        self._cleared = is_driven or not (profile / "Default").exists()
        if not is_driven:
            if problem := browser.profile_problem(profile):
                raise Failed(f"the browser's profile is damaged: {problem}; `orch repair` makes a new one")
            profile.mkdir(mode=0o700, parents=True, exist_ok=True)
            browser.release(profile)
        try:
            context = await playwright.chromium.launch_persistent_context(
                "" if is_driven else profile,  # Given none, Playwright makes a temporary one, and removes it.
                executable_path=self._executable,
                headless=True,
                args=self._flags,
                env={"HOME": str(profile), **{name: os.environ[name] for name in _INHERITED if name in os.environ}},
                viewport={"width": 1280, "height": 800},
                accept_downloads=False,
                timeout=_LAUNCH_SECONDS * 1000,
            )
        except Error as error:
            if "ProcessSingleton" in error.message or "already in use" in error.message:
                raise Failed(f"another browser is using the profile {profile}; close it and try again") from error
            message = f"The browser {self._executable} did not start."
            raise OrchError("browser-missing", message, browser.INSTALL, output=error.message) from error
        self.log = PageLog(context, accept_dialogs=is_driven)
        context.set_default_timeout(0)  # Each check has one deadline for all its steps.
        return context

    async def _clear(self, page: Page) -> None:
        await page.goto("about:blank")
        session = await page.context.new_cdp_session(page)
        await session.send("Network.clearBrowserCache")
        for url in self._target.urls.values():
            await session.send("Storage.clearDataForOrigin", {"origin": origin(url), "storageTypes": "all"})
        await page.context.clear_cookies()
        await session.detach()
        self._cleared = True

    async def _close(self) -> None:
        async with self._lock:
            await self._close_browser()
            if playwright := self._playwright:
                self._playwright = None
                await playwright.stop()

    async def _close_browser(self) -> None:
        if context := self._context:
            self._context = None
            with suppress(Exception):  # It may be gone already: Ctrl-C reaches the driver too.
                async with asyncio.timeout(_CLOSE_SECONDS):
                    # Cookies with no expiry would end with the browser, and `orch screenshot` needs the login.
                    lasting: list[Any] = [
                        {**cookie, "expires": time.time() + _LOGIN_SECONDS}
                        for cookie in await context.cookies()
                        if cookie.get("expires", -1) < 0
                    ]
                    await context.add_cookies(lasting)
            with suppress(Exception):
                await asyncio.wait_for(context.close(), _CLOSE_SECONDS)


async def _snapshot(page: Page) -> str:
    """Playwright 1.66 waits without end for a frame that never loads. Its plain form has no frames, and no refs."""
    with suppress(Error):
        return await page.aria_snapshot(mode="ai", timeout=_FRAME_SECONDS * 1000 if page.frames[1:] else 0)
    return await page.aria_snapshot()
