"""Points the variables that the app reads at its environment's database and sidecars."""

import re
from dataclasses import dataclass

from orchestrator.scaffold import devcontainer, envfiles
from orchestrator.scaffold.draft import SOURCES, Draft

PLACEHOLDER = "for-disposable-environments-only-never-production"
_READ = (
    r"""(?:environ(?:\.get)?|[gG]et_?env\w*|\benv\w*(?:\.\w+)?|\bconfig|ENV(?:\.fetch)?)[(\[]\s*["']([A-Z][A-Z0-9_]+)["']"""
    r"|process\.env\.([A-Z][A-Z0-9_]+)"
)
_REQUIRED = r"""(?:environ\[|\benv(?:\.\w+)?\(|\bconfig\()["']([A-Z][A-Z0-9_]+)["'][)\]]"""
_CHOICE_OF_SETTINGS = r"""(?:getenv\(|environ\.get\(|environ\[)["']([A-Z]+_(?:SETTINGS|CONFIG))["'][)\]](?! or)"""
_DEVELOPMENT_DOTENV = r"(?!.*(prod|test|stag))(.*/)?(\.env[^/]*(/.*)?|[^/]*\.env)"
_BODY = r".*\n(?:[ \t].*\n|\n)*"
_FIELD = r"(?m)^    (\w+) ?: *(\w+)(.*)"
_SETTINGS = r"(?!.*prod).*(settings|config).*\.py"
_OWN_URL = "${DATABASE_URL}"
_OF_ANOTHER = r"(?!\w*(?:REDIS|MONGO|MYSQL|MARIA|INFLUX|CLICKHOUSE|ELASTIC|CACHE|TEST|GEO|SQLITE))"
_DB = rf"{_OF_ANOTHER}(?:[A-Z]+_+)?(?:DB|DATABASE|POSTGRES|POSTGRESQL|PG|SQL|RDS)_{{0,2}}"
DATABASE_URL = rf"{_DB}(?:A?SYNC_)?(?:URL|URI|DSN|CONNECTION_STRING)(?:_A?SYNC)?|DIRECT_URL"
_VALUES = {
    rf"{_DB}(?:HOST|HOSTNAME|SERVER|ADDR|ADDRESS|IP)": "${PGHOST}",
    rf"{_DB}PORT": "${PGPORT}",
    rf"{_DB}USER(?:NAME)?": "${PGUSER}",
    rf"{_DB}(?:PASS|PASSWORD|PASSWD|PWD)": "${PGPASSWORD}",
    rf"{_DB}(?:NAME|DB|DATABASE|DBNAME)": "${PGDATABASE}",
    rf"{_DB}SSL_?MODE": "disable",
    r"(?:DJANGO_)?CSRF_TRUSTED_ORIGINS|(?:NEXT|BETTER_)?AUTH_URL": "${APP_URL}",
    r"(?:BASE|SITE|PUBLIC)_URL|SITE_ROOT|ORIGIN": "${APP_URL}",
    r"HOST": "0.0.0.0",
    r"FASTAPI_ENV": "development",  # As `fastapi dev` has it.
}
_SECRET = r"(?:DJANGO_|FLASK_|APP_)?SECRET_KEY(?:_BASE)?|(?:SESSION|JWT|(?:NEXT|BETTER_)?AUTH)_SECRET(?:_KEY)?"
_MAIL = r"(?:SMTP|EMAIL|MAIL)_"
REDIS_URL = r"\w*REDIS\w*_UR[IL]|(?:CELERY_)?BROKER_URL|CELERY_RESULT_BACKEND"
_SIDECARS = {
    # What shows that the app needs it, among its dependencies and variables; and the variables that lead to it.
    "redis": (
        r"redis|sidekiq|\bbull(mq)?\b|\bREDIS_URL\b",
        {
            REDIS_URL: "${REDIS_URL}",
            r"\w*REDIS_\w*(?:HOST|SERVER)": "redis",
            r"\w*REDIS_\w*PORT": "6379",
        },
    ),
    "mail": (
        rf"\b{_MAIL}(HOST|SERVER)\b|\bSMTP_(URL|ADDRESS)\b",
        {rf"{_MAIL}(?:HOST|SERVER)|SMTP_ADDRESS": "mail", rf"{_MAIL}PORT": "1025", "SMTP_URL": "smtp://mail:1025"},
    ),
    "s3": (
        r"\b(AWS_)?S3_ENDPOINT(_URL)?\b",
        {r"(?:AWS_)?S3_ENDPOINT(?:_URL)?": "${S3_URL}", r"(?:AWS_)?(?:S3|STORAGE)_BUCKET(?:_NAME)?": "app"},
    ),
}


