"""Compose's short forms, each turned into the long one. What is not a short form is left for the model to judge."""

import posixpath
import re
from typing import Any

_PORTS = re.compile(r"(?:.*:)?(\d{1,5})(?:-(\d{1,5}))?(?:/tcp)?")
_MOUNT_MODES = {"ro", "rw", "z", "Z", "cached", "delegated", "consistent"}
_SERVER_OPTIONS = {
    "-c": "",
    "--": "",
    "-N": "max_connections=",
    "-B": "shared_buffers=",
    "-S": "work_mem=",
    "-p": "port=",
}
"""What goes before each option's argument to make it `name=value`."""
MAX_PORTS = 100


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def build(value: Any) -> Any:
    return {"context": value} if isinstance(value, str) else value


def pairs(value: Any) -> Any:
    """`["A=b"]` as a mapping."""
    if not isinstance(value, list):
        return value
    for entry in value:
        if not isinstance(entry, str) or "=" not in entry:
            raise ValueError(f"has `{entry}`, which is not NAME=value; a host variable gets in through `passEnv`")
    return dict(entry.split("=", 1) for entry in value)


def hosts(value: Any) -> Any:
    """`["name=address"]` or `["name:address"]` as a mapping."""
    if isinstance(value, list):
        return pairs([re.sub(r"^([^=:]*):", r"\1=", entry) if isinstance(entry, str) else entry for entry in value])
    return value


def dependencies(value: Any) -> Any:
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        return {name: {} for name in value}
    return value


def volume(value: Any) -> Any:
    """`[SOURCE:]TARGET[:MODES]`, where a source that starts like a path is a bind."""
    if not isinstance(value, str):
        return value
    parts = value.split(":", 2)
    if len(parts) == 1 or (value.startswith("/") and set(parts[1].split(",")) <= _MOUNT_MODES):
        parts.insert(0, "")
    source, target, *rest = parts
    modes = set(rest[0].split(",")) if rest else set()
    if unknown := modes - _MOUNT_MODES:
        raise ValueError(f"has the option `{min(unknown)}`, which orch does not honour")
    kind = "bind" if source.startswith((".", "/", "~")) else "volume"
    return {"type": kind, "source": source or None, "target": target, "read_only": "ro" in modes}


def ports(value: Any) -> Any:
    """The container's side of each mapping. The host's side is orch's to choose."""
    if not isinstance(value, list):
        return value
    found: list[int] = []
    for entry in value:
        text = f"{entry.get('target')}/{entry.get('protocol', 'tcp')}" if isinstance(entry, dict) else str(entry)
        match = _PORTS.fullmatch(text)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span:
            raise ValueError(f"has `{text}`, which is not a TCP port, such as 8000 or 8000:8000")
        found += span
        if len(found) > MAX_PORTS:
            raise ValueError(f"has more than {MAX_PORTS} ports")
    return list(dict.fromkeys(found))


def health_test(value: Any) -> Any:
    match value:
        case ["CMD", *command]:
            return command
        case ["CMD-SHELL", *parts] if all(isinstance(part, str) for part in parts):
            return " ".join(parts)
    return value


def healthcheck(value: Any) -> Any:
    """One that is switched off stays, with no test, as it also switches off the image's."""
    if not isinstance(value, dict):
        return value
    off = str(value.get("disable")).lower() == "true" or value.get("test") in ("NONE", ["NONE"])
    if value.get("start_period") in (0, "0", "0s"):
        value = {**value, "start_period": None}
    return {**value, "test": [], "disable": True} if off else value


def server_settings(command: list[str]) -> dict[str, str]:
    """`postgres -c name=value ...` as a mapping."""
    words = iter(command[1:] if command[:1] == ["postgres"] else command)
    settings = {}
    for word in words:
        option = word[:2]
        setting = _SERVER_OPTIONS[option] + (word[2:] or next(words, "")) if option in _SERVER_OPTIONS else ""
        name, equals, value = setting.strip().partition("=")
        name = name.replace("-", "_")
        if not equals:
            raise ValueError(f"orch honours `postgres -c name=value` only, not `{word}`")
        if name in ("config_file", "hba_file", "data_directory") or (name == "port" and value != "5432"):
            raise ValueError(f"orch does not honour the setting `{name}`")
        settings[name] = value
    return settings


def host_of(name: str, value: str) -> str | None:
    """The host that a variable points at, if it looks like an address."""
    pattern = r"([\w.-]+)(?::\d+)?$" if "HOST" in name.upper() else r"([\w.-]+):\d+$"
    found = re.match(r"[\w+:]+://(?:[^/]*@)?([\w.-]+)", value) or re.match(pattern, value)
    return found[1] if found else None


def container_path(path: str) -> str:
    normal = "/" + posixpath.normpath(path).lstrip("/")
    if not path.startswith("/") or normal == "/":
        raise ValueError("must be an absolute path in the container, other than /")
    return normal
