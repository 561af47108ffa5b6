import asyncio
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from support.site import URL, check, serve, target

from orchestrator.checks import browser
from orchestrator.checks.explorer import Explorer
from orchestrator.checks.runner import Checker
from orchestrator.core.errors import OrchError

FILL = "{goto: /login}, {fill: {Email: reviewer@example.test, Password: %s}}"
LOGIN = f"browser: [{FILL % 'fixture'}, {{click: Sign in}}, {{see: Requests}}, {{screenshot: requests}}]\n"


def processes_using(profile):
    """The IDs of the processes that have the profile in their command line."""
    listing = subprocess.run(["ps", "-A", "-ww", "-o", "pid=,args="], capture_output=True, text=True, check=True)
    return [int(line.split()[0]) for line in listing.stdout.splitlines() if f"--user-data-dir={profile}" in line]


@pytest.fixture(scope="class")
def shared(tmp_path_factory):
    with serve() as site, Checker(site.target(tmp_path_factory.mktemp("browser"))) as checker:
        yield site, lambda text: checker.run(check(text))


class TestInOneBrowser:
    @pytest.mark.parametrize("steps", ["{goto: /requests}", FILL % "wrong" + ", {press: Enter}"])
    def test_the_login_page_passes_only_when_it_is_asked_for(self, shared, steps):
        site, run = shared
        site.sessions.clear()
        assert run(f"browser: [{steps}, {{at: /login}}]").passed
        outcome = run(f"browser: [{steps}, {{see: Requests}}]\ntimeout: 2s")
        assert not outcome.passed
        assert "/login" in outcome.summary

    def test_controls_are_found_as_people_name_them(self, shared):
        site, run = shared
        site.pages["/form"] = """<form method="post" action="/sent"><input name="note" hidden value="old">
            <label>Title of work <input name="long"></label><label>Title <input name="title"></label>
            <input name='say "hi"'><label>Team <select name="team"><option>Web<option value="2">Data</select></label>
            <label><input type="checkbox" name="sure"> Sure</label><a href="/gone">Save as</a><button>Save</button>"""
        site.pages["/sent"] = "<p id=7>Saved (a+b)\n  >> 'now'<p hidden>Error<p>terror"
        outcome = run(
            """browser: [{goto: /form}, {fill: {Title: 3.10, 'say "hi"': no}}, {select: {Team: Data}}, {check: Sure},"""
            """  {click: Save}, {see: "(a+b) >> 'now'"}]\nexpect: {path: /sent, absent: Error}\n"""
            """capture: {id: {regex: 'id="(\\d)"'}}"""
        )
        assert outcome.passed, outcome.summary
        [sent] = [request.form for request in site.requests if request.path == "/sent"]
        assert sent == {
            "note": ["old"],
            "long": [""],
            "title": ["3.10"],
            'say "hi"': ["no"],
            "team": ["2"],
            "sure": ["on"],
        }
        assert run("browser: [{see: Saved}, {goto: '/sent?id=${id}'}, {at: '/sent?id=7'}]").passed

    def test_a_broken_page_fails_with_a_screenshot(self, shared):
        site, run = shared
        site.pages |= {"/": '<a href="/broken">Next</a>', "/broken": (500, "Requests are broken")}
        outcome = run("browser: [{goto: /}, {click: Next}, {see: Requests}]")
        assert not outcome.passed
        assert "/broken answered 500" in outcome.summary
        assert "Requests are broken" in outcome.evidence
        assert outcome.screenshots[0].read_bytes().startswith(b"\x89PNG")

    def test_text_that_never_shows_times_out(self, shared):
        site, run = shared
        site.pages["/"] = "<p hidden>Secret</p>secret"
        assert run("browser: [{goto: /}]").passed
        assert run("browser: [{see: Secret}]\ntimeout: 300ms").summary == 'see "Secret": timed out after 0.3s at /'

    def test_a_page_outside_the_environment_does_not_count(self, shared):
        site, run = shared
        with serve() as stranger:
            stranger.pages["/"] = "Requests"
            site.pages["/away"] = (302, "", {"Location": f"http://127.0.0.1:{stranger.server_port}/"})
            assert "outside the environment" in run("browser: [{goto: /away}, {see: Requests}]").summary
            site.pages["/"] = f'<img src="http://localhost:{stranger.server_port}/">'
            assert "ORCH_BROWSER_HOSTS" in run("browser: [{goto: /}]\nexpect: {failedRequests: 0}").summary
        assert not stranger.requests

    def test_console_errors_and_failed_requests_are_reported_and_can_be_forbidden(self, shared):
        site, run = shared
        site.pages["/clean"] = "<script>console.warn('only a warning')</script>Fine"
        site.pages["/"] = """<script src="/lost.js"></script><script>console.error("no config")</script>
            <button onclick="approve()">Approve</button><button onclick="fetch('/api')">Save</button>"""
        steps = "browser: [{goto: /}, {click: Approve}, {goto: /clean}]\n"
        outcome = run(steps)
        assert outcome.passed and outcome.summary.endswith("with 2 console errors and 1 failed request")
        for line in (f"no config ({URL}/:1)", "approve is not defined", f"GET {URL}/lost.js answered 404"):
            assert line in outcome.evidence
        assert run(steps + "expect: {consoleErrors: 2, failedRequests: 1}").passed
        assert run(steps + "expect: {consoleErrors: 0}").summary.startswith('goto "/": 1 console error, expected none')
        last_step = run("browser: [{goto: /}, {click: Save}]\nexpect: {failedRequests: 1}")
        assert not last_step.passed and "/api answered 404" in last_step.evidence
        assert run("browser: [{goto: /clean}]\nexpect: {consoleErrors: 0, failedRequests: 0}").passed

    def test_a_rejected_login_or_host_name_gets_its_own_next_step(self, shared, monkeypatch):
        site, run = shared
        monkeypatch.setattr("orchestrator.checks.visit._LOGIN_SECONDS", 0.2)
        outcome = run(f"browser: [{FILL % 'wrong'}, {{click: Sign in}}]")
        assert not outcome.passed and "expect" not in outcome.summary
        assert outcome.next_step.startswith("The login was rejected")
        site.pages["/"] = (400, "Invalid host header")
        assert "desk.localhost" in run("browser: [{goto: /}]").next_step

    def test_a_page_that_hangs_meets_the_deadline(self, shared, monkeypatch):
        site, run = shared
        monkeypatch.setattr("orchestrator.checks.visit._SCREENSHOT_SECONDS", 0.2)
        site.pages["/hang"] = "<script>for (;;);</script>"
        assert "timed out after 0.5s" in run("browser: [{goto: /hang}]\ntimeout: 500ms").summary


