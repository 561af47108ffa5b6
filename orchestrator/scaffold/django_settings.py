"""For Django settings that no variable changes: a small module on top of them, which only environments load."""

import re

from orchestrator.scaffold.additions import Additions
from orchestrator.scaffold.draft import Draft

FILES = r"(.*/)?(\w*settings\w*(/\w+)?|config/\w+)\.py"
MODULE = "orch_settings"
_VARIABLE = "DJANGO_SETTINGS_MODULE"
_HEAD = '''"""Settings for orch's disposable environments. Only orch.yml names this module."""

from {base} import *  # noqa: F403
'''
HOSTS = """
# An environment's address is <id>.localhost.
ALLOWED_HOSTS = [*globals().get("ALLOWED_HOSTS", []), ".localhost"]
"""
DATABASE = """
# The driver takes the host, user and password from the PG* variables.
import os  # noqa: E402

_database = globals()["DATABASES"]["default"]
_database.update(NAME=os.environ["PGDATABASE"], HOST="", PORT="", USER="", PASSWORD="", OPTIONS={})
if "postg" not in _database.get("ENGINE", ""):
    _database["ENGINE"] = "django.db.backends.postgresql"
"""
PLAIN_HTTP = """
# An environment serves HTTP, on loopback only.
SECURE_SSL_REDIRECT = False
"""
POSTGRES_APP = """
# Models that use Postgres's own fields need it.
INSTALLED_APPS = [*globals()["INSTALLED_APPS"], "django.contrib.postgres"]
"""
_PURPOSES = {
    POSTGRES_APP: "installs django.contrib.postgres",
    PLAIN_HTTP: "switches off the redirect to HTTPS",
    HOSTS: "allows the environment's host name",
    DATABASE: "points Django at the environment's Postgres",
}


def base_module(draft: Draft) -> str | None:
    return draft.given.get(_VARIABLE) or draft.code.first(rf"""{_VARIABLE}["'],\s*["']([\w.]+)["']""", r"manage\.py")


def choose_module(draft: Draft) -> None:
    """Names the settings for development, where neither manage.py nor a variable names any."""
    names = (rf"\w+/settings/{name}\.py" for name in ("development", "dev", "local"))
    files = [file for pattern in names for file in draft.code.matching(pattern)]
    if files and not base_module(draft):
        draft.given[_VARIABLE] = draft.code.module(files[0])
        draft.set_variable(_VARIABLE, draft.given[_VARIABLE])


def code(draft: Draft) -> str:
    """The project's settings, without their comments."""
    names = [name for name in draft.code.matching(FILES) if name != f"{MODULE}.py"]
    return re.sub(r"(?m)^\s*#.*", "", "\n".join(map(draft.code.read, names)))


def has_fixed_hosts(draft: Draft) -> bool:
    path = (base_module(draft) or "").replace(".", "/")
    hosts = draft.code.first(r"""^ALLOWED_HOSTS = \[(\s*["'][^\]]*)\]""", rf"{re.escape(path)}\.py")
    return bool(hosts and not re.search(r"""["'](\*|\.localhost)["']""", hosts))


def override(draft: Draft, additions: Additions, part: str) -> bool:
    """Adds one of the parts above to the module. Returns whether that changed anything."""
    base = base_module(draft)
    if draft.framework != "Django" or not base or part in draft.overrides:
        return False
    name = draft.code.from_root(f"{MODULE}.py")
    text = _HEAD.format(base=base) + "".join([*draft.overrides, part])
    there = draft.code.read(f"{MODULE}.py")
    written = "|".join(map(re.escape, [_HEAD.format(base=base), *_PURPOSES]))
    if not additions.add(name, text, is_ours=bool(re.fullmatch(f"({written})+", there))) and part not in there:
        return False
    draft.overrides.append(part)
    draft.set_variable(_VARIABLE, MODULE)
    draft.guessed.append(f"{name} {_PURPOSES[part]}, as the project's settings have no variable for that.")
    return True
