"""An HTTP client that reaches the environment's services and nothing else.

It drives requests' adapter with no session, so the host's proxies, `.netrc` and resolver have no say.
"""

import html
import re
from collections.abc import Iterable, Mapping
from contextlib import closing
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from http.cookiejar import Cookie, CookieJar, DefaultCookiePolicy
from typing import Any
from urllib.parse import quote, urlsplit

import requests
from requests import Request
from requests.adapters import HTTPAdapter
from requests.cookies import create_cookie, extract_cookies_to_jar
from requests.structures import CaseInsensitiveDict
from w3lib.encoding import html_to_unicode

from orchestrator.checks.addresses import host_and_port, join, origin, service_at
from orchestrator.checks.attempt import Attempt, Failed
from orchestrator.checks.markup import Markup
from orchestrator.version import __version__

MAX_BODY = 16 * 1024 * 1024
MAX_REDIRECTS = 20
_COOKIE_FIELDS = ("name", "value", "domain", "path")
_URL_SIGNS = "%/:?#@!$&'()*+,;="
"""Those that mean something in a URL, and so are never quoted."""


@dataclass(frozen=True)
class Answer:
    request: Request
    status: int
    headers: Mapping[str, str]
    encoding: str
    text: str
    is_redirect: bool

    @property
    def is_html(self) -> bool:
        return "html" in self.headers.get("Content-Type", "html").lower()

    @cached_property
    def markup(self) -> Markup:
        return Markup(self.text if self.is_html else "")

    def unescape(self, source: str) -> str:
        """Text from the page's source, as it reads. `&copy=1` in a link is no entity, so one must end with `;`."""
        return re.sub(r"&#?\w+;", lambda found: html.unescape(found[0]), source) if self.is_html else source


class _BrowserPolicy(DefaultCookiePolicy):
    def return_ok_secure(self, cookie: Cookie, request: Any) -> bool:
        """Browsers count this machine as secure, even over plain HTTP."""
        host = urlsplit(request.get_full_url()).hostname or ""
        return not cookie.secure or host == "127.0.0.1" or host.rpartition(".")[2] == "localhost"


class Client:
    def __init__(self) -> None:
        self._jar = CookieJar(_BrowserPolicy())

    def cookie(self, name: str) -> str | None:
        return next(((cookie.value or "").strip('"') for cookie in self._jar if cookie.name == name), None)

    def cookies(self) -> list[dict[str, Any]]:
        """In the form that a browser takes and gives them."""
        return [
            {name: getattr(cookie, name) or "" for name in _COOKIE_FIELDS}
            | {"secure": cookie.secure, "httpOnly": cookie.has_nonstandard_attr("HttpOnly")}
            for cookie in self._jar
        ]

    def add_cookies(self, cookies: Iterable[Mapping[str, Any]]) -> None:
        for cookie in cookies:
            fields = {name: cookie[name] for name in _COOKIE_FIELDS}
            self._jar.set_cookie(create_cookie(**fields))  # type: ignore[no-untyped-call]

    def fetch(self, request: Request, attempt: Attempt, *, follow: bool = True) -> list[Answer]:
        """The answer to the request, and to each redirect after it."""
        answers = [self._send(request, attempt)]
        while follow and answers[-1].is_redirect:
            if len(answers) > MAX_REDIRECTS:
                raise Failed(f"it was redirected more than {MAX_REDIRECTS} times")
            answers.append(self._send(_redirected(answers[-1]), attempt))
        return answers

    def _send(self, request: Request, attempt: Attempt) -> Answer:
        service = service_at(attempt.target, request.url)
        address = host_and_port(attempt.target, service)
        attempt.note(f"> {request.method} {request.url}")
        try:
            prepared = self._prepare(request)
            direct = prepared.copy()
            direct.url = f"http://{address}{_path_and_query(request.url)}"
            with closing(HTTPAdapter()) as adapter, adapter.send(direct, True, attempt.remaining()) as response:
                extract_cookies_to_jar(self._jar, prepared, response.raw)  # type: ignore[no-untyped-call]
                self._record(response, attempt)
                encoding, text = _decode(_body_of(response, attempt), response.headers.get("Content-Type", "text/html"))
                return Answer(request, response.status_code, response.headers, encoding, text, response.is_redirect)
        except requests.exceptions.InvalidHeader as error:
            raise Failed("a header's value has a line break, or starts with a space") from error
        except (requests.RequestException, ValueError) as error:
            attempt.remaining()  # requests reports a body that stalls as a broken connection.
            cause: BaseException = error
            while cause.__context__:
                cause = cause.__context__
            raise Failed(f"no answer from {service} to {request.method} {request.url}: {cause}") from error

    def _prepare(self, request: Request) -> requests.PreparedRequest:
        """Cookies belong to the `Host`, which a check may set."""
        site = origin(request.url)
        wanted = "text/html" if request.json is None else "application/json"
        own = {"Host": urlsplit(site).netloc, "User-Agent": f"orch/{__version__}", "Accept": f"{wanted}, */*;q=0.8"}
        headers = CaseInsensitiveDict[Any](own)
        if request.method not in ("GET", "HEAD"):
            headers["Origin"] = site
        headers.update({name: value if value.isascii() else value.encode() for name, value in request.headers.items()})
        url = site + _path_and_query(request.url)
        body = {"data": request.data, "files": request.files, "json": request.json}
        return Request(request.method, url, headers, cookies=self._jar, **body).prepare()

    def _record(self, response: requests.Response, attempt: Attempt) -> None:
        for cookie in self._jar:
            attempt.session.conceal((cookie.value or "").strip('"'), f"[cookie {cookie.name}]")
        attempt.note(f"< {response.status_code} {response.reason}")
        for name, value in response.raw.headers.items():
            if name.lower() == "set-cookie":
                attempt.note(f"< {name}: {value.partition('=')[0]}=...")
            elif name.lower() in ("content-type", "location") or not attempt.judge:
                attempt.note(f"< {name}: {value}")


def _path_and_query(url: str) -> str:
    """Given a lone `%`, requests would quote every other one again."""
    parts = urlsplit(url)
    typed = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", typed), safe=_URL_SIGNS)


def _body_of(response: requests.Response, attempt: Attempt) -> bytes:
    body = bytearray()
    for piece in response.iter_content(1 << 16):
        attempt.remaining()
        body += piece
        if len(body) > MAX_BODY:
            raise Failed("the answer is over 16 MB")
    return bytes(body)


def _decode(body: bytes, content_type: str) -> tuple[str, str]:
    """As a browser does: by the byte order mark, the header, the page's own declaration, and last the bytes."""
    if "json" in content_type.lower():  # A <meta> that it quotes declares nothing.
        content_type += "; charset=utf-8"
    return html_to_unicode(content_type, body)


def _redirected(answer: Answer) -> Request:
    request = copy(answer.request)
    # Headers are decoded as Latin-1; this gives back the bytes that were sent.
    request.url = join(request.url, quote(answer.headers["Location"], safe=_URL_SIGNS, encoding="latin-1"))
    if origin(request.url) != origin(answer.request.url):
        request.headers = {}
    if (answer.status == 303 and request.method != "HEAD") or (answer.status < 303 and request.method == "POST"):
        headers = {name: value for name, value in request.headers.items() if name.lower() != "content-type"}
        return Request("GET", request.url, headers)
    return request
