"""The base of the values that orch saves and prints as JSON."""

import re
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from orchestrator.core.errors import OrchError

Json = dict[str, Any]
T = TypeVar("T")


def camel(name: str) -> str:
    return re.sub("_(.)", lambda found: found[1].upper(), name)


class Record:
    """Subclasses are plain dataclasses, so that only `orch schema` has to load pydantic for them."""

    __pydantic_config__: ClassVar[Json] = {"alias_generator": camel, "use_attribute_docstrings": True}

    def to_json(self) -> Json:
        document: Json = plain(self)
        return document


def plain(value: Any) -> Any:
    """`value` as JSON types, with the fields of dataclasses in camel case."""
    if is_dataclass(value):
        return {camel(each.name): plain(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def read(cls: type[T], document: Json, what: str) -> T:
    """A stored dataclass. Fields that a later release has added within the same version are passed over."""
    require_version(document.get("version", 1), what)
    known = getattr(cls, "__dataclass_fields__", {})
    return cls(**{name: value for name, value in document.items() if name in known})


def require_version(version: object, what: str) -> None:
    """Every stored format is at version 1."""
    if str(version) != "1":
        raise OrchError(
            "usage",
            f"{what} has format version {version}, from a later orch. This one reads version 1.",
            "Upgrade orch. Nothing was changed.",
        )


def now(later: timedelta = timedelta()) -> str:
    return (datetime.now(UTC) + later).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def nanoseconds(written: str) -> int:
    """From a time as an engine or `stat` writes it."""
    return round(datetime.fromisoformat(written.replace(" +", "+").replace(" -", "-")).timestamp() * 10**6) * 1000
