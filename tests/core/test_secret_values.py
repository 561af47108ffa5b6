"""What counts as a secret, what stands in for one, and which hosts a setting names."""

import base64

import pytest

from orchestrator.core import secrets
from orchestrator.core.masking import Masker
from orchestrator.plan.foreign import hosts_in

TOKEN = "x7Gq29LmP04vTz81Kd"


@pytest.mark.parametrize(
    "name",
    ["SMTP_PASS", "MAIL_APIKEY", "DB_PWD", "SECRET_KEY_BASE", "GH_PAT", "HASH_SALT", "apiKey", "BASIC_AUTH", "TOKEN_2"],
)
def test_ordinary_names_hold_secrets(name):
    assert secrets.among({name: "hunter2"}) == {"hunter2"}


@pytest.mark.parametrize(
    ("value", "found"),
    [
        (TOKEN, TOKEN),
        ("amqp://me:p@ssw0rd@broker/v", "p@ssw0rd"),
        ("amqp://me:pass/w0rd@broker/v", "pass/w0rd"),
        ("redis://:s3cret%21@cache:6379/0", "s3cret%21"),
        ("jdbc:postgresql://db/app?user=me&password=hunter2&ssl=true", "hunter2"),
        (f"https://{TOKEN}@errors.invalid/12", TOKEN),
        (f"https://hooks.invalid/services/T1/{TOKEN}", TOKEN),
        ("Host=db;Password=hunter2;Database=app", "hunter2"),
        ('{"type": "service_account", "private_key": "hunter2"}', "hunter2"),
    ],
)
def test_a_secret_is_found_inside_a_value_of_any_name(value, found):
    assert secrets.among({"SETTING": value}) == {found}


def test_what_is_plainly_no_secret_is_left_alone():
    passed = {"DEBUG": "true", "ROLE": "postgres", "LISTEN": "5432", "API": "https://api.invalid/v2", "MODE": "test"}
    others = {
        "PASSWORD_FILE": "/run/secrets/Db",
        "TOKEN_TYPE": "Bearer",
        "DJANGO_SETTINGS_MODULE": "shop.settings.local",
        "MODEL": "big-model-2024-07-18",
        "POSTGRES_USER": "bookshop",
        "POSTGRES_PASSWORD": "bookshop",
        "BROKER_URL": "amqp://guest:guest@broker:5672/",
    }
    assert secrets.among(passed | others, declared=passed) == set()
    assert secrets.among({"ANYTHING": "abcd"}, declared=["ANYTHING"]) == {"abcd"}


def test_the_password_of_any_url_is_masked_but_no_template_or_port():
    mask = Masker()
    assert mask("at 'amqp://me:hunter2@broker/v'.") == "at 'amqp://me:********@broker/v'."
    for text in (
        "postgres://{user}:{password}@db",
        "postgres://%s:%s@db",
        "postgres://app:$PGPASSWORD@db/app",
        "postgres://postgres:postgres@db/app",
        "http://localhost:8000/@me/posts",
        '{"url":"http://localhost:8000","mail":"me@example.test"}',
    ):
        assert mask(text) == text


def test_dotenv_files_are_read_with_no_contract(tmp_path):
    files = {".env": "A_TOKEN=first-1\nnot a line\nA_TOKEN=first-2", "web/.env.local": "B_TOKEN=second-1"}
    files |= {"deep/er/settings": "C_TOKEN=third-1", ".env.example": "D_TOKEN=your-token"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    mask = Masker()
    mask.learn_files(tmp_path, ["deep/er/settings", "gone.env"])
    assert mask("first-1 first-2 second-1 third-1 your-token") == "******** " * 4 + "your-token"


def test_a_stand_in_has_the_secrets_alphabet_and_length():
    key = bytes(range(200, 232))
    assert len(base64.urlsafe_b64decode(secrets.stand_in(base64.urlsafe_b64encode(key).decode()))) == 32
    assert len(bytes.fromhex(secrets.stand_in(key.hex()))) == 32
    assert secrets.stand_in("a!" * 25) == secrets.stand_in("b?" * 25) == "orch-placeholder" + "x" * 34


@pytest.mark.parametrize(
    ("name", "value", "hosts"),
    [
        ("URL", "postgresql://me:p@ss@One:5432/app?sslmode=disable", {"one"}),
        ("URL", "postgresql:///app?host=one", {"one"}),
        ("URL", "postgresql://db/app?sslmode=disable&hostaddr=192.0.2.1", {"db", "192.0.2.1"}),
        ("URL", "postgres://me@db:5432,two:5433,[2001:db8::1]:5/app", {"db", "two", "2001:db8::1"}),
        ("URL", "jdbc:postgresql://one:5432/app", {"one"}),
        ("URL", "postgresql+psycopg://%2Fcloudsql%2Fone/app", {"/cloudsql/one"}),
        ("URLS", '["postgres://db/a","postgres://two/a"]', {"db", "two"}),
        ("URLS", "postgres://db/a,postgres://two/a", {"db", "two"}),
        ("DSN", "dbname=app host = 'one,two'", {"one", "two"}),
        ("DSN", "host=db hostaddr=192.0.2.1", {"db", "192.0.2.1"}),
        ("DSN", "Host=one;Database=app;Username=me", {"one"}),
        ("DSN", "pgsql:host=one;dbname=app", {"one"}),
        ("PGHOSTADDR", "192.0.2.1", {"192.0.2.1"}),
        ("REPORTS_DB_HOST", "db:5432", {"db"}),
        ("MONGO_DB_HOST", "one", set()),
        ("DSN", "mysql:host=one;dbname=app", set()),
        ("POSTGRES_HOST_AUTH_METHOD", "trust", set()),
        ("API_URL", "https://one/search?host=two&dbname=x", set()),
        ("FLAGS", "--host=0.0.0.0 --user=me", set()),
    ],
)
def test_each_form_that_names_a_postgres_host(name, value, hosts):
    assert set(hosts_in(name, value)) == hosts
