"""An HTTP client that reaches the environment's services and nothing else.

It uses `http.client`, so the host's proxies, `.netrc` and resolver have no say.
"""

import html
import re
import urllib.request
import zlib
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from http.client import HTTPConnection, HTTPException, HTTPMessage, HTTPResponse
from http.cookiejar import Cookie, CookieJar, DefaultCookiePolicy
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from orchestrator.checks import wire
from orchestrator.checks.addresses import join, origin, service_at
from orchestrator.checks.attempt import Attempt, Failed
from orchestrator.version import __version__

if TYPE_CHECKING:
    from orchestrator.checks.markup import Markup

MAX_REDIRECTS = 20


@dataclass(frozen=True)
class Request:
    method: str
    url: str
    headers: Mapping[str, str]
    body: wire.Body | None = None


@dataclass(frozen=True)
class Answer:
    request: Request
    status: int
    headers: HTTPMessage
    text: str

    @property
    def is_html(self) -> bool:
        return "html" in self.headers.get("Content-Type", "html").lower()

    @cached_property
    def markup(self) -> "Markup":
        from orchestrator.checks.markup import Markup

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
            headers = {name.title(): value for name, value in prepared.header_items()}
            with closing(HTTPConnection(host, port, attempt.remaining())) as connection:
                connection.request(request.method, wire.target(request.url), prepared.data, headers)
                with connection.getresponse() as response:
                    self._jar.extract_cookies(response, prepared)
                    self._record(response, attempt)
                    return Answer(request, response.status, response.headers, wire.text_of(response, attempt))
        except TimeoutError:
            raise
        except (OSError, HTTPException, ValueError, zlib.error) as error:
            raise Failed(f"no answer from {service} to {request.method} {request.url}: {error}") from error

    def _prepare(self, request: Request) -> urllib.request.Request:
        """In the form that the cookie jar takes. Cookies belong to the `Host`, which a check may set."""
        if any(re.search(r"^\s|[\r\n]", value) for value in request.headers.values()):
            raise Failed("a header's value has a line break, or starts with a space")
        body, site = request.body, origin(request.url)
        wanted = "application/json" if body and body.kind == "application/json" else "text/html"
        own = {"Host": urlsplit(site).netloc, "User-Agent": f"orch/{__version__}", "Accept": f"{wanted}, */*;q=0.8"}
        own |= {"Content-Type": body.kind} if body else {}
        own |= {} if request.method in ("GET", "HEAD") else {"Origin": site}
        given = {name.title(): value.encode().decode("latin-1") for name, value in request.headers.items()}  # As UTF-8.
        url = f"http://{(own | given)['Host']}{wire.target(request.url)}"
        prepared = urllib.request.Request(url, body.content if body else None, own | given)
        self._jar.add_cookie_header(prepared)
        return prepared

    def _record(self, response: HTTPResponse, attempt: Attempt) -> None:
        for cookie in self._jar:
            attempt.memory.conceal((cookie.value or "").strip('"'), f"[cookie {cookie.name}]")
        attempt.note(f"< {response.status} {response.reason}")
        for name, value in response.headers.items():
            if name.lower() == "set-cookie":
                attempt.note(f"< {name}: {value.partition('=')[0]}=...")
            elif name.lower() in ("content-type", "location"):
                attempt.note(f"< {name}: {value}")


def _redirect(answer: Answer) -> Request | None:
    if answer.status not in (301, 302, 303, 307, 308) or "Location" not in answer.headers:
        return None
    before = answer.request
    # Headers are decoded as Latin-1; this gives back the bytes that were sent.
    url = join(before.url, quote(answer.headers["Location"], safe=wire.URL_SIGNS, encoding="latin-1"))
    after = replace(before, url=url, headers=before.headers if origin(url) == origin(before.url) else {})
    if (answer.status == 303 and before.method != "HEAD") or (answer.status < 303 and before.method == "POST"):
        headers = {name: value for name, value in after.headers.items() if name.lower() != "content-type"}
        return Request("GET", url, headers)
    return after
