"""A contract's scalars are text. These give them a type where one is needed, as in a JSON body."""

import json
import math
import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Any


class Unquoted(str):
    """A scalar that was written without quotes."""


def map_scalars(change: Callable[[Any], object], value: object) -> Any:
    """`value` with each scalar changed, however deep in lists and mappings it is."""
    if isinstance(value, dict):
        return {key: map_scalars(change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [map_scalars(change, item) for item in value]
    return change(value)


def number(value: object) -> Decimal | None:
    try:
        found = Decimal(str(value))
    except InvalidOperation:
        return None
    return None if found.is_nan() else found


def typed(value: object) -> object:
    """Unquoted scalars follow JSON's rules: `true` and `1.5` are what JSON says, and `no` and `010` stay text."""
    if not isinstance(value, Unquoted):
        return value
    if not re.fullmatch(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?", value):
        return str(value)
    parsed = json.loads(value)
    if isinstance(parsed, float) and math.isinf(parsed):
        raise ValueError(f"has `{value}`, which is too large for a number; put it in quotes")
    return parsed
