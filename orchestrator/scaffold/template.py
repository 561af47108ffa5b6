"""A template from `compose-templates/`, edited key by key with its comments kept."""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from orchestrator.core.bundled import bundled

_ENTRY = re.compile(r"([\w.-]+):(?: (?! #)(.*?))?(  # .*)?")
_LINE = 100
_WIDE = 1 << 20


@dataclass
class Template:
    """One key of a template, or the whole of it. Templates have one key on a line, and indent by two."""

    value: str = ""
    comment: str = ""
    above: list[str] = field(default_factory=list)
    """The comment lines before it."""
    lines: list[str] = field(default_factory=list)
    """What is beneath it, if that is a list or a long text."""
    keys: dict[str, "Template"] = field(default_factory=dict)

    def add(self, template: str) -> "Template":
        """Adds a template's keys to those that are here."""
        path = [self]
        above: list[str] = []
        for line in (bundled("compose-templates") / f"{template}.yml").read_text("utf-8").splitlines():
            depth = (len(line) - len(line.lstrip())) // 2
            if line.startswith("#") or (above and not line):
                above.append(line)
            elif entry := _ENTRY.fullmatch(line.lstrip()):
                key = path[depth].keys.setdefault(entry[1], Template(entry[2] or "", entry[3] or "", above))
                path = [*path[: depth + 1], key]
                above = []
            elif line:
                path[-1].lines.append(line.strip())
        return self

    def set(self, path: str | tuple[str, ...], value: Any, comment: str = "") -> None:
        """`path` is dotted, or given in parts."""
        key = self
        for name in path.split(".") if isinstance(path, str) else path:
            key = key.keys.setdefault(name, Template())
        if isinstance(value, list) and value and isinstance(value[0], dict):
            key.value = ""
            key.lines = [line for item in value for line in _item(item)]
        elif isinstance(value, str) and re.fullmatch(r"(\S[ -~]*\n)([ -~]+\n)+", value):
            key.value = "|"
            key.lines = value.splitlines()
        else:
            key.value = _inline(value)
            key.lines = []
        key.keys = {}
        if comment:
            key.comment = f"  # {comment}"

    def change(self, path: str, value: Any) -> bool:
        """As `set`. Returns whether the value is new."""
        is_new = bool(self.get(path) != value)
        self.set(path, value)
        return is_new

    def get(self, path: str | tuple[str, ...]) -> Any:
        """The value there, or None."""
        key = self
        for name in path.split(".") if isinstance(path, str) else path:
            key = key.keys.get(name, Template())
        return yaml.safe_load("\n".join([*key._render("key"), ""]))["key"]

    def drop(self, path: str) -> None:
        first, _, rest = path.partition(".")
        if not rest:
            self.keys.pop(first, None)
        elif first in self.keys:
            self.keys[first].drop(rest)
            if not self.keys[first].keys:
                del self.keys[first]

    def text(self) -> str:
        order = ["version", "compose", "app", "database", "services", "install", "migrate", "seed", "verify"]
        blocks = [self.keys[name]._render(name) for name in sorted(self.keys, key=order.index)]
        return "\n\n".join("\n".join(block) for block in blocks) + "\n"

    def _render(self, name: str) -> list[str]:
        beneath = self.lines + [line for inner, key in self.keys.items() for line in key._render(inner)]
        head = f"{_inline(name)}: {self.value}".rstrip() + self.comment
        return [*self.above, head, *(f"  {line}" for line in beneath)]


def _item(entries: dict[str, Any]) -> list[str]:
    line = f"- {_inline(entries)}"
    if len(line) <= _LINE:
        return [line]
    return [f"{' ' if index else '-'} {key}: {_inline(value)}" for index, (key, value) in enumerate(entries.items())]


def _inline(value: Any) -> str:
    style = '"' if isinstance(value, str) and not value.isprintable() else None
    text = yaml.safe_dump(
        value, default_flow_style=True, default_style=style, sort_keys=False, allow_unicode=True, width=_WIDE
    )
    return text.removesuffix("...\n").strip()
