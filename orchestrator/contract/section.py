"""A mapping with known keys: how one is declared, read and written out again.

pydantic's core validates it. pydantic's own models are not used, as loading them would hold up every `up`.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, Union, dataclass_transform, get_args, get_origin

from pydantic_core import CoreSchema, ErrorDetails, SchemaValidator, ValidationError, core_schema

REQUIRED: Any = object()

# The core's messages speak of Python's types. These are looked up by the first word of its error's type.
_WORDING = {
    "missing": "is missing",
    "too": "cannot be empty",
    "list": "must be a list",
    "dict": "must be a mapping of keys to values",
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
    from difflib import get_close_matches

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


@dataclass(eq=False, repr=False)
class Before:
    """Annotates a type whose value is first rewritten. `accepts` is the type that editors should then allow."""

    rewrite: Callable[[Any], object]
    accepts: object = None


@dataclass(eq=False, repr=False)
class After:
    """Annotates a type whose value is then judged, and perhaps rewritten."""

    judge: Callable[[Any], object]


@dataclass(eq=False, repr=False)
class Key:
    default: Any
    description: str
    spelling: str
    """As users write it."""
    limits: Mapping[str, int]
    annotation: Any = None


def key(default: Any = REQUIRED, *, description: str = "", alias: str = "", **limits: int) -> Any:
    """Declares one. `limits` are `ge`, `gt`, `le` and `min_length`."""
    return Key(default, description, alias, limits)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(key,))
class Section:
    """Only `read` validates. A default is a class attribute, and is shared."""

    keys: ClassVar[dict[str, Key]] = {}

    def __init_subclass__(cls) -> None:
        cls.keys = {name: each for base in cls.__mro__[:0:-1] for name, each in vars(base).get("keys", {}).items()}
        for name, annotation in cls.__annotations__.items():
            declared = vars(cls).get(name, REQUIRED)
            cls.keys[name] = each = declared if isinstance(declared, Key) else key(declared)
            each.annotation, each.spelling = annotation, each.spelling or name
            setattr(cls, name, each.default)

    def __init__(self, **values: object) -> None:
        vars(self).update(values, _given=frozenset(values))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(getattr(self, name) == getattr(other, name) for name in self.keys)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dump(only='changed')})"

    @classmethod
    def read(cls, document: object) -> Self:
        """Raises `Invalid` for the first mistake. Keys that start with `x-` are the user's own."""
        if isinstance(document, dict):
            document = {name: value for name, value in document.items() if not str(name).startswith("x-")}
            known = [each.spelling for each in cls.keys.values()]
            if unknown := [name for name in document if name not in known]:
                raise Invalid("is not a known key", unknown[0], repair=suggest(str(unknown[0]), known))
        try:
            section = cls(**cls._validator().validate_python(document))
        except ValidationError as error:
            raise _explained(error.errors()[0]) from None  # The core's error quotes values, which may be secret.
        section.settle()
        return section

    def settle(self) -> None:
        """Raises `Invalid` if the keys do not fit together, and fills in the defaults that follow from others."""

    @property
    def given(self) -> frozenset[str]:
        """The keys that were written, even if with their default."""
        names: frozenset[str] = vars(self)["_given"]
        return names

    def replace(self, **values: object) -> Self:
        changed = type(self)()
        vars(changed).update(vars(self), **values, _given=self.given.union(values))
        return changed

    def dump(self, *, only: Literal["given", "changed", None] = None, without: Collection[str] = ()) -> dict[str, Any]:
        """The values as dicts and lists. Cache keys and the fingerprints in labels are hashes of these."""

        def plain(value: object) -> object:
            if isinstance(value, Section):
                return value.dump(only=only)
            if isinstance(value, dict):
                return {name: plain(item) for name, item in value.items()}
            return [plain(item) for item in value] if isinstance(value, list) else value

        names = [name for name in self.keys if name not in without and (only != "given" or name in self.given)]
        values = {name: getattr(self, name) for name in names}
        return {
            name: plain(value)
            for name, value in values.items()
            if only != "changed" or value != self.keys[name].default
        }

    @classmethod
    @cache
    def _validator(cls) -> SchemaValidator:
        fields = {
            name: core_schema.typed_dict_field(
                _schema(each.annotation, **each.limits),
                required=each.default is REQUIRED,
                validation_alias=each.spelling,
            )
            for name, each in cls.keys.items()
        }
        return SchemaValidator(core_schema.typed_dict_schema(fields))


def _schema(annotation: Any, **limits: Any) -> CoreSchema:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        *rest, last = parts
        if isinstance(last, Parsed):
            return core_schema.no_info_plain_validator_function(last.parse)
        inner = _schema(Annotated[tuple(rest)] if rest[1:] else rest[0], **limits)
        if isinstance(last, Before):
            return core_schema.no_info_before_validator_function(last.rewrite, inner)
        return core_schema.no_info_after_validator_function(last.judge, inner)
    if origin in (Union, UnionType):
        choices = core_schema.union_schema([_schema(part, **limits) for part in parts if part is not NoneType])
        return core_schema.nullable_schema(choices) if NoneType in parts else choices
    if origin is Literal:
        return core_schema.literal_schema(list(parts))
    if origin is list:
        return core_schema.list_schema(_schema(parts[0]), **limits)
    if origin is dict:
        return core_schema.dict_schema(*map(_schema, parts))
    if issubclass(annotation, Section):
        return core_schema.no_info_plain_validator_function(annotation.read)
    if annotation is str:
        return core_schema.str_schema(coerce_numbers_to_str=True)
    scalar: CoreSchema = getattr(core_schema, f"{annotation.__name__}_schema")(**limits)
    return scalar


def _explained(error: ErrorDetails) -> Invalid:
    path = [part for part in error["loc"] if part != "[key]"]
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, Invalid):
        return Invalid(str(cause), *path, *cause.path, repair=cause.repair)
    if cause:
        return Invalid(str(cause), *path)
    if error["input"] is None:
        return Invalid("has no value", *path, repair="Give it one, or remove it.")
    return Invalid(_WORDING.get(error["type"].split("_")[0]) or error["msg"].replace("Input should", "must"), *path)
