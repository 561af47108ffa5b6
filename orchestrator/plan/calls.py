"""Tells the Python code that migrations may call from the code that is only loaded beside them.

Django and Flask load every view in order to migrate, and call none. Tools in other languages load what they use, so
all that they read counts. Wherever this is in doubt, the answer is that everything is called.
"""

import ast
import posixpath
import re
from collections.abc import Callable, Collection
from functools import lru_cache

Read = Callable[[str], bytes]

_SETTINGS = re.compile(r"(?:^|[/_])(?:settings|config|conf)(?:[/_]|\.py$)")
_URLS = re.compile(r"(?:^|/)(?:urls|api_router|wsgi|asgi)\.py$")
"""Some projects keep these in their `config` package."""
_HOOKS = re.compile(rb"create_all|(?:pre|post|allow)_migrate|naming_convention|listens_for|DatabaseWrapper")
"""What has a say in a migration although none imports it."""
_MODEL_HOOKS = re.compile(rb"\b(?:pre|post)_(?:save|delete|init)\b|m2m_changed")
"""These fire only for a migration that uses the project's own models."""
_LOADS_BY_NAME = re.compile(
    rb"importlib|__import__|import_string|runpy|pkgutil|\bexec\(|subprocess|os\.system|call_command|django\.apps"
)
_ACTS_ON_LOAD = re.compile(rb"^(?:with |for |(?![\w.]*(?:register\w*|include_router)\()[\w.]+\()", re.MULTILINE)
"""A statement at a module's top level that is there for its effect."""
_SCRIPT = re.compile(r"(?:^|/)[^./]+(?:\.(?:ba)?sh)?$")


def called_modules(command: str, migrations: Collection[str], opened: Collection[str], read: Read) -> list[str] | None:
    """Dotted names, of which some may be no file's. None means all."""
    scripts = [read(name).decode(errors="replace") for name in opened if _SCRIPT.search(name)]
    texts = {name: read(name) for name in opened if name.endswith(".py")}
    if any("syncdb" in text for text in (command, *scripts)):
        return None
    try:
        names = _closure({_module(name) for name in migrations}, texts)
        if any(_is_among(name, names) for name in texts if "models" in name and name not in migrations):
            names |= {_module(name) for name, text in texts.items() if _MODEL_HOOKS.search(text)}
        names |= {_module(name) for name, text in texts.items() if _is_root(name, text)}
        names = _closure(names | _named_in([command, *scripts]), texts)
    except (SyntaxError, ValueError):  # The app's Python may be newer than this one.
        return None
    acting = {_module(name) for name, text in texts.items() if _ACTS_ON_LOAD.search(text)}
    called = [name for name in texts if _is_among(name, names) and not is_settings(name)]
    return None if any(_LOADS_BY_NAME.search(texts[name]) for name in called) else sorted(names | acting)


def is_called(name: str, text: bytes, modules: Collection[str] | None) -> bool:
    """For a Python file as it is now. One that has gone has no text."""
    return modules is None or _is_among(name, modules) or _is_root(name, text) or bool(_ACTS_ON_LOAD.search(text))


def _is_root(name: str, text: bytes) -> bool:
    return is_settings(name) or bool(_HOOKS.search(text))


def is_settings(name: str) -> bool:
    return bool(_SETTINGS.search(name)) and not _URLS.search(name)


def _named_in(scripts: list[str]) -> set[str]:
    """Any word may be a script, a module or a management command. Flask only loads the app that it is given."""
    text = re.sub(r"(?:(?:--app|-A)[ =]|\bFLASK_APP=)\S+", "", "\n".join(scripts))
    return {"env", *(_module(posixpath.normpath(word)) for word in re.findall(r"[\w./]+", text))}


def _closure(names: set[str], texts: dict[str, bytes]) -> set[str]:
    waiting = dict(texts)
    while reached := [name for name in waiting if _is_among(name, names)]:
        for name in reached:
            names = names.union(_imports(name, waiting.pop(name)))
    return names


@lru_cache(maxsize=4096)
def _imports(name: str, text: bytes) -> set[str]:
    """Alembic's `env.py` imports the models in order to compare with their metadata, which an upgrade does not do."""
    nodes = list(ast.walk(ast.parse(text)))
    of_metadata = [node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr == "metadata"]
    used = {node.id for node in nodes if isinstance(node, ast.Name) and node not in of_metadata}
    is_alembics = name.endswith("/env.py") and b"alembic" in text and not _HOOKS.search(text)
    found = set()
    for node in nodes:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        package = _package(name, node) if isinstance(node, ast.ImportFrom) else []
        for alias in node.names:
            if not is_alembics or (alias.asname or alias.name).partition(".")[0] in used:
                found |= {".".join([*package, alias.name]), ".".join(package)}
    return found


def _package(name: str, node: ast.ImportFrom) -> list[str]:
    parents = name.split("/")[: -node.level] if node.level else []
    return [*parents, node.module] if node.module else parents


def _module(name: str) -> str:
    return name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _is_among(name: str, modules: Collection[str]) -> bool:
    """Any folder may be on Python's path."""
    parts = _module(name).split(".")
    return any(".".join(parts[start:]) in modules for start in range(len(parts)))