@dataclass(frozen=True)
class Field:
    type: str
    is_required: bool


def database_url(driver: str) -> str:
    """With no `sslmode`, which asyncpg does not take from SQLAlchemy."""
    scheme = f"postgresql+{driver}" if driver else "postgresql"
    return f"{scheme}://${{PGUSER}}:${{PGPASSWORD}}@${{PGHOST}}/${{PGDATABASE}}"


def names(draft: Draft) -> set[str]:
    """The variables that the app may read."""
    folder = draft.code
    found = {read[1] or read[2] for _, read in folder.search(_READ, SOURCES)}
    found |= settings_fields(draft).keys()
    if re.search(r"(?m)^rq\b", draft.dependencies):
        found.add("RQ_REDIS_URL")  # Its worker's command reads it.
    return found | draft.given.keys() | _private(draft).keys() | devcontainer.variables(folder)


def settings_fields(draft: Draft) -> dict[str, Field]:
    """The variables of pydantic's settings classes and of the models nested in them."""
    variables: dict[str, Field] = {}
    for file, settings in draft.code.search(rf"^class \w+\(.*Settings\b{_BODY}", r".*\.py"):
        options = dict(re.findall(r"""env_(prefix|nested_delimiter)\s*=\s*["'](\w+)""", settings[0]))
        models = dict(re.findall(rf"(?m)^class (\w+)({_BODY})", draft.code.read(file)))
        for name, field in _fields(settings[0], options.get("prefix", "")).items():
            is_nested = "nested_delimiter" in options
            nested = _fields(models.get(field.type, ""), name + options["nested_delimiter"]) if is_nested else {}
            variables |= nested or {name: field}
    return {name.upper(): field for name, field in variables.items()}


def _fields(body: str, prefix: str) -> dict[str, Field]:
    found = re.findall(_FIELD, body)
    return {
        prefix + name: Field(kind, not re.search(r"=|None|[\[(]$", rest) and kind != "Optional")
        for name, kind, rest in found
    }


def unset(draft: Draft) -> list[str]:
    """The variables that its settings read with no default, whatever else is set, and that no file gives."""
    read = [found[1] for _, found in draft.code.search(rf"^[A-Z]\w* = .*?{_REQUIRED}", _SETTINGS)]
    read += [found[1] for _, found in draft.code.search(_CHOICE_OF_SETTINGS, r".*\.py")]
    fields = [name for name, field in settings_fields(draft).items() if field.is_required]
    given = {name for name, value in (_private(draft) | draft.given).items() if value} | {"DATABASE_URL", "REDIS_URL"}
    return [name for name in dict.fromkeys([*read, *fields]) if name not in given]


def _url_for(draft: Draft, name: str) -> str:
    """A sample's own driver is kept if it is installed, as a project may have a URL for each of two."""
    sample = re.match(r"postgresql\+(\w+)://", draft.given.get(name, ""))
    if sample and sample[1] in draft.dependencies and name != "DATABASE_URL":
        return database_url(sample[1])
    if "ASYNC" in name and "asyncpg" in draft.dependencies:
        return database_url("asyncpg")
    if "asyncpg" in draft.database_url and "psycopg2" in draft.dependencies:
        is_plain = re.match(r"postgres(ql)?://", draft.given.get(name, ""))
        if is_plain or re.search(r"(?<!A)SYNC", name):
            return database_url("")
    return draft.database_url or _OWN_URL


def _in_django_databases(draft: Draft) -> dict[str, str]:
    """The variables that fill the default database's keys, whatever they are called."""
    block = draft.code.first(r"""^\s*DATABASES = \{\s*["']default["']: \{([^{}]*postg[^{}]*)""", _SETTINGS) or ""
    values = {"NAME": "DATABASE", "USER": "USER", "PASSWORD": "PASSWORD", "HOST": "HOST", "PORT": "PORT"}
    found = re.findall(r"""["'](NAME|USER|PASSWORD|HOST|PORT)["']: *[\w.(]+[(\[]\s*["']([A-Z][A-Z0-9_]+)["']""", block)
    return {name: f"${{PG{values[key]}}}" for key, name in found if name != "PORT"}


