"""Who may use the board: only a page of its own, opened from the address that `orch ui` printed."""

import re
import secrets

from starlette.middleware.base import RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

# Any port, for an `ssh -L`. It is the name that a page which rebinds its own domain to 127.0.0.1 cannot choose.
_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data:; style-src 'unsafe-inline';"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


async def admit(token: str, request: Request, proceed: RequestResponseEndpoint) -> Response:
    """The token begins every path. A cookie would also be sent to each app on this host, whatever its port."""
    refusal = _refusal(token, request)
    response = PlainTextResponse(refusal, 403) if refusal else await proceed(request)
    response.headers.update(_HEADERS)
    return response


def _refusal(token: str, request: Request) -> str | None:
    host = request.headers.get("host", "")
    if not _HOST.fullmatch(host):
        return "The board answers only as 127.0.0.1 or localhost."
    own = f"http://{host}"
    if request.headers.get("origin", own if request.method == "GET" else "") != own:  # A browser omits it from a GET.
        return "The board takes requests only from its own page."
    given = request.scope["path"].removeprefix("/").partition("/")[0]
    if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
        return "Open the address that `orch ui` printed. It changes each time."
    return None
