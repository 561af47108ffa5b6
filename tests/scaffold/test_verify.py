"""`orch init --verify`: what it takes for a login, how it mends, and the whole of it on an engine."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support.projects import repository
from support.site import serve
from support.trees import NOTES, Tree, labelled

from orchestrator import scaffold
from orchestrator.api import Environment
from orchestrator.core.errors import OrchError
from orchestrator.scaffold import ways
from orchestrator.scaffold.accounts import EMAIL, PASSWORD, USERNAME
from orchestrator.scaffold.additions import Additions
from orchestrator.scaffold.folder import Folder
from orchestrator.scaffold.verify import account_row
from orchestrator.scaffold.verify.exploring import explore
from orchestrator.scaffold.verify.mending import mend
from orchestrator.scaffold.verify.site import Site

FORM = '<form method="post"><input name="who"><input type="password" name="secret"></form>'
FASTAPI = {
    "requirements.txt": "fastapi\nalembic\nasyncpg",
    "alembic.ini": "",
    "shop/main.py": "app = FastAPI()",
}
DJANGO = {
    "manage.py": "import django\nos.environ.setdefault('DJANGO_SETTINGS_MODULE', 'shop.settings')",
    "requirements.txt": "django\npsycopg2-binary",
    "shop/settings.py": "DATABASES = {'default': {'ENGINE': 'postgis', 'HOST': 'localhost'}}",
}


def drafted(root, files):
    additions = Additions(repository(root, files))
    return next(ways.drafts(Folder.at(root, root), additions)), additions


@pytest.fixture
def found(tmp_path):
    def run(pages, known=()):
        with serve() as site:
            site.pages |= {"/login": (404, ""), **pages}
            return explore(Site(site.target(tmp_path)), drafted(tmp_path, FASTAPI)[0], list(known))

    return run


def form_site(accepts, landing):
    def login(request):
        if request.command == "POST" and accepts(request.form["who"][0], request.form["secret"][0]):
            request.answer(303, "", {"Location": "/desk", "Set-Cookie": "sid=1; Path=/"})
        else:
            request.answer(200, FORM)

    return {"/": '<a href="/staff/sign-in">In</a>', "/staff/sign-in": login, "/desk": landing}


def private(request):
    request.answer(*((200, "Sign out") if request.cookies else (302, "", {"Location": "/staff/sign-in"})))


def test_a_form_login_is_found_by_its_link_and_expects_what_only_members_get(found):
    findings = found(form_site(lambda *given: given == (USERNAME, PASSWORD), private))
    assert findings.checks[0] == {
        "name": "login",
        "http": {"path": "/staff/sign-in", "submit": {"who": USERNAME, "secret": PASSWORD}},
        "expect": {"path": "/desk", "text": "Sign out"},
    }


@pytest.mark.parametrize(
    "pages",
    [form_site(lambda *_: True, private), form_site(lambda _, secret: secret == PASSWORD, "Confirm your address")],
    ids=["any-password-passes", "the-landing-page-is-public"],
)
def test_what_proves_no_login_is_not_taken_for_one(found, pages):
    findings = found(pages)
    assert (findings.is_logged_in, findings.login_page) == (False, "/staff/sign-in")
    assert all(isinstance(check["http"], str) for check in findings.checks)


def test_a_login_that_lands_on_a_public_page_is_proved_by_a_private_one(found):
    pages = form_site(lambda _, secret: secret == PASSWORD, "Welcome") | {"/orders": private}
    assert found(pages, ["/orders"]).checks[1] == {
        "name": "logged-in",
        "http": "/orders",
        "expect": {"path": "/orders"},
    }


def test_an_api_with_no_document_gives_its_login_by_its_paths(found):
    def login(request):
        is_right = json.loads(request.body or "0") == {"user": {"email": EMAIL, "password": PASSWORD}}
        request.answer(*((200, {"user": {"token": "t0ken"}}) if is_right else (422, {})))

    def user(request):
        request.answer(200 if request.headers["Authorization"] == "Token t0ken" else 401, {})

    findings = found({"/api/login": login, "/api/user": user}, ["/api/login", "/api/user"])
    assert findings.checks[1]["http"] == {"path": "/api/user", "headers": {"Authorization": "Token ${token}"}}


def test_pages_that_only_start_as_a_health_page_does_do_not_crowd_out_the_login(found):
    findings = found(form_site(lambda *_: False, private) | {"/": private}, [f"/upload-{n}" for n in range(20)])
    assert "/staff/sign-in" in [check["http"] for check in findings.checks]


def test_a_login_that_crashes_is_a_broken_page(found):
    findings = found({"/login": lambda request: request.answer(*((500, "") if request.body else (200, FORM)))})
    assert {page.status for page in findings.broken} == {500}


@pytest.mark.parametrize("has_account", [True, False])
def test_an_api_gives_its_login_or_a_way_to_sign_up(found, has_account):
    def post(kind, *fields):
        return {"post": {"requestBody": {"content": {kind: {"schema": {"required": fields}}}}}}

    def token(request):
        is_right = has_account and request.form == {"username": [EMAIL], "password": [PASSWORD]}
        request.answer(*((200, {"data": {"access_token": "t0ken"}}) if is_right else (400, {})))

    def me(request):
        request.answer(200 if request.headers["Authorization"] == "Bearer t0ken" else 401, {})

    paths = {
        "/token": post("application/x-www-form-urlencoded", "username", "password"),
        "/register": post("application/json", "email", "password"),
        "/me": {"get": {}},
    }
    findings = found({"/openapi.json": (200, {"paths": paths}), "/token": token, "/me": me})
    assert findings.is_logged_in == has_account
    if has_account:
        assert findings.checks[0]["capture"] == {"token": {"json": "data.access_token"}}
        assert findings.checks[1]["http"] == {"path": "/me", "headers": {"Authorization": "Bearer ${token}"}}
    else:
        assert f"client.post('/register', json={{'email': '{EMAIL}'" in findings.sign_ups[0]


@pytest.mark.parametrize(
    ("output", "key", "part"),
    [
        ("Set the PAY_KEY environment variable", "app.environment.PAY_KEY", "disposable"),
        ("Set the SHOP_DB_HOST environment variable", "app.environment.SHOP_DB_HOST", "${PGHOST}"),
        ("Set the REGION environment variable", "app.env_file", "config/dev.env"),
        ("MissingGreenlet", "app.environment.DATABASE_URL", "postgresql+psycopg://"),
        ("No module named 'psycopg2'", "install.run", "psycopg2-binary"),
        ("unable to open database file", "app.volumes", "data:/workspace/data"),
        ("pg_config executable not found", "app.image", "python:3.13"),
    ],
)
def test_a_cause_is_mended_once_and_the_checks_stay(tmp_path, output, key, part):
    more = {"config/dev.env": "REGION=north", ".gitignore": "/data\nbuild/", "config.py": "QUEUE = 'data/queue'"}
    draft, additions = drafted(tmp_path, FASTAPI | more)
    checks = draft.template.get("verify")
    error = OrchError("migration-failed", "", "", output=output)
    assert mend(draft, additions, error)
    assert part in draft.template.get(key)
    assert not mend(draft, additions, error)
    assert draft.template.get("verify") == checks


@pytest.mark.parametrize("output", ["No module named 'reqeusts'", "Set the TENANT environment variable"])
def test_what_only_the_user_knows_is_not_made_up(tmp_path, output):
    assert not mend(*drafted(tmp_path, FASTAPI), OrchError("start-failed", "", "", output=output))


def test_a_repair_that_makes_things_worse_is_not_what_is_written(tmp_path, monkeypatch):
    def fail(trial):
        if "psycopg2-binary" in trial.draft.template.get("install.run"):
            raise OrchError("install-failed", "No wheel.", "")
        raise OrchError("migration-failed", "No driver.", "", output="No module named 'psycopg2'")

    monkeypatch.setattr("orchestrator.scaffold.verify.trial._Trial._try", fail)
    with pytest.raises(OrchError, match="No driver"):
        scaffold.write(repository(tmp_path, FASTAPI), verify=True)
    assert "psycopg2" not in (tmp_path / "orch.yml").read_text()


def test_fixed_django_settings_are_overridden_by_a_module_that_can_be_taken_back(tmp_path, monkeypatch):
    draft, additions = drafted(tmp_path, DJANGO)
    for output in [
        "DisallowedHost",
        "'django.contrib.postgres' must be in INSTALLED_APPS",
        "password authentication failed for user",
    ]:
        assert mend(draft, additions, OrchError("not-ready", "", "", output=output))
    text = (tmp_path / "orch_settings.py").read_text()
    monkeypatch.setenv("PGDATABASE", "app")
    settings = {"INSTALLED_APPS": ["shop"]}
    exec(text.replace("from shop.settings import *", DJANGO["shop/settings.py"]), settings)
    database = settings["DATABASES"]["default"]
    assert settings["ALLOWED_HOSTS"] == [".localhost"]
    assert settings["INSTALLED_APPS"] == ["shop", "django.contrib.postgres"]
    assert (database["ENGINE"], database["HOST"], database["NAME"]) == ("postgis", "", "app")
    assert draft.template.get("app.environment.DJANGO_SETTINGS_MODULE") == "orch_settings"

    again, later = drafted(tmp_path, {})
    assert mend(again, later, OrchError("not-ready", "", "", output="Location: https://a.localhost/"))
    assert "SECURE_SSL_REDIRECT" in (tmp_path / "orch_settings.py").read_text()
    later.undo()
    assert (tmp_path / "orch_settings.py").read_text() == text
    (tmp_path / "orch_settings.py").write_text(text + "MINE = 1\n")
    assert not mend(*drafted(tmp_path, {}), OrchError("not-ready", "", "", output="Location: https://a.localhost/"))
    additions.undo()
    assert not (tmp_path / "orch_settings.py").exists()


def test_the_account_is_made_as_a_row_with_what_it_must_refer_to(tree, tmp_path):
    files = {"requirements.txt": "fastapi\nalembic\npsycopg", "shop/auth.py": "import bcrypt"}
    draft, _ = drafted(tmp_path, FASTAPI | files)
    with Environment(folder=tree.path) as environment, environment.connect() as connection:
        connection.execute("""
            create extension pgcrypto;
            create type plan as enum ('free', 'paid');
            create table team (id serial primary key, title text not null);
            create table "user" (
                id uuid primary key, team_id int not null references team, plan plan not null, email text,
                hashed_password text not null, is_verified bool default false, is_banned bool, bio text
            )""")
        [seed] = account_row.seeds(connection, draft)
        address = {
            f"PG{name.upper()}": str(getattr(connection.info, name)) for name in ("host", "port", "user", "password")
        }
        variables = address | {"PGDATABASE": connection.info.dbname, "PATH": str(Path(sys.executable).parent)}
        subprocess.run(seed, shell=True, env=variables, check=True)
        hashed = "replace(hashed_password, '$2b$', '$2a$')"
        query = f'select email, crypt(%s, {hashed}) = {hashed}, is_verified, is_banned, bio from "user"'
        assert connection.execute(query, [PASSWORD]).fetchall() == [(EMAIL, True, True, False, None)]


APP = f"""
import os
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs
from pg import query