def test_a_login_lasts_for_screenshots_but_not_for_the_next_runs_checks(site, tmp_path):
    site.pages["/"] = (
        "<body><script>document.write(localStorage.been ? 'Again' : 'First'); localStorage.been = 1</script>"
    )
    first_visit = check("browser: [{goto: /}, {see: First}]")
    with Checker(site.target(tmp_path)) as checker:
        warming = threading.Thread(target=checker.warm, args=([first_visit],))
        warming.start()
        assert checker.run(first_visit).passed
        outcome = checker.run(check(LOGIN + "capture: {sid: {cookie: sid}}"))
        warming.join()
    assert outcome.passed, outcome.summary
    assert outcome.screenshots == (tmp_path / "shots/requests.png",)
    assert not processes_using(tmp_path / "profile")
    assert browser.profile_problem(tmp_path / "profile") is None

    async def inside_a_loop():
        with Explorer(site.target(tmp_path), []) as checker:
            site.requests.clear()
            assert checker.screenshot("app", "/requests", "list") == tmp_path / "shots/list.png"
            assert site.requests[0].cookies["sid"] in site.sessions
            assert checker.run(check("browser: [{goto: /requests}, {at: /login}]")).passed
            assert checker.run(first_visit).passed

    asyncio.run(inside_a_loop())


