"""A mapping with known keys, and the mistakes that can be made in one."""

import threading
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import CoreSchema, ErrorDetails, core_schema

_BUILDING = threading.Lock()
"""pydantic's deferred builds are not thread-safe."""

# pydantic's messages speak of Python's types. These are looked up by the first word of its error's type.
_WORDING = {
    "missing": "is missing",
    "too": "cannot be empty",
    "list": "must be a list",
    "dict": "must be a mapping of keys to values",
    "model": "must be a mapping of keys to values",
    "string": "must be text",
    "bool": "must be `true` or `false`",
    "int": "must be a whole number",
    "float": "must be a number",
}


class Invalid(ValueError):
    """A mistake at `path`, counted from the value being read, so that the error can give its line."""

    def __init__(self, message: str, *path: str | int, repair: str = "") -> None:
        super().__init__(message)
        self.path = path
        self.repair = repair


def suggest(word: str, known: Iterable[str]) -> str:
    """The repair for a word that is not among those known."""
    spellings = {name.lower(): name for name in known}
    if nearest := get_close_matches(word.lower(), spellings, n=1):
        return f"Did you mean `{spellings[nearest[0]]}`?"
    return f"Use one of: {', '.join(spellings.values())}."


@dataclass(eq=False, repr=False)
class Parsed:
    """Annotates a type that one function reads, so that a mistake in it is one message. `title` names it in docs."""

    title: str
    parse: Callable[[Any], object]
    schema: dict[str, Any]

    def __get_pydantic_core_schema__(self, *_: object) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self.parse)

    def __get_pydantic_json_schema__(self, *_: object) -> dict[str, Any]:
        return {"title": self.title, **self.schema}


def short_forms(rewrite: Callable[[Any], object], accepted: object) -> BeforeValidator:
    """Annotates a type whose value is first rewritten. `accepted` is what editors should then allow."""
    return BeforeValidator(rewrite, json_schema_input_type=accepted)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True)

    @classmethod
    def read(cls, document: object, *path: str) -> Self:
        """Raises `Invalid` for the first mistake. `path` is where the section is in the contract."""
        with _BUILDING:
            cls.model_rebuild()
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise _explained(error.errors()[0], path) from None  # pydantic quotes values, which may be secret.

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, document: object) -> object:
        """Keys that start with `x-` are the user's own."""
        if not isinstance(document, dict):
            return document
        kept = {name: value for name, value in document.items() if not str(name).startswith("x-")}
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if unknown := [name for name in kept if name not in known]:
            raise Invalid("is not a known key", unknown[0], repair=suggest(str(unknown[0]), known))
        return kept

    @property
    def given(self) -> set[str]:
        """The keys that were written, even if with their default."""
        return self.model_fields_set

    def dump(self, *, only: Literal["given", "changed", None] = None, without: Collection[str] = ()) -> dict[str, Any]:
        """The values as dicts and lists. Cache keys and the fingerprints in labels are hashes of these."""
        with _BUILDING:
            self.model_rebuild()
        return self.model_dump(exclude=set(without), exclude_unset=only == "given", exclude_defaults=only == "changed")


def _explained(error: ErrorDetails, above: Iterable[str]) -> Invalid:
    path = [part for part in (*above, *error["loc"]) if part != "[key]"]
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, Invalid):
        return Invalid(str(cause), *path, *cause.path, repair=cause.repair)
    if cause:
        return Invalid(str(cause), *path)
    if error["input"] is None:
        return Invalid("has no value", *path, repair="Give it one, or remove it.")
    return Invalid(_WORDING.get(error["type"].split("_")[0]) or error["msg"].replace("Input should", "must"), *path)
