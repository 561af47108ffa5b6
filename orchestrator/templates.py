"""`${NAME}` in a contract."""

import re
from collections.abc import Mapping

REFERENCE = re.compile(r"\$\$|\$\{(\w+)\}")
"""`$$` is a dollar sign, and `${NAME}` a variable, whose name is group 1."""


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Raises KeyError with the name of an unknown variable."""
    return REFERENCE.sub(lambda found: variables[found[1]] if found[1] else "$", text)
