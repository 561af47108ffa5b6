"""`browser` checks: one check's steps on an open page."""

import asyncio
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from playwright.async_api import Error, Page, Request, Response

from orchestrator.checks import addresses, locators
from orchestrator.checks.attempt import Attempt, Failed
from orchestrator.checks.matching import extract
from orchestrator.contract.checks import BrowserStep

_SCREENSHOT_SECONDS = 5
_LOGIN_SECONDS = 5
"""How long a page that logs in by script may go on showing its form, after the last step."""


class Visit:
    def __init__(self, page: Page, attempt: Attempt, *, judge: bool) -> None:
        self._page = page
        self._judge = judge
        self._attempt = attempt
        self._doing = ""
        self._broken: asyncio.Future[Failed] = asyncio.Future()
        self._typed_password = False
        self._login_unexpected = False

    async def run(self) -> str:
        page = self._page
        listeners: dict[Any, Callable[[Any], None]] = {
            "request": self._on_request,
            "response": self._on_response,
            "pageerror": lambda error: self._attempt.note(f"  script error: {error.message}"),
        }
        for event, listener in listeners.items():
            page.on(event, listener)
        steps = asyncio.create_task(self._steps())
        try:
            timeout = self._attempt.remaining()
            ends: list[asyncio.Future[Any]] = [steps, self._broken]
            await asyncio.wait(ends, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            if self._broken.done():
                raise self._broken.result()
            if not steps.done():
                raise Failed(f"timed out after {self._attempt.check.timeout:g}s at {addresses.path_of(page.url)}")
            steps.result()
        except (Failed, Error) as error:
            steps.cancel()
            await self._record_failure()
            reason = self._attempt.hide(str(error)).partition("\n")[0]
            raise Failed(f"{self._doing}: {reason}" if self._doing else reason) from error
        finally:
            steps.cancel()
            await asyncio.gather(steps, return_exceptions=True)
            for event, listener in listeners.items():
                page.remove_listener(event, listener)
        return f"every step passed, ending at {addresses.path_of(page.url)}"

    async def _steps(self) -> None:
        attempt = self._attempt
        for step in self._all_steps():
            [(action, subject)] = step.dump(only="changed").items()
            self._doing = f'{action} "{subject if isinstance(subject, str) else ", ".join(subject)}"'
            attempt.note(self._doing)
            await self._do(step)
            await self._page.wait_for_load_state("domcontentloaded")
        self._doing = ""
        cookies = await self._cookies()
        source = await self._page.content() if attempt.check.capture else ""
        with attempt.capturing(lambda wanted: cookies.get(wanted.cookie) if wanted.cookie else extract(wanted, source)):
            if self._judge and self._login_unexpected:
                await self._expect_no_login()

    def _all_steps(self) -> Iterator[BrowserStep]:
        """The check's own, after one that reaches the app if need be, and then one for each expectation."""
        check = self._attempt.check
        steps = check.browser or []
        home = addresses.resolve(self._attempt, "/")
        if not steps[0].goto and addresses.origin(self._page.url) != addresses.origin(home):
            yield BrowserStep.model_construct(goto="/")
        yield from steps
        if check.expect.path:
            yield BrowserStep.model_construct(at=check.expect.path)
        yield from (BrowserStep.model_construct(see=text) for text in check.expect.text)
        yield from (BrowserStep.model_construct(absent=text) for text in check.expect.absent)

    async def _do(self, step: BrowserStep) -> None:
        page = self._page
        expand = self._attempt.expand
        if step.goto:
            url = addresses.resolve(self._attempt, step.goto)
            await page.goto(url)
            self._login_unexpected = addresses.moved(page.url, url)
        elif step.click or step.press:
            if step.click:
                await (await locators.clickable(page, expand(step.click))).click()
            else:
                # An element's `press` waits for the navigation that it starts; the keyboard's does not.
                await page.locator("body, :focus").last.press(step.press or "")
            self._login_unexpected = self._typed_password
            self._typed_password = False
        elif step.check:
            await (await locators.field(page, expand(step.check))).check()
        elif step.see:
            await locators.text(page, expand(step.see)).first.wait_for()
        elif step.absent:
            await locators.text(page, expand(step.absent)).first.wait_for(state="detached")
        elif step.at:
            wanted = addresses.resolve(self._attempt, step.at)
            await page.wait_for_url(lambda url: addresses.same_place(url, wanted))
            self._login_unexpected = False
        elif step.screenshot:
            await page.wait_for_load_state()
            await self._screenshot(step.screenshot)
        for name, value in (step.fill or {}).items():
            field = await locators.field(page, name)
            self._typed_password |= await field.get_attribute("type") == "password"
            await field.fill(expand(value))
        for name, value in (step.select or {}).items():
            await (await locators.field(page, name)).select_option(expand(value))

    async def _expect_no_login(self) -> None:
        password = locators.visible(self._page.locator("input[type=password]")).first
        patience = min(_LOGIN_SECONDS, self._attempt.remaining() / 2)
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await password.wait_for(state="detached")
                await self._page.wait_for_url(lambda url: not addresses.named_login(url))
                return
        raise addresses.not_logged_in(f"it ended at {addresses.path_of(self._page.url)}", self._page.url)

    async def _cookies(self) -> dict[str, str]:
        cookies = {cookie["name"]: cookie["value"].strip('"') for cookie in await self._page.context.cookies()}
        for name, value in cookies.items():
            self._attempt.session.conceal(value, f"[cookie {name}]")
        return cookies

    async def _screenshot(self, name: str) -> None:
        path = self._attempt.target.screenshots / f"{name.removesuffix('.png')}.png"
        picture = await self._page.screenshot(full_page=True)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(picture)
        except OSError as error:
            raise Failed(f"{path} cannot be written: {error.strerror}") from error
        self._attempt.screenshots.append(path)

    async def _record_failure(self) -> None:
        with suppress(Error, Failed, TimeoutError):  # The page may be what is broken.
            async with asyncio.timeout(_SCREENSHOT_SECONDS):
                await self._cookies()
                self._attempt.note(f"\n{self._page.url} shows:\n{await self._page.locator(':root').inner_text()}")
                await self._screenshot(re.sub(r"\W+", "-", self._attempt.check.name) + "-failed")

    def _is_page(self, request: Request) -> bool:
        return request.is_navigation_request() and request.frame == self._page.main_frame

    def _on_request(self, request: Request) -> None:
        if self._is_page(request):
            try:
                addresses.service_at(self._attempt.target, request.url)
            except Failed as failure:
                self._break(failure)

    def _on_response(self, response: Response) -> None:
        is_page = self._is_page(response.request)
        if is_page or response.status >= 400:
            self._attempt.note(f"  {response.request.method} {response.url} answered {response.status}")
        if self._judge and is_page and response.status >= 400:
            self._break(Failed(f"{addresses.path_of(response.url)} answered {response.status}"))

    def _break(self, failure: Failed) -> None:
        if not self._broken.done():
            self._broken.set_result(failure)
