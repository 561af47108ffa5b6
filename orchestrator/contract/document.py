"""Reads YAML without guessing: each scalar is the text that was typed, and each value remembers its line."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import yaml

from orchestrator.contract.scalars import Unquoted
from orchestrator.core.errors import OrchError

MAX_BYTES = 1024 * 1024
MAX_VALUES = 50_000
MAX_DEPTH = 50
LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def invalid(name: str, line: int, message: str, repair: str) -> OrchError:
    return OrchError("invalid-contract", f"{name}, line {line}: {message}.", repair)


@dataclass
class Node:
    """A value. Its measures count an alias as all that it stands for."""

    content: "str | list[Node] | dict[str, tuple[int, Node]] | None"
    """A mapping keeps each key's line beside its value."""
    line: int
    values: int = 1
    characters: int = 0
    height: int = 0

    def plain(self) -> Any:
        """The value as dicts, lists, text and None, with nothing shared."""
        if isinstance(self.content, dict):
            return {key: node.plain() for key, (_, node) in self.content.items()}
        if isinstance(self.content, list):
            return [node.plain() for node in self.content]
        return self.content

    def line_of(self, path: Sequence[str | int]) -> int:
        """The line of the last part of `path` that is in the document."""
        node = self
        line = self.line
        for part in path:
            if isinstance(node.content, dict) and isinstance(part, str) and part in node.content:
                line, node = node.content[part]
            elif isinstance(node.content, list) and isinstance(part, int) and part < len(node.content):
                node = node.content[part]
                line = node.line
            else:
                break
        return line


def read(data: bytes, name: str) -> Node:
    """The one document in `data`. Errors call the file `name`."""
    if len(data) > MAX_BYTES:
        raise OrchError("invalid-contract", f"{name} is over 1 MB.", "Move data and long scripts into their own files.")
    try:
        return _Reader(data, name).document()
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise invalid(name, line, f"this is not UTF-8 text ({error.reason})", "Save the file as UTF-8.") from error
    except yaml.MarkedYAMLError as error:
        raise syntax_error(error, data, name) from error


def syntax_error(error: yaml.MarkedYAMLError, data: bytes, name: str) -> OrchError:
    lines = data.splitlines() or [b""]
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    if re.match(rb" *\t", lines[index]):
        return invalid(name, index + 1, "a tab is used to indent", "Indent with spaces.")
    for near in range(max(index - 1, 0), index + 1):  # The parser notices a missing colon one line late.
        if re.search(rb"(^ *|:)\xc2\xa0", lines[near]):
            return invalid(name, near + 1, "a no-break space stands for a space", "Type it again as a plain space.")
    message = f"this is not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line < index:
        message += f", {error.context} from line {error.context_mark.line + 1}"
    if b"${" in lines[index] and "flow" in (error.context or ""):
        return invalid(name, index + 1, message, "Inside { } or [ ], put quotes round a value that has ${NAME}.")
    return invalid(name, index + 1, message, "Check the indentation, and put quotes round text that has punctuation.")


class _Reader:
    def __init__(self, data: bytes, name: str) -> None:
        self._name = name
        self._events: Iterator[Any] = yaml.parse(data, LOADER)
        self._anchors: dict[str, Node] = {}

    def document(self) -> Node:
        found = Node(None, 1)
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), 0)
                if found.content is None:
                    found = node
                elif node.content is not None:
                    raise invalid(self._name, node.line, "a second document starts", "Remove the `---` above it.")
        return found

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                message = f"no anchor `&{event.anchor}` is complete before this alias"
                repair = "Define it above, or put quotes round text that starts with *."
                raise invalid(self._name, line, message, repair)
            return self._anchors[event.anchor]
        if event.tag:
            raise invalid(self._name, line, "YAML tags are not allowed", "Put quotes round text that starts with !.")
        if depth > MAX_DEPTH:
            raise self._too_deep(line)
        is_scalar = isinstance(event, yaml.ScalarEvent)
        node = self._scalar(event, line) if is_scalar else self._collection(event, line, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _scalar(self, event: yaml.ScalarEvent, line: int) -> Node:
        if "\0" in event.value:
            raise invalid(self._name, line, "text cannot hold a NUL character", "Use single quotes to keep a `\\0`.")
        unquoted = None if event.value in ("", "~", "null") else Unquoted(event.value)
        return Node(event.value if event.style else unquoted, line, characters=len(event.value))

    def _collection(self, start: yaml.Event, line: int, depth: int) -> Node:
        node = Node(None, line)
        children: list[Node] = []
        for event in takewhile(lambda event: not isinstance(event, yaml.CollectionEndEvent), self._events):
            child = self._node(event, depth + 1)
            children.append(child)
            node.values += child.values
            node.characters += child.characters
            node.height = max(node.height, child.height + 1)
            if depth + node.height > MAX_DEPTH:
                raise self._too_deep(line)
            if node.values > MAX_VALUES or node.characters > MAX_BYTES:
                message = f"the contract expands to over {MAX_VALUES:,} values or 1 MB"
                raise invalid(self._name, event.start_mark.line + 1, message, "Use fewer values and aliases.")
        node.content = self._mapping(children) if isinstance(start, yaml.MappingStartEvent) else children
        return node

    def _mapping(self, children: list[Node]) -> dict[str, tuple[int, Node]]:
        entries: dict[str, tuple[int, Node]] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.content, str):
                raise invalid(self._name, key.line, "a key must be text", "Put quotes round the key or the value.")
            if key.content in entries:
                message = f"`{key.content}` is already set on line {entries[key.content][0]}"
                raise invalid(self._name, key.line, message, "Keep one of the two.")
            entries[str(key.content)] = (key.line, value)
        if "<<" in entries:
            line, merged = entries.pop("<<")
            for source in merged.content if isinstance(merged.content, list) else [merged]:
                if not isinstance(source.content, dict):
                    raise invalid(self._name, line, "`<<` merges mappings only", "Give it the alias of a mapping.")
                entries |= {key: entry for key, entry in source.content.items() if key not in entries}
        return entries

    def _too_deep(self, line: int) -> OrchError:
        return invalid(self._name, line, f"values are nested over {MAX_DEPTH} deep", "Flatten them.")
