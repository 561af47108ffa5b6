"""`${NAME}` in a contract."""

import re
from collections.abc import Callable, Mapping

REFERENCE = re.compile(r"\$\$|\$\{(\w+)\}")
"""`$$` is a dollar sign, and `${NAME}` a variable, whose name is group 1."""


def substitute(text: str, lookup: Callable[[str], str], double_dollar: str = "$") -> str:
    return REFERENCE.sub(lambda found: lookup(found[1]) if found[1] else double_dollar, text)


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Raises KeyError with the name of an unknown variable."""
    return substitute(text, variables.__getitem__)


def expand_known(text: str, variables: Mapping[str, str], double_dollar: str = "$") -> str:
    """Leaves an unknown variable as it is written."""
    return substitute(text, lambda name: variables.get(name, f"${{{name}}}"), double_dollar)
