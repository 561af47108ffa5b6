"""Gives a type to the contract's text, in the one place that needs it: a JSON body."""

import json
import math
import re


class Unquoted(str):
    """A scalar that was written without quotes."""


def typed(value: object) -> object:
    """Unquoted scalars follow JSON's rules: `true` and `1.5` are what JSON says, and `no` and `010` stay text."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if not isinstance(value, Unquoted):
        return value
    if not re.fullmatch(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?", value):
        return str(value)
    parsed = json.loads(value)
    if isinstance(parsed, float) and math.isinf(parsed):
        raise ValueError(f"has `{value}`, which is too large for a number; put it in quotes")
    return parsed
