"""The next step after a failed HTTP or browser check, where the last page shows the cause. None weakens the check."""

import re
from urllib.parse import urlsplit

from orchestrator.checks.addresses import named_login
from orchestrator.checks.logins import logs_in
from orchestrator.contract.checks import Check

# What Django, Rails, Starlette, Werkzeug, Sinatra, Vite and ASP.NET answer. Without DEBUG, Django gives no reason.
_REJECTED_HOST = re.compile(
    r"DisallowedHost|<h1>Bad Request \(400\)|^Bad Request \(400\)|Blocked hosts?:|Invalid host ?(header|name)"
    r"|Host \S+ is not trusted|Host not permitted|This host \S+ is not allowed",
    re.IGNORECASE,
)


def next_step(check: Check, url: str, status: int, text: str, *, shows_password: bool) -> str:
    if status == 421 or (status in (400, 403) and _REJECTED_HOST.search(text)):
        return (
            f"The app seems to reject the host name {urlsplit(url).hostname}. Add `.localhost` to its allowed hosts "
            "(Django's ALLOWED_HOSTS, Rails's config.hosts, Flask's TRUSTED_HOSTS)"
        )
    if status in (400, 403, 419, 422) and check.http and check.http.form and re.search("(?i)csrf|authenticity", text):
        return "The app wants its form's CSRF token. Write `submit` for `form`, which sends the page's own form"
    is_at_login = status < 400 and (shows_password or named_login(url))
    if logs_in(check):
        if is_at_login or status in (400, 401, 403, 422):
            return "The login was rejected. Give the check the user and password that `seed` makes, or fix the seed"
    elif status == 401 or (is_at_login and not named_login(check.http.path if check.http else url)):
        return f"The page needs a login. Log in with an earlier `{check.kind}` check"
    return ""
