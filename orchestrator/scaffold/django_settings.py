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
NO_MIGRATIONS = """
# The project keeps no migrations, so `migrate --run-syncdb` makes every table from the models.
from collections import defaultdict  # noqa: E402

MIGRATION_MODULES = type("Everything", (defaultdict,), {"__contains__": lambda *_: True})(lambda: None)
"""
REDIS = """
# Redis is a container of its own.
def _with_redis(value):
    if isinstance(value, dict):
        return {key: _with_redis(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(map(_with_redis, value))
    if isinstance(value, str):
        return value.replace("localhost", "redis").replace("127.0.0.1", "redis")
    return value


for _name in list(globals()):
    if _name.startswith(("CACHES", "CELERY", "BROKER", "CHANNEL_LAYERS", "REDIS", "RQ", "Q_CLUSTER", "HUEY")):
        globals()[_name] = _with_redis(globals()[_name])
"""
_PURPOSES = {
    NO_MIGRATIONS: "makes the tables from the models",
    REDIS: "points Django at the environment's Redis",
    POSTGRES_APP: "installs django.contrib.postgres",
    PLAIN_HTTP: "switches off the redirect to HTTPS",
    HOSTS: "allows the environment's host name",
    DATABASE: "points Django at the environment's Postgres",
}


def base_module(draft: Draft) -> str | None:
    return draft.given.get(_VARIABLE) or draft.code.first(rf"""{_VARIABLE}["'],\s*["']([\w.]+)["']""", r"manage\.py")


def choose_module(draft: Draft) -> None:
    """Names the settings for development, where the default is none, an empty package or those for production."""
    names = (rf"(\w+/)*settings[/_]{name}\.py" for name in ("development", "dev", "local"))
    files = [file for pattern in names for file in draft.code.matching(pattern)]
    base = base_module(draft) or ""
    package = f"{base.replace('.', '/')}/__init__.py"
    is_empty = draft.code.present(package) and not draft.code.first(r"^[^#\s]", re.escape(package))
    if files and (not base or is_empty or re.search(r"[._]prod(uction)?$", base)):
        draft.given[_VARIABLE] = draft.code.module(files[0])
        draft.set_variable(_VARIABLE, draft.given[_VARIABLE])


def use_plainer_module(draft: Draft) -> bool:
    """The settings that those for development build on, which need none of its tools. Returns whether that is new."""
    package = (base_module(draft) or "").rpartition(".")[0]
    files = draft.code.matching(rf"{re.escape(package.replace('.', '/'))}/(base|common)\.py")
    if not files or draft.overrides or base_module(draft) == draft.code.module(files[0]):
        return False
    draft.given[_VARIABLE] = draft.code.module(files[0])
    draft.set_variable(_VARIABLE, draft.given[_VARIABLE])
    draft.todo.append(f"The settings are {draft.given[_VARIABLE]}, since those for development need missing modules.")
    return True


def code(draft: Draft) -> str:
    """The project's settings, without their comments."""
    names = [name for name in draft.code.matching(FILES) if name != f"{MODULE}.py"]
    return re.sub(r"(?m)^\s*#.*", "", "\n".join(map(draft.code.read, names)))


def has_fixed_hosts(draft: Draft) -> bool:
    path = (base_module(draft) or "").replace(".", "/")
    hosts = draft.code.first(r"""^ALLOWED_HOSTS = \[(\s*["'][^\]]*)\]""", rf"{re.escape(path)}\.py")
    return bool(hosts and not re.search(r"""["'](\*|\.localhost)["']""", hosts))


def add_cache_table(draft: Draft) -> None:
    """No migration makes it."""
    run = draft.template.get("migrate.run")
    if isinstance(run, str) and "backends.db.DatabaseCache" in code(draft):
        draft.template.set("migrate.run", f"{run} && {draft.python} manage.py createcachetable")


def migrate_with(draft: Draft, option: str) -> bool:
    """Returns whether that is new."""
    run = draft.template.get("migrate.run")
    if not isinstance(run, str) or option in run:
        return False
    return draft.template.change("migrate.run", run.replace(" migrate --noinput", f" migrate --noinput {option}"))


def lacks_migrations(draft: Draft) -> bool:
    """Whether the project has models, and leaves all its migrations for each checkout to make."""
    has_models = draft.code.first(r"^class \w+\((models\.Model|Abstract(Base)?User)\b", r"(.*/)?models(/\w+)?\.py")
    return bool(has_models) and not draft.code.matching(r"(.*/)?\w*migrations/(\w+/)?\d\w*\.py")


def do_without_migrations(draft: Draft, additions: Additions) -> bool:
    if not override(draft, additions, NO_MIGRATIONS):
        return False
    migrate_with(draft, "--run-syncdb")
    draft.template.drop("migrate.status")
    return True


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
