"""Using an app a step at a time, as an agent does."""

import json
import re

import pytest
from support.site import URL, check, serve

from orchestrator.checks.explorer import Explorer
from orchestrator.core.errors import OrchError

HTTP_LOGIN = "http: {path: /login, submit: {email: reviewer@example.test, password: %s}}"
SECRET = "hunter2-secret"


def driven(site, folder, *checks):
    target = site.target(folder, is_driven=True, mask=lambda text: text.replace(SECRET, "********"))
    return Explorer(target, [check(text) for text in checks])


@pytest.fixture(scope="class")
def shared(tmp_path_factory):
    with serve() as site, driven(site, tmp_path_factory.mktemp("explorer"), HTTP_LOGIN % "fixture") as explorer:
        yield site, explorer, lambda timeout=30, **step: explorer.act(step, "app", timeout)


class TestInOneBrowser:
    def test_the_browser_has_the_http_checks_login(self, shared):
        site, _, act = shared
        page = act(goto="/requests")
        assert page.startswith(f"At {URL}/requests") and 'heading "Requests"' in page
        assert not any(session in page for session in site.sessions)

    def test_a_click_says_what_came_of_it(self, shared):
        site, _, act = shared
        site.pages["/tab"] = "<h1>Second tab</h1>"
        site.pages["/"] = """<label>Note <input id="note"></label><button>Dead</button><button disabled>Off</button>
            <button onclick="approve()">Broken</button><button onclick="fetch('/api')">Save</button>
            <button onclick="if (confirm('Sure?')) this.after('Saved ' + note.value)">Save</button>
            <a href="/tab" target="_blank">More</a>"""
        page = act(goto="/")
        assert "The click had no effect" in act(click="Dead")
        assert "approve is not defined" in act(click="Broken")
        assert f"GET {URL}/api answered 404" in act(click="Save")
        act(fill={"Note": "${HOME} $$5"})
        saved = act(click=re.findall(r'button "Save" \[(ref=\w+)', page)[1])
        assert "Saved ${HOME} $$5" in saved and "confirm: Sure?" in saved and "no effect" not in saved
        with pytest.raises(OrchError, match="not enabled"):
            act(click="Off", timeout=4)
        with pytest.raises(OrchError, match="no such element"):
            act(click="ref=e999")
        assert "Second tab" in act(click="More")

    def test_what_it_shows_is_masked_and_bounded(self, shared):
        site, explorer, act = shared
        site.pages["/"] = f"""<p>{"word " * 2397}{SECRET} last</p>
            <script>for (let i = 0; i < 200; i++) console.error(i + "x".repeat(392) + "{SECRET}")</script>"""
        page = act(goto="/") + explorer.describe(12_000)
        assert "200 console errors" in page and "start=12000" in page and page.endswith("last")
        assert "hunter" not in page and len(page) < 22_000

    def test_a_picture_covers_a_secret(self, shared):
        site, explorer, _ = shared

        def picture(text):
            site.pages["/"] = f"<h1>Settings</h1><p>{text}</p>"
            return explorer.screenshot("app", "/", "page").read_bytes()

        assert picture(f"KEY={SECRET}") == picture(f"{SECRET} is the key") != picture("KEY=plain")

    def test_only_the_environment_is_reached(self, shared, tmp_path, monkeypatch):
        site, _, act = shared
        monkeypatch.setattr("orchestrator.checks.chromium._FRAME_SECONDS", 0.2)  # The file's frame never loads.
        (file := tmp_path / "private.txt").write_text("file canary")
        with serve() as neighbour:
            neighbour.pages["/"] = (200, "neighbour canary", {"Access-Control-Allow-Origin": "*"})
            urls = [
                f"http://{host}:{neighbour.server_port}/" for host in ("127.0.0.1", "b.localhost", "desk.localhost")
            ]
            site.pages["/away"] = (302, "", {"Location": urls[0]})
            site.pages["/"] = f"""<a href="{file.as_uri()}">File</a><iframe src="{file.as_uri()}"></iframe>
                <iframe src="{urls[1]}"></iframe><a href="{urls[2]}">Neighbour</a><script>
                for (const url of {json.dumps([*urls, "/away"])}) fetch(url);
                new WebSocket("{urls[0].replace("http", "ws")}")</script>"""
            seen = act(goto="/") + act(click="File")
            assert all(f"{url}: it is outside the environment" in seen for url in urls)
            for step in ({"click": "Neighbour"}, {"goto": "/away"}, {"goto": urls[0][5:]}, {"goto": file.as_uri()}):
                with pytest.raises(OrchError, match=r"outside the environment|must be a path") as refused:
                    act(**step)
                seen += refused.value.output
        assert "canary" not in seen and not neighbour.requests


def test_a_browser_checks_login_is_replayed_without_its_logout_and_a_named_host_is_reached(site, tmp_path, monkeypatch):
    steps = "browser: [{goto: /login}, {fill: {Password: fixture}}, {click: Sign in}, {goto: /logout}]"
    monkeypatch.setenv("ORCH_BROWSER_HOSTS", "cdn.localhost")
    with serve() as cdn, driven(site, tmp_path, steps) as explorer:
        cdn.pages["/a.js"] = (200, "document.write('From the CDN')", {"Content-Type": "text/javascript"})
        site.pages["/"] = f'<body><script src="http://cdn.localhost:{cdn.server_port}/a.js"></script>'
        assert "<h1>Requests</h1>" in explorer.request({"path": "/requests"}, "app", 30)
        assert "From the CDN" in explorer.act({"goto": "/"}, "app", 30)
    assert "/logout" not in [request.path for request in site.requests]


def test_a_request_carries_the_token_that_the_checks_use(site, tmp_path):
    site.pages |= {"/token": (200, {"token": "token-1234567"}), "/me": (200, {"token": "token-1234567"})}
    login = "http: {path: /token, json: {password: fixture}}\ncapture: {token: {json: token}}"
    with driven(site, tmp_path, login, "http: {path: /me, headers: {Authorization: 'Bearer ${token}'}}") as explorer:
        answer = explorer.request({"path": "/me", "json": {"text": "${token}"}}, "app", 30)
        assert "< 404" in explorer.request({"path": "/gone"}, "app", 30)
    sent = site.requests[1]
    assert (sent.headers["Authorization"], sent.body) == ("Bearer token-1234567", '{"text": "${token}"}')
    assert "< 200" in answer and "1234567" not in answer and len(site.requests) == 3


def test_a_login_that_fails_is_said_and_stops_nothing(site, tmp_path):
    with driven(site, tmp_path, HTTP_LOGIN % "wrong") as explorer:
        answer = explorer.request({"path": "/requests"}, "app", 30)
        assert answer.startswith("Perhaps not logged in") and "Sign in" in answer
        with pytest.raises(OrchError, match="No page is open"):
            explorer.act({"click": "Sign in"}, "app", 30)
