"""Reads from a contract's checks which of them log in, and what must run before one of them can."""

import re
from collections.abc import Sequence

from orchestrator.checks.addresses import named_login
from orchestrator.contract.checks import BrowserStep, Check, Expect, Kind
from orchestrator.contract.scalars import map_scalars
from orchestrator.core.templates import REFERENCE

_PASSWORD = re.compile(r"passw|pass(e|code|phrase)?\b|\bpwd?\b|secret|contraseña|senha|wachtwoord", re.IGNORECASE)
_LOGIN = re.compile(r"(?<![a-z])(log|sign)[-_ ]?in(?![a-z])", re.IGNORECASE)
_CREDENTIAL_HEADER = re.compile(r"authorization|cookie|.*(api[-_]?key|(auth|access)[-_]?token)", re.IGNORECASE)


def logs_in(check: Check) -> bool:
    """Whether it gives a credential, and does not expect to be turned away."""
    expect = check.expect
    if min(expect.status, default=200) >= 400 or named_login(expect.path or ""):
        return False
    if check.browser:
        steps = _login_steps(check)
        after = check.browser[len(steps) : len(steps) + 1]
        return bool(steps) and not any(named_login(step.at or "") for step in after)
    if not check.http:
        return check.run is not None and _says_login(check)
    body = check.http.submit or check.http.form or check.http.json_
    if any(map(_PASSWORD.search, _keys(body))) or any(map(_CREDENTIAL_HEADER.fullmatch, check.http.headers)):
        return True
    has_effect = body or check.http.submits or check.http.method or expect.path
    return bool(has_effect) and _says_login(check)


def replay(checks: Sequence[Check], kind: Kind) -> list[Check]:
    """What to run to be logged in as the checks of this kind are. It stops there, as they may go on to log out."""
    candidates = [check for check in checks if check.kind == kind and logs_in(check)]
    if not candidates:
        return []
    login = next(filter(_says_login, candidates), candidates[0])
    before = prerequisites(checks, login)
    if login.browser:
        alone = {"browser": _login_steps(login), "expect": Expect.model_construct(), "capture": {}}
        login = login.model_copy(update=alone)
    return [*before, login]


def credential_headers(checks: Sequence[Check], service: str) -> dict[str, str]:
    """The headers by which a service's checks show their login, such as `Authorization: Bearer ${token}`."""
    login = replay(checks, "http")
    captured = {name for check in login for name in check.capture}
    found: dict[str, str] = {}
    for check in checks:
        if check.http and check.service == service and min(check.expect.status, default=200) < 400:
            for name, value in check.http.headers.items():
                if captured & _references(value) or (check in login and _CREDENTIAL_HEADER.fullmatch(name)):
                    found[name.lower()] = value
    return found


def prerequisites(checks: Sequence[Check], wanted: Check) -> list[Check]:
    """The earlier checks whose cookies, page or captured values `wanted` starts from, in order."""
    needed = [wanted]
    for check in reversed(checks[: checks.index(wanted)]):
        shares_session = check.kind in ("http", "browser") and any(each.kind == check.kind for each in needed)
        # A command has every captured value in its environment.
        is_read = any(each.run or check.capture.keys() & _references(each.dump()) for each in needed)
        if shares_session or (check.capture and is_read):
            needed.insert(0, check)
    return needed[:-1]


def _says_login(check: Check) -> bool:
    return bool(_LOGIN.search(check.name)) or bool(check.http and named_login(check.http.path))


def _login_steps(check: Check) -> list[BrowserStep]:
    """Its steps as far as the one that sends the password. With no such field, the form of a login page counts."""
    steps = check.browser or []
    typed = [index for index, step in enumerate(steps) if any(map(_PASSWORD.search, step.fill or ()))]
    opened = [index for index, step in enumerate(steps) if named_login(step.goto or "")]
    if not typed and opened:
        typed = [index for index, step in enumerate(steps) if step.fill and index > opened[0]]
    sent = (index for index, step in enumerate(steps) if typed and index > typed[0] and _sends(step))
    return steps[: next(sent, -1) + 1]


def _sends(step: BrowserStep) -> bool:
    return bool(step.click) or step.press == "Enter"


def _keys(value: object) -> list[str]:
    if not isinstance(value, dict):
        return []
    return [*value, *(key for item in value.values() for key in _keys(item))]


def _references(value: object) -> set[str]:
    names: set[str] = set()
    map_scalars(lambda scalar: names.update(REFERENCE.findall(str(scalar))), value)
    return names