NAME = "PAY" + "_KEY"
os.environ[NAME]

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        is_member = self.path == "/desk" and self.headers["Cookie"] == "sid=1"
        self.answer(200, "Sign out" if is_member else {FORM!r})

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        if form["secret"] == query("select '{PASSWORD}'"):
            self.answer(303, "", **{{"Location": "/desk", "Set-Cookie": "sid=1"}})
        else:
            self.answer(200, {FORM!r})

    def answer(self, status, text, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

HTTPServer(("", 8000), Handler).serve_forever()
"""


@pytest.mark.engine
@pytest.mark.timeout(400)
def test_it_names_what_only_the_user_knows_then_mends_its_way_to_a_login(tmp_path):
    dockerfile = 'FROM python:3.13-slim\nWORKDIR /app\nCOPY . .\nCMD ["python", "app.py"]\n'
    files = {"Dockerfile": dockerfile, "app.py": APP.replace('"PAY" + "_KEY"', '"TENANT"')}
    tree = Tree(repository(tmp_path / "shop", files), "shop")
    shutil.copy(NOTES / "pg.py", tree.path)
    tree.commit()
    owned = f"orch.home={os.environ['ORCH_HOME']}"
    before = labelled(owned)

    error = tree.json("init", "--verify", code=15)["error"]
    assert "needs the variable TENANT" in error["message"]
    assert error["repair"].startswith("Set TENANT under")

    tree.write("app.py", APP)
    result = tree.json("init", "--verify")
    assert (result["verified"], result["login"]) == (True, "/")
    assert "PAY_KEY is a stand-in" in json.dumps(result["todo"])
    contract = yaml.safe_load((tree.path / "orch.yml").read_text())
    assert contract["verify"][0]["expect"] == {"text": "Sign out"}
    assert labelled(owned) == before
    assert "already there" in tree.orch("init", code=2).stderr
