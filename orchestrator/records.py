"""The base of the values that orch saves and prints as JSON."""

import re
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar

Json = dict[str, Any]


def _camel(name: str) -> str:
    return re.sub("_(.)", lambda found: found[1].upper(), name)


class Record:
    """Subclasses are plain dataclasses, so that only `orch schema` has to load pydantic for them."""

    __pydantic_config__: ClassVar[Json] = {"alias_generator": _camel, "use_attribute_docstrings": True}

    def to_json(self) -> Json:
        document: Json = plain(self)
        return document


def plain(value: Any) -> Any:
    """`value` as JSON types, with the fields of dataclasses in camel case."""
    if is_dataclass(value):
        return {_camel(each.name): plain(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
