"""`browser` checks: one check's steps on an open page."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from playwright.async_api import Error, Locator, Page, Request, Response
from playwright.async_api import TimeoutError as NotActionable

from orchestrator.checks import addresses, hints, locators
from orchestrator.checks.attempt import Attempt, Failed, listed
from orchestrator.checks.matching import extract
from orchestrator.checks.page_log import PageLog
from orchestrator.contract.checks import BrowserStep

_SCREENSHOT_SECONDS = 5
_LOGIN_SECONDS = 5
"""How long a page that logs in by script may go on showing its form, after the last step."""
_OBSTACLE = re.compile(r"<.* intercepts pointer events|element is (not \w+|outside of the viewport)")
"""Why Playwright cannot click, as its log says it."""


class Visit:
    def __init__(self, page: Page, log: PageLog, attempt: Attempt) -> None:
        self._page = page
        self._log = log
        self._judge = attempt.judge
        self._status = 200
        self._attempt = attempt
        self._doing = ""
        self._broken: asyncio.Future[Failed] = asyncio.Future()
        self._typed_password = False
        self._login_unexpected = False

    async def run(self) -> str:
        page = self._page
        if self._judge:
            self._log.take()
        page.on("request", self._on_request)
        page.on("response", self._on_response)
        steps = asyncio.create_task(self._steps())
        try:
            timeout = self._attempt.remaining()
            ends: list[asyncio.Future[Any]] = [steps, self._broken]
            await asyncio.wait(ends, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            if self._broken.done():
                raise self._broken.result()
            if not steps.done():
                raise Failed(self._out_of_time())
            steps.result()
        except (Failed, Error) as error:
            steps.cancel()
            await self._record_failure()
            reason = self._attempt.hide(str(error)).partition("\n")[0]
            raise Failed(f"{self._doing}: {reason}" if self._doing else reason) from error
        finally:
            steps.cancel()
            await asyncio.gather(steps, return_exceptions=True)
            page.remove_listener("request", self._on_request)
            page.remove_listener("response", self._on_response)
            problems = self._log.activity.problems
            for line in listed(self._attempt, problems):
                self._attempt.note(line)
        despite = f", with {' and '.join(map(str, problems))}" if problems else ""
        return f"every step passed, ending at {addresses.path_of(page.url)}{despite}"

    async def _steps(self) -> None:
        attempt = self._attempt
        for step in self._all_steps():
            [(action, subject)] = step.dump(only="changed").items()
            self._doing = f'{action} "{subject if isinstance(subject, str) else ", ".join(subject)}"'
            attempt.note(self._doing)
            await self._do(step)
            await self._page.wait_for_load_state("domcontentloaded")
            await self._expect_no_problems()
        self._doing = ""
        cookies = await self._cookies()
        source = await self._page.content() if attempt.check.capture else ""
        with attempt.capturing(lambda wanted: cookies.get(wanted.cookie) if wanted.cookie else extract(wanted, source)):
            if self._judge and self._login_unexpected:
                await self._expect_no_login()
            await self._expect_no_problems()

    def _all_steps(self) -> Iterator[BrowserStep]:
        """The check's own, after one that reaches the app if need be, and then one for each expectation."""
        check = self._attempt.check
        steps = check.browser or []
        home = self._attempt.target.urls.get(check.service, "")
        if self._judge and not steps[0].goto and addresses.origin(self._page.url) != addresses.origin(home):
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
                await self._click(expand(step.click))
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

    async def _click(self, name: str) -> None:
        element = await locators.clickable(self._page, name)
        left = self._attempt.remaining()
        try:
            # Playwright says what was in the way only when its own time runs out, so that must come first.
            await element.click(timeout=max(left - 2, left / 2) * 1000)
        except NotActionable as error:
            obstacles = [found[0] for found in _OBSTACLE.finditer(error.message)]
            raise Failed(obstacles[-1] if obstacles else self._out_of_time()) from error

    def _out_of_time(self) -> str:
        return f"timed out after {self._attempt.check.timeout:g}s at {addresses.path_of(self._page.url)}"

    async def _expect_no_problems(self) -> None:
        """It lets the page finish loading, since the next step would cancel a request that is about to fail."""
        expect = self._attempt.check.expect
        if expect.console_errors is None and expect.failed_requests is None:
            return
        await self._log.settle()
        seen = self._log.activity
        for entries, most in (
            (seen.console_errors, expect.console_errors),
            (seen.failed_requests, expect.failed_requests),
        ):
            if most is not None and entries.count > most:
                raise Failed(f"{entries}, expected {f'at most {most}' if most else 'none'}: {entries.kept[0]}")

    async def _expect_no_login(self) -> None:
        patience = min(_LOGIN_SECONDS, self._attempt.remaining() / 2)
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await locators.passwords(self._page).first.wait_for(state="detached")
                await self._page.wait_for_url(lambda url: not addresses.named_login(url))
                return
        raise Failed(f"it ended at {addresses.path_of(self._page.url)}, which asks for a login")

    async def _cookies(self) -> dict[str, str]:
        cookies = {cookie["name"]: cookie["value"].strip('"') for cookie in await self._page.context.cookies()}
        for name, value in cookies.items():
            self._attempt.session.conceal(value, f"[cookie {name}]")
        return cookies

    async def _screenshot(self, name: str) -> None:
        path = self._attempt.target.screenshots / f"{name.removesuffix('.png')}.png"
        picture = await self._page.screenshot(full_page=True, mask=await self._secrets_shown())
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(picture)
        except OSError as error:
            raise Failed(f"{path} cannot be written: {error.strerror}") from error
        self._attempt.screenshots.append(path)

    async def _secrets_shown(self) -> list[Locator]:
        """The elements whose text has a secret, as those of a debug page may."""
        pieces = set(re.split(r"[\t\n]", await self._text()))
        return [self._page.get_by_text(piece) for piece in pieces if self._attempt.target.mask(piece) != piece]

    async def _text(self) -> str:
        return str(await self._page.evaluate("document.documentElement?.innerText ?? ''"))

    async def _record_failure(self) -> None:
        attempt = self._attempt
        page = self._page
        with suppress(Error, Failed, TimeoutError):  # The page may be what is broken.
            async with asyncio.timeout(_SCREENSHOT_SECONDS):
                await self._cookies()
                text = await page.locator(":root").inner_text()
                attempt.note(f"\n{page.url} shows:\n{text}")
                shows_password = bool(await locators.passwords(page).count())
                attempt.next_step = hints.next_step(
                    attempt.check, page.url, self._status, text, shows_password=shows_password
                )
                await self._screenshot(re.sub(r"\W+", "-", attempt.check.name) + "-failed")

    def _is_page(self, request: Request) -> bool:
        return request.is_navigation_request() and request.frame == self._page.main_frame

    def _on_request(self, request: Request) -> None:
        if self._is_page(request):
            try:
                addresses.service_at(self._attempt.target, request.url)
            except Failed as failure:
                self._break(failure)

    def _on_response(self, response: Response) -> None:
        if self._is_page(response.request):
            self._status = response.status
            self._attempt.note(f"  {response.request.method} {response.url} answered {response.status}")
            if self._judge and response.status >= 400:
                self._break(Failed(f"{addresses.path_of(response.url)} answered {response.status}"))

    def _break(self, failure: Failed) -> None:
        if not self._broken.done():
            self._broken.set_result(failure)