KILLED = """
import pathlib, sys
from support.site import check, serve
from orchestrator.checks.runner import Checker
with serve() as site:
    print(Checker(site.target(pathlib.Path(sys.argv[1]))).run(check("browser: [{goto: /login}]")).passed, flush=True)
    sys.stdin.read()
"""


def test_a_killed_run_leaves_no_browser_and_does_not_block_the_next(site, tmp_path):
    profile = tmp_path / "profile"
    spy = tmp_path / "browser"
    spy.write_text(f'#!/bin/sh\nenv > "{tmp_path}/env"\nexec "{browser.require()}" "$@"\n')
    spy.chmod(0o755)
    variables = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1]), "ORCH_BROWSER": str(spy), "KEY": "canary"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", KILLED, tmp_path], env=variables, text=True, **pipes) as child:
        assert child.stdout.readline() == "True\n"
        assert processes_using(profile)
        child.kill()
    for _ in range(600):
        if not processes_using(profile):
            break
        time.sleep(0.1)
    assert not processes_using(profile)
    assert "canary" not in (tmp_path / "env").read_text()

    (profile / "SingletonLock").unlink(missing_ok=True)
    (profile / "SingletonLock").symlink_to("another-host-1")
    urls = {"app": "http://desk.localhost:20999"}
    with Checker(site.target(tmp_path, urls=urls)) as checker:
        checker.warm([check(LOGIN)])
        urls["app"] = URL
        assert checker.run(check(LOGIN)).passed


@pytest.mark.parametrize("program", ["/nowhere/chromium", "false"])
def test_a_browser_that_is_missing_or_does_not_start_is_an_error(site, tmp_path, monkeypatch, program):
    monkeypatch.setenv("ORCH_BROWSER", program)
    with Checker(site.target(tmp_path)) as checker, pytest.raises(OrchError, match=program) as raised:
        checker.warm([check(LOGIN)])
        checker.run(check(LOGIN))
    assert raised.value.code == "browser-missing"


def test_playwrights_newest_browser_comes_before_the_systems(tmp_path, monkeypatch):
    monkeypatch.delenv("ORCH_BROWSER", raising=False)
    monkeypatch.setenv("PLAYWRIGHT_BROWSERS_PATH", str(tmp_path))
    for revision in (999, 1200):
        (program := tmp_path / f"chromium-{revision}/chrome-linux/chrome").parent.mkdir(parents=True)
        program.touch(0o755)
    assert browser.find() == program


@pytest.mark.parametrize("name", ["Local State", "Default", "Default/Preferences", "Default/Cookies"])
def test_a_corrupt_profile_is_named(tmp_path, name):
    assert browser.profile_problem(tmp_path / "profile") is None
    (damaged := tmp_path / "profile" / name).parent.mkdir(parents=True)
    damaged.write_bytes(b"\xff{")
    assert str(damaged) in browser.profile_problem(tmp_path / "profile")


def test_a_screenshot_with_a_corrupt_profile_names_the_repair(site, tmp_path):
    (tmp_path / "profile").mkdir()
    (tmp_path / "profile/Local State").write_text("{")
    login = check("http: {path: /login, submit: {password: fixture}}")
    with Explorer(site.target(tmp_path), [login]) as explorer, pytest.raises(OrchError, match="orch repair"):
        explorer.screenshot("app", "/", "page")


def test_a_screenshot_cannot_leave_its_folder(tmp_path):
    with Explorer(target(tmp_path), []) as checker, pytest.raises(OrchError) as raised:
        checker.screenshot("app", "/", "../outside")
    assert raised.value.code == "usage"
