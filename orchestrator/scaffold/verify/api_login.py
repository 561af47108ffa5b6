"""Logins and sign-ups that an OpenAPI document describes, or that the app's paths suggest."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from requests import Request

from orchestrator.checks.client import Answer, Client
from orchestrator.checks.matching import parse_json
from orchestrator.scaffold import accounts
from orchestrator.scaffold.verify.site import CHANGES_STATE, Checks, Site

_LOGIN = re.compile(
    r"(?i)(?!.*(reset|change|regist|sign.?up)).*(/auth/?$|log[-_]?in|sign[-_]?in|token|sessions?|authenticate)[\w/-]*"
)
_SIGN_UP = re.compile(r"(?i).*/(register|registration|sign[-_]?up|users?|accounts?)/?")
_TOKEN = re.compile(r"(?i)((access|auth)_?)?token|access|jwt")
_ACCOUNT_FIELD = re.compile(r"(?i)email|user_?name|login|password")
_MOST_PAGES = 10
_USUAL_DOCUMENTS = ("/openapi.json", "/api/openapi.json", "/api/v1/openapi.json")
_BY_TYPE = {"boolean": True, "integer": 1, "number": 1, "array": [], "object": {}}


@dataclass(frozen=True)
class Operation:
    """A POST that takes a password."""

    path: str
    fields: dict[str, object]
    """With the account's values."""
    is_json: bool
    wrapper: str = ""
    """The key that the fields are beneath, as in `{"user": {...}}`."""

    def body(self, **changed: object) -> dict[str, object]:
        fields = self.fields | changed
        return {self.wrapper: fields} if self.wrapper else fields


class Api:
    def __init__(self, site: Site, known: list[str]) -> None:
        """`known` has the paths that the app itself lists."""
        self._site = site
        self._document: dict[str, Any] = {}
        self.pages = []
        docs = site.get("/docs")
        named = re.findall(r"""url: ['"](/[\w/.-]+)['"]""", docs.text) if docs else []
        listed = [path for path in known if re.search(r"(openapi|swagger)\.json$", path)]
        for path in dict.fromkeys([*named, *listed, *_USUAL_DOCUMENTS]):
            answer = site.get(path)
            document = parse_json(answer.text) if answer else None
            if isinstance(document, dict) and isinstance(document.get("paths"), dict) and document["paths"]:
                self._document = document
                self.pages.append(path)
                break
        server = (self._document.get("servers") or [{}])[0].get("url", "")
        prefix = server.rstrip("/") if server.startswith("/") and self.pages[0].startswith(server) else ""
        described = self._document.get("paths", {}).items()
        self._paths = {prefix + path: each for path, each in described if "{" not in path}
        self.pages = [*(path for path, each in self._paths.items() if "get" in each), *self.pages]
        self._guarded = self.pages or [path for path in known if not CHANGES_STATE.search(path)]
        operations = list(self._operations()) or list(self._guesses(known))
        self.sign_ups = [each for each in operations if _SIGN_UP.fullmatch(each.path)]
        self.sign_ups.sort(key=lambda each: not re.search("regist|sign", each.path))
        self.logins = [each for each in operations if _LOGIN.fullmatch(each.path) and _identity(each)]

    def candidates(self, login: Operation) -> Iterator[Checks]:
        """The login, then a request that is refused without it."""
        for name in (accounts.EMAIL, accounts.USERNAME):
            values = login.body(**{_identity(login): name})
            answer = self._post(login.path, values, is_json=login.is_json)
            if not answer or answer.status >= 300:
                continue
            check = {"name": "login", "http": {"path": login.path, "json" if login.is_json else "form": values}}
            token = _token_path(parse_json(answer.text))
            capture = {"capture": {"token": {"json": token}}} if token else {}
            for scheme in ("Bearer", "Token", "") if token else ("",):
                headers = {"headers": {"Authorization": f"{scheme} ${{token}}"}} if scheme else {}
                for path in self._private_pages():
                    yield [check | capture, {"name": "logged-in", "http": {"path": path, **headers}}]
            if token:
                yield [check | capture]

    def _post(self, path: str, values: dict[str, object], *, is_json: bool) -> Answer | None:
        body: dict[str, Any] = {"json" if is_json else "data": values}
        return self._site.send(Client(), Request("POST", self._site.url + path, **body))

    def _private_pages(self) -> Iterator[str]:
        for path in sorted(self._guarded, key=lambda each: not re.search(r"/(me|user|profile)/?$", each))[:_MOST_PAGES]:
            answer = self._site.get(path)
            if answer and answer.status in (401, 403):
                yield path

    def _operations(self) -> Iterator[Operation]:
        for path, methods in self._paths.items():
            for kind, body in methods.get("post", {}).get("requestBody", {}).get("content", {}).items():
                schema = self._resolved(body.get("schema", {}))
                wrapper = ""
                if len(schema.get("properties", {})) == 1 and "json" in kind:
                    wrapper = next(iter(schema["properties"]))
                    schema = self._resolved(schema["properties"][wrapper])
                properties = {name: self._resolved(each) for name, each in schema.get("properties", {}).items()}
                optional = [name for name in properties if _ACCOUNT_FIELD.fullmatch(name)]
                required = schema.get("required", [])
                names = required if len(required) > 1 else dict.fromkeys([*required, *optional])
                fields = {name: _value(name, properties.get(name, {})) for name in names}
                if accounts.PASSWORD in fields.values():
                    yield Operation(path, fields, "json" in kind, wrapper)

    def _resolved(self, schema: dict[str, Any]) -> dict[str, Any]:
        schema = next(iter(schema.get("allOf") or schema.get("anyOf") or []), schema)
        name = schema.get("$ref", "").rpartition("/")[2]
        return dict(self._document.get("components", {}).get("schemas", {}).get(name, schema))

    def _guesses(self, known: list[str]) -> Iterator[Operation]:
        """With no document, the usual bodies for each likely path that answers a POST in JSON."""
        for path in known:
            is_sign_up = bool(_SIGN_UP.fullmatch(path))
            answer = self._post(path, {}, is_json=True) if is_sign_up or _LOGIN.fullmatch(path) else None
            is_json = answer and isinstance(parse_json(answer.text), dict)
            if not answer or not is_json or answer.status in ((401, 403, 404, 405) if is_sign_up else (404, 405)):
                continue
            for names in [("username", "email")] if is_sign_up else [("email",), ("username",)]:
                fields: dict[str, object] = {name: accounts.value_for(name) for name in (*names, "password")}
                yield Operation(path, fields, is_json=True)
                yield Operation(path, fields, is_json=True, wrapper="user")


def _value(name: str, schema: dict[str, Any]) -> object:
    if choices := schema.get("enum"):
        return choices[0]
    if name == "grant_type":
        return "password"
    return _BY_TYPE.get(str(schema.get("type")), accounts.value_for(name))


def _identity(login: Operation) -> str:
    """The field that says who logs in, or nothing."""
    return next((name for name, value in login.fields.items() if value in (accounts.EMAIL, accounts.USERNAME)), "")


def _token_path(value: object) -> str | None:
    for key, inner in value.items() if isinstance(value, dict) else ():
        if isinstance(inner, str) and _TOKEN.fullmatch(key):
            return str(key)
        if beneath := _token_path(inner):
            return f"{key}.{beneath}"
    return None
