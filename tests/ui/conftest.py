import threading

import pytest
from playwright.sync_api import expect, sync_playwright
from support.background import PATIENCE

from orchestrator.checks import browser
from orchestrator.ui.server import Server


@pytest.fixture
def served():
    """The address of a board in this process."""
    server = Server()
    thread = threading.Thread(target=server.run)
    thread.start()
    yield server.url
    server.stop()
    thread.join()


@pytest.fixture(scope="module")
def chromium():
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=browser.require())


@pytest.fixture
def page(chromium):
    """No script may fail, and none may break the page's policy."""
    problems = []
    with chromium.new_context(viewport={"width": 1400, "height": 800}) as context:
        context.set_default_timeout(PATIENCE * 1000)
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        yield page
    assert not problems
