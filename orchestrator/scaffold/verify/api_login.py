"""Logins and sign-ups that an OpenAPI document describes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from requests import Request

from orchestrator.checks.client import Client
from orchestrator.checks.matching import parse_json
from orchestrator.scaffold import accounts
from orchestrator.scaffold.verify.site import Checks, Site

_LOGIN = re.compile(r"(?i).*(log[-_]?in|sign[-_]?in|token|sessions?|authenticate)[\w/-]*")
_SIGN_UP = re.compile(r"(?i).*/(register|registration|sign[-_]?up|users?|accounts?)/?")
_TOKEN = re.compile(r"(?i)(access_?)?token|access|jwt")
_MOST_PAGES = 10


@dataclass(frozen=True)
class Operation:
    """A POST that takes a password."""

    path: str
    fields: list[str]
    is_json: bool


class Api:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._document: dict[str, Any] = {}
        docs = site.get("/docs")
        named = re.findall(r"""url: ['"](/[\w/.-]+)['"]""", docs.text) if docs else []
        for path in [*named, "/openapi.json", "/api/openapi.json", "/api/v1/openapi.json"]:
            answer = site.get(path)
            document = parse_json(answer.text) if answer else None
            if isinstance(document, dict) and isinstance(document.get("paths"), dict):
                self._document = document
                break
        self._paths = {path: each for path, each in self._document.get("paths", {}).items() if "{" not in path}
        self.pages = [path for path, each in self._paths.items() if "get" in each]
        operations = list(self._operations())
        self.logins = [each for each in operations if _LOGIN.fullmatch(each.path) and len(each.fields) == 2]
        self.sign_ups = [each for each in operations if _SIGN_UP.fullmatch(each.path)]
        self.sign_ups.sort(key=lambda each: not re.search("regist|sign", each.path))

    def candidates(self, login: Operation) -> Iterator[Checks]:
        """The login, then a request that is refused without it."""
        for name in (accounts.EMAIL, accounts.USERNAME):
            values = {field: accounts.PASSWORD if "pass" in field.lower() else name for field in login.fields}
            body: dict[str, Any] = {"json" if login.is_json else "data": values}
            answer = self._site.send(Client(), Request("POST", self._site.url + login.path, **body))
            if not answer or answer.status >= 300:
                continue
            check = {"name": "login", "http": {"path": login.path, "json" if login.is_json else "form": values}}
            token = _token_path(parse_json(answer.text))
            capture = {"capture": {"token": {"json": token}}} if token else {}
            headers = {"headers": {"Authorization": "Bearer ${token}"}} if token else {}
            for path in self._private_pages():
                yield [check | capture, {"name": "logged-in", "http": {"path": path, **headers}}]
            if token:
                yield [check | capture]

    def _private_pages(self) -> Iterator[str]:
        for path in sorted(self.pages, key=lambda each: not re.search(r"/me/?$", each))[:_MOST_PAGES]:
            answer = self._site.get(path)
            if answer and answer.status in (401, 403):
                yield path

    def _operations(self) -> Iterator[Operation]:
        for path, methods in self._paths.items():
            for kind, body in methods.get("post", {}).get("requestBody", {}).get("content", {}).items():
                schema = body.get("schema", {})
                name = schema.get("$ref", "").rpartition("/")[2]
                schema = self._document.get("components", {}).get("schemas", {}).get(name, schema)
                fields = schema.get("required", [])
                if any("pass" in field.lower() for field in fields):
                    yield Operation(path, fields, "json" in kind)


def _token_path(value: object) -> str | None:
    for key, inner in value.items() if isinstance(value, dict) else ():
        if isinstance(inner, str) and _TOKEN.fullmatch(key):
            return str(key)
        if beneath := _token_path(inner):
            return f"{key}.{beneath}"
    return None
