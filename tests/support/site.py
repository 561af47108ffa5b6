"""A small web app on loopback for checks to run against, and ways to describe checks and targets."""

import json
import secrets
import threading
from contextlib import contextmanager, suppress
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from textwrap import indent
from urllib.parse import parse_qs, urlsplit

from orchestrator.checks.target import Target
from orchestrator.contract.loader import parse

URL = "http://desk.localhost:21000"
"""Nothing listens on this port: checks must connect to the target's address."""

LOGIN = """<title>Desk</title><h1>Sign in</h1><p>Requests are for reviewers.</p>
<form action="/search"><input name="q"></form>
<form method="post" action="/login"><input type="hidden" name="csrf" value="{csrf}">
<label>Email: <input name="email"></label><input type="password" name="password" placeholder="Password">
<button type="button" aria-label="Show password">o</button><button>Sign in</button></form>"""


def check(text):
    """The check that this YAML describes, read as a contract's would be."""
    contract = f"version: 1\napp: {{image: app}}\nverify:\n- name: it\n{indent(text, '  ')}\n"
    return parse(contract.encode(), Path()).contract.verify[0]


def target(folder, **given):
    unused = dict.fromkeys(("address", "connect", "execute"))
    parts = {"urls": {}, "variables": {}, "profile": folder / "profile", "screenshots": folder / "shots"}
    return Target(**{**unused, **parts, **given})


class Handle(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.pages = {}
        """A path to a page's source, to a status, body and headers, or to a function that answers."""
        self.requests = []
        self.sessions = set()

    def target(self, folder, **given):
        return target(folder, **{"urls": {"app": URL}, "address": lambda _: self.server_address, **given})


@contextmanager
def serve():
    with Handle() as site:
        threading.Thread(target=site.serve_forever, args=(0.005,), daemon=True).start()
        yield site
        site.shutdown()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.form = parse_qs(self.body, keep_blank_values=True)
        self.cookies = {name: morsel.value for name, morsel in SimpleCookie(self.headers.get("Cookie", "")).items()}
        self.server.requests.append(self)
        path = urlsplit(self.path).path
        page = self.server.pages.get(path) or {"/login": Handler.login, "/requests": Handler.list}.get(path)
        with suppress(ConnectionError):
            if callable(page):
                page(self)
            else:
                self.answer(*((200, page) if isinstance(page, str) else page or (404, "Not here")))

    do_POST = do_PUT = do_GET

    def answer(self, status, body="", headers=None):
        kind = "text/html; charset=utf-8" if isinstance(body, str) else "application/json"
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def login(self):
        csrf = self.cookies.get("csrf") or secrets.token_hex(8)
        trusted = self.headers["Origin"] == URL and self.headers["Referer"] == f"{URL}/login"
        if self.command == "POST" and not (trusted and self.form.get("csrf") == [csrf]):
            self.answer(403, "Forged")
        elif self.form.get("password") == ["fixture"]:
            self.server.sessions.add(session := secrets.token_hex(16))
            self.answer(303, "", {"Location": f"{URL}/requests", "Set-Cookie": f"sid={session}; Secure; HttpOnly"})
        else:
            self.answer(200, LOGIN.format(csrf=csrf), {"Set-Cookie": f"csrf={csrf}"})

    def list(self):
        if (session := self.cookies.get("sid")) in self.server.sessions:
            self.answer(200, f'<h1>Requests</h1><a href="/requests/7?a=1&amp;b=2">R&amp;D <b>build</b></a> {session}')
        else:
            self.answer(302, "", {"Location": "/login"})

    def log_message(self, *_):
        pass
