"""The environment's URLs, for HTTP and browser checks alike."""

import re
from urllib.parse import quote, unquote, urljoin, urlsplit

from orchestrator.checks.attempt import Attempt, Failed
from orchestrator.checks.target import Target
from orchestrator.core.templates import REFERENCE, substitute
from orchestrator.plan.variables import name_of

_LOGIN_PATH = re.compile(r"/(log|sign)[-_]?in(\.\w+)?/?$", re.IGNORECASE)


def origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}".lower()


def service_at(target: Target, url: str) -> str:
    """The service that `url` belongs to. Checks go nowhere else."""
    for service, base in target.urls.items():
        if origin(base) == origin(url):
            return service
    raise Failed(
        f"it leads to {origin(url)}, which is outside the environment; give the app ${{APP_URL}} as its address"
    )


def host_and_port(target: Target, service: str) -> str:
    """Where this process connects to reach the service, as a URL would have it."""
    host, port = target.address(service)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def join(base: str, link: str) -> str:
    try:
        return urljoin(base, link)
    except ValueError as error:
        raise Failed(f"`{link}` is not an address") from error


def resolve(attempt: Attempt, template: str) -> str:
    """The URL of a path in the contract. A value stays one piece of it, unless it comes first and so is a link."""

    def value(name: str) -> str:
        found = attempt.lookup(name)
        if found in (".", ".."):
            raise Failed(f"${{{name}}} is `{found}`, which cannot be part of a path")
        return found

    if attempt.check.service not in attempt.target.urls:
        raise Failed(f"the service {attempt.check.service} has no HTTP address")
    first = REFERENCE.match(template)
    link = first[0] if first else ""
    for_browser = {name_of(service, "URL"): url for service, url in attempt.target.urls.items()}
    rest = substitute(template.removeprefix(link), lambda name: quote(value(name), safe=""))
    start = substitute(link, lambda name: for_browser.get(name) or value(name))
    url = join(attempt.target.urls[attempt.check.service], start + rest)
    service_at(attempt.target, url)
    return url


def path_of(url: str) -> str:
    return urlsplit(url).path or "/"


def same_place(url: str, wanted: str) -> bool:
    """Whether the paths agree, with or without a last slash. A query or fragment counts if `wanted` has one."""
    found = urlsplit(url)
    asked = urlsplit(wanted)
    return (
        unquote(found.path).rstrip("/") == unquote(asked.path).rstrip("/")
        and unquote(asked.query) in ("", unquote(found.query))
        and asked.fragment in ("", found.fragment)
    )


def moved(url: str, asked: str) -> bool:
    return not same_place(url, origin(asked) + path_of(asked))


def named_login(url: str) -> bool:
    return bool(_LOGIN_PATH.search(path_of(url)))
