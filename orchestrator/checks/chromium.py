"""Keeps one headless browser for a run's checks.

Playwright runs on an event loop in a thread of its own. So callers may be on any thread or inside another loop, and a
step that hangs can be cancelled. If orch is killed, the driver and the browser see their pipes close, and exit.
"""

import asyncio
import os
import time
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from playwright.async_api import BrowserContext, Error, Page, Playwright, async_playwright

from orchestrator.checks import browser
from orchestrator.checks.addresses import host_and_port, origin
from orchestrator.checks.attempt import Attempt, Failed
from orchestrator.checks.target import Target
from orchestrator.checks.visit import Visit
from orchestrator.core import concurrency
from orchestrator.core.errors import OrchError

T = TypeVar("T")

_INHERITED = ("PATH", "LANG", "TZ", "TMPDIR", "LD_LIBRARY_PATH", "FONTCONFIG_FILE", "FONTCONFIG_PATH")
_FLAGS = ("--no-proxy-server", "--disable-background-networking", "--disable-domain-reliability", "--no-pings")
# Whatever the flags say, Chromium 156 asks these about updates, and about the forms and passwords that it sees.
_BACKGROUND_HOSTS = ("update.googleapis.com", "content-autofill.googleapis.com", "passwordsleakcheck-pa.googleapis.com")
_LAUNCH_SECONDS = 60
_CLOSE_SECONDS = 10
_LOGIN_SECONDS = 30 * 24 * 3600


class Chromium:
    def __init__(self, target: Target, executable: Path) -> None:
        self._target = target
        self._executable = executable
        self._playwright: Playwright | None = None
        self._context: BrowserContext | None = None
        self._rules = ""
        self._cleared = False
        self._lock = asyncio.Lock()
        self._loop = asyncio.new_event_loop()
        self._running = concurrency.spawn(self._loop.run_forever)

    def warm(self) -> None:
        """Starts the launch and returns. If it fails, the first check tries again and reports why."""
        asyncio.run_coroutine_threadsafe(self._page(), self._loop)

    def run(self, attempt: Attempt, *, judge: bool) -> str:
        """Runs a check's steps. Without `judge`, an earlier login is kept and any page will do."""
        return self._wait(self._run(attempt, judge))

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

    async def _run(self, attempt: Attempt, judge: bool) -> str:
        try:
            page = await self._page()
            if judge and not self._cleared:
                await asyncio.wait_for(self._clear(page), _LAUNCH_SECONDS)
            attempt.restart_clock()  # A slow launch is not the app's fault.
            return await Visit(page, attempt, judge=judge).run()
        except Error as error:
            raise Failed(f"the browser failed: {error.message}") from error

    async def _page(self) -> Page:
        async with self._lock:
            self._playwright = self._playwright or await async_playwright().start()
            rules = _resolver_rules(self._target)
            if rules != self._rules:  # A port was taken, and changed after the early launch.
                await self._close_browser()
            self._context = self._context or await self._launch(self._playwright, rules)
            self._rules = rules
            return self._context.pages[0] if self._context.pages else await self._context.new_page()

    async def _launch(self, playwright: Playwright, rules: str) -> BrowserContext:
        profile = self._target.profile
        if problem := browser.profile_problem(profile):
            raise Failed(f"the browser's profile is damaged: {problem}; `orch repair` makes a new one")
        profile.mkdir(mode=0o700, parents=True, exist_ok=True)
        browser.release(profile)
        try:
            context = await playwright.chromium.launch_persistent_context(
                profile,
                executable_path=self._executable,
                headless=True,
                args=[*_FLAGS, f"--host-resolver-rules={rules}"],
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
            if self._playwright:
                await self._playwright.stop()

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


def _resolver_rules(target: Target) -> str:
    rules = [f"MAP {host} ~NOTFOUND" for host in _BACKGROUND_HOSTS]
    for service, url in target.urls.items():
        parts = urlsplit(url)
        rules.append(f"MAP {parts.hostname}:{parts.port or 80} {host_and_port(target, service)}")
    return ", ".join(rules)
