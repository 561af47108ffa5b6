"""The contract's checks."""

import operator
import re
from decimal import Decimal
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from orchestrator.contract.scalars import map_scalars, number, typed
from orchestrator.contract.section import Invalid, Parsed, Section, short_forms
from orchestrator.contract.values import SCALAR, FileName, Line, Name, Script, Seconds, Text, Texts, matching, text

BUILT_IN = ("process", "database", "migrations", "source", "isolation")

Kind = Literal["sql", "http", "run", "browser"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_EXPECTS = {
    "sql": ("value", "min", "max", "rows", "text", "absent"),
    "http": ("status", "text", "absent", "path", "json", "source"),
    "run": ("exit", "text", "absent"),
    "browser": ("text", "absent", "path", "consoleErrors", "failedRequests"),
}
_CAPTURES = {
    "sql": ("column",),
    "http": ("cookie", "header", "regex", "json"),
    "run": ("regex", "json"),
    "browser": ("cookie", "regex"),
}


def _statuses(value: object) -> list[int]:
    codes = [text(code) for code in (value if isinstance(value, list) else [value])]
    if not codes or not all(re.fullmatch(r"[1-5][0-9][0-9]", code) for code in codes):
        raise ValueError("must be an HTTP status, such as 200, or a list of them")
    return [int(code) for code in codes]


def _number(value: object) -> Decimal:
    found = number(text(value))
    if found is None or found.is_infinite():
        raise ValueError("must be a number")
    return found


def _regex(value: object) -> str:
    try:
        return re.compile(text(value)).pattern
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a regular expression: {error}") from error


def _as_written(value: object) -> object:
    return map_scalars(lambda scalar: None if scalar is None else text(scalar), value)


def _path_alone(value: object) -> object:
    return {"path": value} if isinstance(value, str) else value


def _is_unset(value: object) -> bool:
    """A key that is left out of the dump leaves the hashes of older contracts as they were."""
    return value is None


def _exactly_one(section: Section, *names: str) -> None:
    given = [name for name in names if getattr(section, name) is not None]
    if len(given) != 1:
        message = f"needs exactly one of {', '.join(names)}; it has {' and '.join(given) or 'none'}"
        raise Invalid(message.replace("json_", "json"))


def _only(section: Section, allowed: tuple[str, ...], kind: Kind, *path: str) -> None:
    fields = type(section).model_fields
    for written in sorted(fields[name].alias or name for name in section.given):
        if written not in allowed:
            raise Invalid(f"does not apply to `{kind}` checks", *path, written, repair=f"Use: {', '.join(allowed)}.")


Statuses = Annotated[list[int], Parsed("status or list", _statuses, {"type": ["integer", "string", "array"]})]
Number = Annotated[Decimal, Parsed("number", _number, {"type": ["number", "string"]})]
Regex = Annotated[str, Parsed("text", _regex, {"type": SCALAR})]
Json = Annotated[Any, Parsed("any", lambda value: map_scalars(typed, value), {})]
Expected = Annotated[Any, Parsed("any", _as_written, {})]
"""Its scalars stay text until they meet the value that came back, whose type says how to read them."""
CheckName = Annotated[str, matching("name", r"\w[\w .-]{0,63}", "up to 64 letters, digits, spaces, `.`, `-` and `_`")]
Variable = Annotated[str, matching("name", r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name: letters, digits and `_`")]
Header = Annotated[str, matching("name", r"[A-Za-z0-9_.-]+", "a header's name")]
Method = Annotated[str, matching("text", r"[A-Za-z]+", "an HTTP method, such as `POST`")]
Page = Annotated[str, matching("URL path", r"(/|\$\{)[^\x00-\x1f]*", "a path that starts with `/`")]
_NOT_BLANK = BeforeValidator(text)
"""A key left blank would check nothing."""
Limit = Annotated[NonNegativeInt | None, _NOT_BLANK]


class Http(Section):
    path: Page = Field(default="/", description="The path and query. `http: /path` is short for this key alone.")
    method: Method | None = Field(default=None, description="Default: `POST` with a body, else `GET`.")
    headers: dict[Header, Text] = Field(default={}, description="Request headers.")
    form: dict[Text, Text] | None = Field(default=None, description="Fields to send as a form, as they are.")
    json_: Json = Field(default=None, alias="json", description="A value to send as JSON.")
    submit: dict[Text, Text] | None = Field(
        default=None, description="Fetch the page, fill in these fields of its form, by name, and send the whole form."
    )
    button: Line | None = Field(
        default=None, description="The button that sends the page's form: its text, value or name."
    )
    within: Line | None = Field(default=None, description="Which of the page's forms to send: its id, name or action.")
    follow: bool = Field(default=True, description="Follow redirects among the environment's services.")

    @property
    def submits(self) -> bool:
        """Whether it sends the page's own form."""
        return (self.submit, self.button, self.within) != (None, None, None)

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if self.submits + (self.form is not None) + (self.json_ is not None) > 1:
            raise Invalid("can send only one of `form`, `json` and the page's own form (`submit`, `button`, `within`)")
        if self.submits and self.method:
            raise Invalid("cannot be set with `submit`: the page's form has its own", "method")
        return self


class _OneKey(Section):
    @model_validator(mode="after")
    def _validate(self) -> Self:
        _exactly_one(self, *type(self).model_fields)
        return self


class BrowserStep(_OneKey):
    goto: Page | None = Field(default=None, description="Open this path.")
    fill: dict[Line, Text] | None = Field(
        default=None, description="Type into fields, found by label, placeholder or name."
    )
    select: dict[Line, Text] | None = Field(default=None, description="Choose an option in drop-down lists.")
    check: Line | None = Field(default=None, description="Tick a checkbox or radio button.")
    click: Line | None = Field(default=None, description="Click the button, link or other element with this text.")
    press: Line | None = Field(default=None, description="Press a key, such as `Enter`.")
    see: Line | None = Field(default=None, description="Wait until this text is visible.")
    absent: Line | None = Field(default=None, description="Wait until this text is not visible.")
    at: Page | None = Field(default=None, description="Wait until the browser is at this path.")
    screenshot: FileName | None = Field(default=None, description="Save a picture of the page under this name.")


class Expect(Section):
    text: Texts = Field(default=[], description="Text that the page shows, or the answer, rows or output contain.")
    absent: Texts = Field(default=[], description="Text that they must not contain, shown or not.")
    source: Texts = Field(
        default=[],
        exclude_if=operator.not_,  # So that the receipts of contracts without it keep their hash.
        description="`http`: text that the page's source must contain.",
    )
    status: Statuses = Field(default=[], description="`http`: the last answer's status. Default: any 2xx.")
    path: Annotated[Page | None, _NOT_BLANK] = Field(
        default=None, description="`http`, `browser`: the path that it ends at."
    )
    json_: dict[Text, Expected] = Field(
        default={}, alias="json", description="`http`: values by path, such as `items.0.id`."
    )
    value: Expected = Field(default=None, description="`sql`: the first column of the only row.")
    min: Annotated[Number | None, _NOT_BLANK] = Field(default=None, description="`sql`: the least that value may be.")
    max: Annotated[Number | None, _NOT_BLANK] = Field(default=None, description="`sql`: the most that value may be.")
    rows: Annotated[int | None, _NOT_BLANK] = Field(default=None, ge=0, description="`sql`: the number of rows.")
    exit: int = Field(default=0, ge=0, le=255, description="`run`: the exit code.")
    console_errors: Limit = Field(
        default=None,
        alias="consoleErrors",
        exclude_if=_is_unset,
        description="`browser`: the most errors that the console may show, uncaught exceptions included.",
    )
    failed_requests: Limit = Field(
        default=None,
        alias="failedRequests",
        exclude_if=_is_unset,
        description="`browser`: the most requests that may get no answer, or one of 400 or above.",
    )


class Capture(_OneKey):
    cookie: Line | None = Field(default=None, description="`http`, `browser`: this cookie's value.")
    header: Header | None = Field(default=None, description="`http`: this header of the last answer that has it.")
    regex: Regex | None = Field(
        default=None, description="`http`, `run`, `browser`: the first match, or its first group."
    )
    json_: Text | None = Field(default=None, alias="json", description="`http`, `run`: the value at this path.")
    column: Line | None = Field(default=None, description="`sql`: this column of the first row.")


class Check(Section):
    name: CheckName = Field(description="Its name in the receipt.")
    service: Name = Field(default="app", description="The service that it asks or runs in.")
    timeout: Seconds = Field(default=30, description="The time that the whole check may take.")
    sql: Text | None = Field(default=None, description="One query, run in a read-only transaction.")
    http: Annotated[Http | None, short_forms(_path_alone, Http | Page | None)] = Field(
        default=None, description="A request."
    )
    run: Script | None = Field(default=None, description="A command, run in the service's container.")
    browser: list[BrowserStep] | None = Field(default=None, min_length=1, description="Steps in a real browser.")
    expect: Expect = Field(default_factory=Expect.model_construct, description="What must come back.")
    capture: dict[Variable, Capture] = Field(default={}, description="Values to keep for later checks, as `${name}`.")

    @property
    def kind(self) -> Kind:
        return next(kind for kind in KINDS if getattr(self, kind) is not None)

    @model_validator(mode="after")
    def _validate(self) -> Self:
        _exactly_one(self, *KINDS)
        kind = self.kind
        _only(self.expect, _EXPECTS[kind], kind, "expect")
        for name, capture in self.capture.items():
            _only(capture, _CAPTURES[kind], kind, "capture", name)
        if self.sql is not None and not self.sql.strip():
            raise Invalid("is empty", "sql")
        if kind == "sql" and self.service not in ("app", "db"):
            raise Invalid("does not apply: `sql` always asks the environment's database", "service")
        return self
