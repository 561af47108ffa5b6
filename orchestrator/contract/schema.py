"""The contract's JSON Schema, for editors."""

from inspect import cleandoc
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from orchestrator.contract.model import Contract
from orchestrator.contract.section import REQUIRED, Before, Key, Parsed, Section
from orchestrator.contract.values import SCALAR
from orchestrator.records import Json

DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
# orch reads scalars as text, so wherever it wants one, an editor's YAML parser may have made another of it.
_SCALARS: dict[object, Json] = {
    str: {"title": "text", "type": SCALAR},
    int: {"title": "number", "type": ["integer", "string"]},
    float: {"title": "number", "type": ["number", "string"]},
    bool: {"title": "boolean", "type": ["boolean", "string", "integer"]},
    NoneType: {"type": "null"},
}
_LIMITS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "min_length": "minItems"}


def contract_schema() -> Json:
    definitions: Json = {}
    schema = _section(Contract, definitions)
    schema["required"].remove("app")
    either = [{"required": ["app"]}, {"required": ["compose"]}]
    return DIALECT | {"$defs": dict(sorted(definitions.items()))} | schema | {"anyOf": either}


def _section(section: type[Section], definitions: Json) -> Json:
    keys = section.keys.values()
    return {
        "title": section.__name__,
        **({"description": cleandoc(section.__doc__)} if section.__doc__ else {}),
        "type": "object",
        "properties": {each.spelling: _key(each, definitions) for each in keys},
        "patternProperties": {"^x-": {}},
        "additionalProperties": False,
        "required": [each.spelling for each in keys if each.default is REQUIRED],
    }


def _key(key: Key, definitions: Json) -> Json:
    default = {} if key.default is REQUIRED or isinstance(key.default, Section) else {"default": key.default}
    limits = {_LIMITS[name]: limit for name, limit in key.limits.items()}
    return _type(key.annotation, definitions) | limits | default | {"description": key.description}


def _type(annotation: Any, definitions: Json) -> Json:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        for note in reversed(parts):
            if isinstance(note, Parsed):
                return {"title": note.title, **note.schema}
            if isinstance(note, Before) and note.accepts:
                return _type(note.accepts, definitions)
        return _type(parts[0], definitions)
    if origin in (Union, UnionType):
        return {"anyOf": [_type(part, definitions) for part in parts]}
    if origin is Literal:
        return {"enum": list(parts)}
    if origin is list:
        return {"type": "array", "items": _type(parts[0], definitions)}
    if origin is dict:
        names = {"propertyNames": _type(parts[0], definitions)} if get_origin(parts[0]) is Literal else {}
        return {"type": "object", "additionalProperties": parts[1] is Any or _type(parts[1], definitions)} | names
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    if annotation.__name__ not in definitions:
        definitions[annotation.__name__] = _section(annotation, definitions)
    return {"$ref": f"#/$defs/{annotation.__name__}"}
