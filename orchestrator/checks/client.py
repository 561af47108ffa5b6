"""An HTTP client that reaches the environment's services and nothing else.

It drives requests' adapter with no session, so the host's proxies, `.netrc` and resolver have no say.
"""

import html
import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from http.cookiejar import Cookie, CookieJar, DefaultCookiePolicy
from typing import Any
from urllib.parse import quote, urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.cookies import extract_cookies_to_jar
from requests.structures import CaseInsensitiveDict

from orchestrator.checks.addresses import join, origin, service_at
from orchestrator.checks.attempt import Attempt, Failed
from orchestrator.checks.markup import Markup
from orchestrator.version import __version__

MAX_BODY = 16 * 1024 * 1024
MAX_REDIRECTS = 20
_URL_SIGNS = "%/:?#@!$&'()*+,;="
"""Those that mean something in a URL, and so are never quoted."""


@dataclass(frozen=True)
class Request:
    method: str
    url: str
    headers: Mapping[str, str]
    body: Mapping[str, Any] = field(default_factory=dict)
    """`data`, `files` or `json`, as requests takes them."""


@dataclass(frozen=True)
class Answer:
    request: Request
    status: int
    headers: Mapping[str, str]
    text: str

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

    def fetch(self, request: Request, attempt: Attempt, *, follow: bool = True) -> list[Answer]:
        """The answer to the request, and to each redirect after it."""
        answers = [self._send(request, attempt)]
        while follow and (following := _redirect(answers[-1])):
            if len(answers) > MAX_REDIRECTS:
                raise Failed(f"it was redirected more than {MAX_REDIRECTS} times")
            answers.append(self._send(following, attempt))
        return answers

    def _send(self, request: Request, attempt: Attempt) -> Answer:
        service = service_at(attempt.target, request.url)
        host, port = attempt.target.address(service)
        attempt.note(f"> {request.method} {request.url}")
        try:
            prepared = self._prepare(request)
            direct = prepared.copy()
            direct.url = f"http://{f'[{host}]' if ':' in host else host}:{port}{_target(request.url)}"
            with closing(HTTPAdapter()) as adapter, adapter.send(direct, True, attempt.remaining()) as response:
                extract_cookies_to_jar(self._jar, prepared, response.raw)  # type: ignore[no-untyped-call]
                self._record(response, attempt)
                return Answer(request, response.status_code, response.headers, _text_of(response, attempt))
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
        handle = origin(request.url)
        wanted = "application/json" if "json" in request.body else "text/html"
        own = {"Host": urlsplit(handle).netloc, "User-Agent": f"orch/{__version__}", "Accept": f"{wanted}, */*;q=0.8"}
        headers = CaseInsensitiveDict[Any](own)
        if request.method not in ("GET", "HEAD"):
            headers["Origin"] = handle
        headers.update({name: value if value.isascii() else value.encode() for name, value in request.headers.items()})
        url = handle + _target(request.url)
        return requests.Request(request.method, url, headers, cookies=self._jar, **request.body).prepare()

    def _record(self, response: requests.Response, attempt: Attempt) -> None:
        for cookie in self._jar:
            attempt.memory.conceal((cookie.value or "").strip('"'), f"[cookie {cookie.name}]")
        attempt.note(f"< {response.status_code} {response.reason}")
        for name, value in response.raw.headers.items():
            if name.lower() == "set-cookie":
                attempt.note(f"< {name}: {value.partition('=')[0]}=...")
            elif name.lower() in ("content-type", "location"):
                attempt.note(f"< {name}: {value}")


def _target(url: str) -> str:
    """The path and query. Given a lone `%`, requests would quote every other one again."""
    parts = urlsplit(url)
    typed = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", typed), safe=_URL_SIGNS)


def _text_of(response: requests.Response, attempt: Attempt) -> str:
    body = bytearray()
    for piece in response.iter_content(1 << 16):
        attempt.remaining()
        body += piece
        if len(body) > MAX_BODY:
            raise Failed("the answer is over 16 MB")
    named = "charset=" in response.headers.get("Content-Type", "").lower()  # Or requests would assume Latin-1.
    charset = response.encoding if named and response.encoding else "utf-8-sig"
    try:
        return body.decode(charset, "replace")
    except LookupError as error:
        raise Failed(f"the answer names an unknown charset, {charset}") from error


def _redirect(answer: Answer) -> Request | None:
    if answer.status not in (301, 302, 303, 307, 308) or "Location" not in answer.headers:
        return None
    before = answer.request
    # Headers are decoded as Latin-1; this gives back the bytes that were sent.
    url = join(before.url, quote(answer.headers["Location"], safe=_URL_SIGNS, encoding="latin-1"))
    after = replace(before, url=url, headers=before.headers if origin(url) == origin(before.url) else {})
    if (answer.status == 303 and before.method != "HEAD") or (answer.status < 303 and before.method == "POST"):
        headers = {name: value for name, value in after.headers.items() if name.lower() != "content-type"}
        return Request("GET", url, headers)
    return after
