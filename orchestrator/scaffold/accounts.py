"""The fixture's account, and the `seed` commands that may make it."""

import re
import shlex
from collections.abc import Iterator, Mapping

from orchestrator.scaffold import scripts, wiring
from orchestrator.scaffold.draft import Draft

USERNAME = "reviewer"
EMAIL = "reviewer@example.com"
"""Validators of addresses refuse `.test`."""
PASSWORD = "Fixture-login-1"
"""It meets the usual rules for new passwords."""

_PY = r"[\w/]+\.py"
_FIRST_USER = r"(?:FIRST_|DEFAULT_|INITIAL_)?(?:SUPER_?USER|ADMIN)(?:_USER)?"
_SEED_SCRIPT = r"([\w/]+/)?(initial_data|init_data|seed\w*|create_(first_)?(super_?user|admin)\w*)\.py"
_DJANGO = f"""
from django.contrib.auth import get_user_model
User = get_user_model()
user = User(**{{User.USERNAME_FIELD: '{EMAIL}'}})
user.email = '{EMAIL}'
for field in User._meta.fields:
    if field.name in ('is_active', 'is_staff', 'is_superuser', 'is_admin'):
        setattr(user, field.name, True)
user.set_password('{PASSWORD}')
user.save()
"""
_ALLAUTH = "user.emailaddress_set.update_or_create(email=user.email, defaults=dict(primary=True, verified=True))\n"


def add_seed(draft: Draft) -> None:
    """Writes the likeliest `seed`, and keeps the others for `--verify` to try."""
    makers = {"Django": _django, "Flask": _flask, "FastAPI": _own_script, "Rails": _rails}
    if draft.framework in makers and "migrate" in draft.template.keys:
        draft.seeds = list(makers[draft.framework](draft))
    if draft.seeds:
        next_seed(draft)


def next_seed(draft: Draft) -> bool:
    """Puts the next command to try in the contract. With none left, the last one is taken out."""
    if draft.seeds:
        if not draft.has_account:
            draft.own_seed = draft.template.get("seed.run")
        draft.template.set("seed.run", draft.seeds.pop(0))
        draft.template.keys["seed"].comment = f"  # an account to log in with: {EMAIL}, {PASSWORD}"
        draft.has_account = True
        return True
    had_account = draft.has_account
    if had_account:
        draft.template.drop("seed")
        draft.has_account = False
        if draft.own_seed:
            draft.template.set("seed.run", draft.own_seed)
    return had_account


def value_for(field: str) -> str:
    """What the account has for a field of a form, a request or a model."""
    if "mail" in field.lower():
        return EMAIL
    return PASSWORD if re.search(r"(?i)pass|pwd|confirm", field) else USERNAME


def sign_up(draft: Draft, path: str, fields: Mapping[str, object], *, as_json: bool) -> str | None:
    """A seed that registers through the app's own code. No server runs during a seed, so it uses a test client."""
    if not (client := _test_client(draft)):
        return None
    request = f"    answer = client.post({path!r}, {'json' if as_json else 'data'}={dict(fields)!r})"
    text = "answer.text" if draft.framework == "FastAPI" else "answer.data"
    return scripts.python(draft, [*client, request, f"assert answer.status_code < 400, {text}"])


def by_statements(draft: Draft, statements: list[str]) -> str | None:
    """A seed that runs SQL."""
    client = [] if "migrate" in draft.template.keys else _test_client(draft)
    start = [*client, "    client.get('/')  # It makes its tables as it starts."] if client else []
    lines = scripts.run_sql(draft, statements)
    return scripts.python(draft, [*start, *lines]) if lines else None


def _test_client(draft: Draft) -> list[str]:
    """The lines that open a `with` block for `client`, or none."""
    if not draft.entry:
        return []
    app = scripts.load_app(draft)
    if draft.framework == "FastAPI":
        return [
            "from fastapi.testclient import TestClient",
            *app,
            "with TestClient(app, 'http://app.localhost') as client:",
        ]
    return [*app, "app.config['WTF_CSRF_ENABLED'] = False", "with app.test_client() as client:"]