def usual_value(draft: Draft, name: str) -> str | None:
    """What a variable of this name must be in an environment."""
    if re.fullmatch(DATABASE_URL, name):
        return _url_for(draft, name)
    if name.endswith("ALGORITHM") and not re.fullmatch(r"[A-Z]S\d+|EdDSA", draft.given.get(name, "HS256")):
        return "HS256"
    if re.fullmatch(_SECRET, name) and not draft.given.get(name):
        return PLACEHOLDER
    if re.fullmatch(r"(?!\w*CORS)(\w+_)?(ALLOWED|TRUSTED)_HOSTS?", name):
        field = settings_fields(draft).get(name)
        return '["*"]' if field and field.type.lower() in ("list", "set") else "*"
    if draft.framework == "Django" and re.fullmatch(r"(DJANGO_)?DEBUG", name):
        compared = draft.code.first(rf"""["']{name}["'].*\) == ["'](1|[Tt]rue|TRUE|on|yes)["']""", _SETTINGS)
        return compared or ("1" if draft.code.first(rf"""\bint\(.*["']{name}["']""", r".*\.py") else "True")
    return lookup(_VALUES, name)


def connect(draft: Draft) -> None:
    """Only the names in a private `.env` are used: none of its values is ever written to the contract."""
    found = ((each, name) for each in draft.folder.upwards() for name in envfiles.samples(each))
    for folder, name in found:
        if given := envfiles.read(folder, name):
            draft.given = given
            draft.template.set("app.env_file", [folder.from_root(name)], "orch's own variables beat it")
            break
    for _, required in draft.code.search(_REQUIRED, _SETTINGS):
        name = required[1]
        if name not in {*draft.given, "DATABASE_URL", "REDIS_URL"} and not usual_value(draft, name):
            load_file_with(draft, name)
    read = names(draft)
    chosen = {name: usual_value(draft, name) for name in ["DATABASE_URL", *sorted(read)]}
    for each in (draft.given, _private(draft)):
        chosen |= {name: _url_for(draft, name) for name, value in each.items() if re.match(r"postgres[\w+]*://", value)}
    chosen |= _in_django_databases(draft)
    if key := draft.code.first(r"""^SECRET_KEY = [\w.]+[(\[]\s*["']([A-Z][A-Z0-9_]+)["']""", _SETTINGS):
        chosen[key] = None if draft.given.get(key) else PLACEHOLDER
    given_names = [name for name, value in chosen.items() if value and value != f"${{{name}}}"]
    for name in given_names:
        draft.set_variable(name, chosen[name])
    if given_names:
        draft.guessed.append(f"The app is given {', '.join(given_names)}.")
    for sidecar, (sign, variables) in _SIDECARS.items():
        # Code that reads S3's variables, in a project with no client for it, is a feature that is switched off.
        is_dormant = sidecar == "s3" and not re.search("boto|minio|aws|s3", draft.dependencies)
        if re.search(sign, " ".join([draft.dependencies, *(draft.given if is_dormant else read)])):
            _add_sidecar(draft, sidecar, {name: lookup(variables, name) for name in sorted(read)})


def load_file_with(draft: Draft, name: str) -> bool:
    """Adds the repository's dotenv file for development that sets the variable. Returns whether that is new."""
    loaded = draft.template.get("app.env_file") or []
    root = draft.folder.to(".")
    for file in root.matching(_DEVELOPMENT_DOTENV):
        if file not in loaded and envfiles.read(root, file).get(name):
            draft.template.set("app.env_file", [file, *loaded])
            draft.given = envfiles.read(root, file) | draft.given
            return True
    return False


def _add_sidecar(draft: Draft, sidecar: str, variables: dict[str, str | None]) -> None:
    before = draft.template.get("app.environment") or {}
    draft.template.add(f"sidecars/{sidecar}")
    draft.guessed.append(f"The app needs the `{sidecar}` sidecar.")
    for name, value in variables.items():
        if value and value != f"${{{name}}}":
            draft.set_variable(name, value)
    draft.sidecars[sidecar] = [name for name in draft.template.get("app.environment") or {} if name not in before]
    if sidecar != "redis":  # Apps start without mail and storage, and seldom without their queue or cache.
        draft.optional[sidecar] = draft.template.get(("services", sidecar, "image"))


def lookup(rules: dict[str, str], name: str) -> str | None:
    return next((value for pattern, value in rules.items() if re.fullmatch(pattern, name)), None)


def _private(draft: Draft) -> dict[str, str]:
    return {name: value for each in draft.code.upwards() for name, value in envfiles.read(each, ".env").items()}
