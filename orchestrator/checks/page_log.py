"""What a browser's console and network panels would show."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from playwright.async_api import BrowserContext, ConsoleMessage, Dialog, Error, Request, Response, WebError

_KEPT = 20
_SETTLE_SECONDS = 2


@dataclass
class Entries:
    """All are counted, and the first few are kept: a page in a loop makes them without end."""

    noun: str
    count: int = 0
    kept: list[str] = field(default_factory=list)

    def add(self, text: str) -> None:
        self.count += 1
        if len(self.kept) < _KEPT and text not in self.kept:
            self.kept.append(text)

    def __str__(self) -> str:
        return f"{self.count} {self.noun}{'' if self.count == 1 else 's'}"


@dataclass
class Activity:
    console_errors: Entries = field(default_factory=lambda: Entries("console error"))
    failed_requests: Entries = field(default_factory=lambda: Entries("failed request"))
    requests: Entries = field(default_factory=lambda: Entries("request"))
    """Those for a page or by a script, and not for images, styles and the like."""
    dialogs: Entries = field(default_factory=lambda: Entries("accepted dialog"))

    @property
    def problems(self) -> list[Entries]:
        return [entries for entries in (self.console_errors, self.failed_requests) if entries.count]


class PageLog:
    """It covers every page and frame of the browser."""

    def __init__(self, context: BrowserContext, *, accept_dialogs: bool) -> None:
        self.activity = Activity()
        self.network_changes = 0
        """How many requests Chromium has given up because one of this machine's addresses came or went."""
        self._pending: set[Request] = set()
        context.on("console", self._on_console)
        context.on("weberror", self._on_exception)
        context.on("request", self._on_request)
        context.on("response", self._on_response)
        context.on("requestfinished", self._on_end)
        context.on("requestfailed", self._on_failure)
        if accept_dialogs:  # Otherwise Playwright dismisses them.
            context.on("dialog", self._on_dialog)

    def take(self) -> Activity:
        """What has happened since the last call."""
        activity = self.activity
        self.activity = Activity()
        return activity

    async def settle(self) -> None:
        """Waits for the requests under way. One that stays open, as a long poll does, is waited for only once."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_SETTLE_SECONDS):
                while self._pending:
                    await asyncio.sleep(0.01)
        while self._pending:
            request = self._pending.pop()
            self.activity.requests.add(f"{request.method} {request.url} has not ended")

    def _on_console(self, message: ConsoleMessage) -> None:
        # Chromium also logs each failed request, and the lack of a /favicon.ico that no page asked for.
        if message.type in ("error", "assert") and not message.text.startswith("Failed to load resource"):
            place = message.location
            where = f" ({place['url']}:{place['lineNumber'] + 1})" if place["url"] else ""
            self.activity.console_errors.add(message.text + where)

    def _on_exception(self, thrown: WebError) -> None:
        error = thrown.error
        self.activity.console_errors.add(f"Uncaught {error.stack or error.message}")

    def _on_request(self, request: Request) -> None:
        if request.resource_type not in ("eventsource", "media"):
            self._pending.add(request)

    def _on_response(self, response: Response) -> None:
        request = response.request
        line = f"{request.method} {response.url} answered {response.status}"
        if response.status >= 400:
            self.activity.failed_requests.add(line)
        elif request.resource_type in ("document", "fetch", "xhr"):
            self.activity.requests.add(line)

    def _on_end(self, request: Request) -> None:
        self._pending.discard(request)

    def _on_failure(self, request: Request) -> None:
        self._on_end(request)
        reason = request.failure
        self.network_changes += reason == "net::ERR_NETWORK_CHANGED"
        if reason == "net::ERR_NAME_NOT_RESOLVED":
            reason = "it is outside the environment, and unknown or not in ORCH_BROWSER_HOSTS"
        if reason != "net::ERR_ABORTED":  # The page moved on, or the answer's status has been recorded.
            self.activity.failed_requests.add(f"{request.method} {request.url}: {reason}")

    async def _on_dialog(self, dialog: Dialog) -> None:
        self.activity.dialogs.add(f"{dialog.type}: {dialog.message}")
        with suppress(Error):  # Its page has closed.
            await dialog.accept()