def _django(draft: Draft) -> list[str]:
    variables = f"DJANGO_SUPERUSER_USERNAME={EMAIL} DJANGO_SUPERUSER_EMAIL={EMAIL} DJANGO_SUPERUSER_PASSWORD={PASSWORD}"
    usual = variables.replace(" ", " \\\n") + f" \\\n{draft.python} manage.py createsuperuser --noinput\n"
    shell = f"{draft.python} manage.py shell -c"
    by_model = scripts.command(shell, _DJANGO.strip().splitlines())
    if draft.code.first(r"""^\s*["']allauth\.account["']""", _PY):
        return [scripts.command(shell, (_DJANGO + _ALLAUTH).strip().splitlines()), usual]
    has_own_command = draft.code.matching(r".*/commands/createsuperuser\.py")
    asks_more = draft.code.first(r"""REQUIRED_FIELDS\b.*[\[(]\s*["'](?!(?:email|username)["'],?\s*[\])])""", _PY)
    return [by_model] if has_own_command or asks_more else [usual, by_model]


def _flask(draft: Draft) -> Iterator[str]:
    """Through a Flask-SQLAlchemy model that hashes its own password."""
    for file, found in draft.code.search(r"^class (User|Account)\(.*\n((?:[ \t].*\n|\n)*)", _PY):
        model, body = found.groups()
        columns = re.findall(r"(?m)^    (username|name|email)\b.*[cC]olumn", body)
        arguments = ", ".join(f"{name}={value_for(name)!r}" for name in columns)
        if "def set_password" in body:
            password = f"user.set_password({PASSWORD!r})"
        elif "@password.setter" in body:
            password = f"user.password = {PASSWORD!r}"
        else:
            continue
        flags = re.findall(r"(?m)^    ((?:is_|email_)?(?:active|confirmed|verified))\b.*Boolean", body)
        lines = [
            f"from {draft.code.module(file)} import {model}",
            "with app.app_context():",
            f"    user = {model}({arguments})",
            f"    {password}",
            *(f"    user.{flag} = True" for flag in flags),
            f"    session = {model}.query.session",
            "    session.add(user)",
            "    session.commit()",
        ]
        if draft.entry:
            yield scripts.python(draft, [*scripts.load_app(draft), *lines])
    yield from _own_script(draft)


def _own_script(draft: Draft) -> Iterator[str]:
    """The project's script for its first user, told through its variables to make this one."""
    names = [name for name in sorted(wiring.names(draft)) if re.fullmatch(rf"{_FIRST_USER}(_\w+)?", name)]
    values = {name: value_for(name) for name in names if re.search(r"_(PASSWORD|EMAIL|USERNAME)$", name)}
    values |= {name: EMAIL for name in names if re.fullmatch(_FIRST_USER, name)}
    if PASSWORD in values.values():
        variables = "".join(f"{name}={value} \\\n" for name, value in values.items())
        for file in draft.code.matching(_SEED_SCRIPT):
            yield f"{variables}{draft.python} -m {draft.code.module(file)}\n"


def _rails(draft: Draft) -> Iterator[str]:
    """For Devise and `has_secure_password`, which both take `password`."""
    tables = re.findall(r'(?s)create_table "(\w+)"(.*?)\n  end', draft.code.read("db/schema.rb"))
    for table, body in sorted(tables, key=lambda each: each[0] != "users"):
        if not re.search(r'"(encrypted_password|password_digest)"', body):
            continue
        columns = re.findall(r't\.(?:string|citext|text) "(email|email_address|username|login|\w*name)"', body)
        values = [f'{name}: "{value_for(name)}"' for name in [*columns, "password"]]
        values += ["confirmed_at: Time.now"] if '"confirmed_at"' in body else []
        code = f'"{table}".classify.constantize.create!({", ".join(values)})'
        runner = f"bundle exec rails runner {shlex.quote(code)}"
        if own := draft.template.get("seed.run"):
            yield f"{own} &&\n{runner}\n"
        yield runner
