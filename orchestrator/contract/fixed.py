"""The keys that have one possible value. A contract may spell them out, but cannot change them."""

import json
from typing import Any

from orchestrator.contract.section import Invalid, Parsed, suggest
from orchestrator.core import receipt


class Fixed(Parsed):
    def __init__(self, value: Any, reason: str) -> None:
        schema: dict[str, Any] = {"enum": _spellings(value)}
        if isinstance(value, dict):
            properties = {key: {"enum": _spellings(each)} for key, each in value.items()}
            schema = {"type": "object", "properties": properties, "additionalProperties": False}
        super().__init__("fixed", self._accept, schema)
        self.value = value
        self.reason = reason

    def _accept(self, given: object) -> object:
        if isinstance(self.value, dict) and isinstance(given, dict):
            for key, value in given.items():
                if key not in self.value:
                    raise Invalid("is not a known key", key, repair=suggest(key, self.value))
                self._compare(value, self.value[key], key)
        else:
            self._compare(given, self.value)
        return self.value

    def _compare(self, given: object, value: object, *path: str) -> None:
        if given not in _spellings(value):
            written = json.dumps(value).replace('"', "")
            raise Invalid(f"can only be `{written}`: {self.reason}", *path, repair=f"Set it to `{written}`.")


def _spellings(value: object) -> list[object]:
    if value is True:
        return [True, "true", "True", "TRUE", "yes", "on"]
    return [value, str(value)] if isinstance(value, int) else [value]


VERSION = Fixed(1, "this release of orch reads no other format")
ENVIRONMENT_ID = Fixed(
    "derive-from-worktree", "every worktree shares this file, so an ID in it would collide; use `orch up ID` to choose"
)
PHASES = Fixed(list(receipt.PHASES), "each phase needs those before it, and ready means that all have passed")
RESOURCES = Fixed(
    dict.fromkeys(("port", "database", "logs", "screenshots"), "task-scoped"),
    "a shared resource would let one environment change another",
)
CLEANUP = Fixed(
    {"printResolvedTargets": True, "requireEnvironmentId": True},
    "orch removes only what one named environment owns, and lists it first",
)
