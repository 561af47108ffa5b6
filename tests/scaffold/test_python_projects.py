"""What init makes of the many ways in which Python projects list their dependencies, settings and tables."""

import subprocess
import sys

import pytest
from support.projects import repository

from orchestrator import scaffold
from orchestrator.contract.loader import load
from orchestrator.core.errors import OrchError
from orchestrator.git.checkpoints import IDENTITY
from orchestrator.git.run import git
from orchestrator.scaffold import ways
from orchestrator.scaffold.additions import Additions
from orchestrator.scaffold.folder import Folder
from orchestrator.scaffold.verify.mending import mend

FLASK = {"requirements.txt": "flask\npsycopg2-binary", "app.py": "app = Flask()"}
FASTAPI = {"requirements.txt": "fastapi\nalembic\nasyncpg", "alembic.ini": "", "main.py": "app = FastAPI()"}
DJANGO = {
    "manage.py": "import django\nos.environ.setdefault('DJANGO_SETTINGS_MODULE', 'shop.settings')",
    "requirements.txt": "django\npsycopg2-binary",
    "shop/settings.py": "DATABASES = {'default': {'ENGINE': 'postgresql'}}",
}
POETRY = {"app.py": "app = Flask()", "pyproject.toml": '[tool.poetry.dependencies]\npython = "^3.9"\nflask = "*"'}


@pytest.fixture
def project(tmp_path):
    def make(files, day=None):
        repository(tmp_path, files)
        if day:
            git(tmp_path, "add", ".")
            git(tmp_path, "commit", "-m", "Start", variables={**IDENTITY, "GIT_COMMITTER_DATE": f"{day}T12:00:00"})
        return tmp_path

    return make


@pytest.fixture
def init(project):
    def run(files, day=None, **options):
        root = project(files, day)
        scaffold.write(root, **options)
        return load(root).contract

    return run


@pytest.fixture
def mender(project):
    """A draft's template, and a function that has it mended after a failure."""

    def make(files, day=None):
        root = project(files, day)
        additions = Additions(root)
        draft = next(ways.drafts(Folder.at(root, root), additions))

        def fail(code, output="", message=""):
            return mend(draft, additions, OrchError(code, message, "", output=output))

        return draft.template, fail

    return make


@pytest.mark.parametrize(
    ("files", "day", "version"),
    [
        (FLASK, "2021-05-01", "3.13"),
        (FLASK | {"requirements.txt": "flask\nlxml==4.6.3"}, "2021-05-01", "3.9"),
        (DJANGO | {"requirements.txt": "Django==3.2.25"}, None, "3.10"),
        (POETRY | {"poetry.lock": ""}, "2019-05-01", "3.9"),
        (POETRY | {"poetry.lock": '{file = "yarl-1.8.1-cp310-cp310-linux.whl"}'}, None, "3.10"),
        (POETRY | {"pyproject.toml": POETRY["pyproject.toml"].replace("^3.9", "~3.11")}, None, "3.11"),
        (POETRY | {"Dockerfile": "FROM python:3.7"}, None, "3.13"),
    ],
    ids=["no-pins", "age", "framework", "least", "wheels", "tilde", "outdated-dockerfile"],
)
def test_the_python_is_one_that_the_dependencies_were_made_for(init, files, day, version):
    assert init(files, day).app.image == f"python:{version}-slim"


def test_requirements_from_powershell_are_read(init, tmp_path):
    (tmp_path / "requirements.txt").write_text("Flask==2.0.1\r\n", "utf-16")
    assert init({"app.py": "app = Flask()"}).app.image == "python:3.10-slim"


def test_the_install_sees_each_list_that_its_list_includes(init):
    files = {"requirements.txt": "-r deps/web.txt", "deps/web.txt": "-c pins.txt\ndjango", "deps/pins.txt": "a<2"}
    assert init(DJANGO | files).install.inputs == ["requirements.txt", "deps/web.txt", "deps/pins.txt"]


def test_the_list_beside_manage_py_comes_before_the_settings_of_tools(init):
    contract = init({f"site/{name}": text for name, text in DJANGO.items()} | {"pyproject.toml": "[tool.ruff]"})
    assert contract.install.inputs == ["site/requirements.txt"]


def test_a_lockfile_that_fails_gives_way_to_the_other_lists(mender):
    template, fail = mender(POETRY | FLASK | {"poetry.lock": "# by Poetry 1.8.3"})
    assert "'poetry<2' poetry export" in template.get("install.run")
    assert fail("lockfile-mismatch")
    assert template.get("install") == {"run": "pip install -r requirements.txt", "inputs": ["requirements.txt"]}
    assert fail("install-failed")
    assert template.get("install.inputs") == ["pyproject.toml"]
    assert not fail("install-failed")


@pytest.mark.parametrize(("code", "has_tools"), [("lockfile-mismatch", True), ("install-failed", False)])
def test_uv_does_without_its_check_or_without_the_development_tools(mender, code, has_tools):
    template, fail = mender(FLASK | {"pyproject.toml": "", "uv.lock": ""})
    assert fail(code)
    assert template.get("install.check") is None
    assert ("--no-default-groups" not in template.get("install.run")) == has_tools


def test_fastapi_with_fixed_hosts_is_served_through_a_module_that_allows_the_environments(mender, tmp_path):
    app = """
        from starlette.applications import Starlette as FastAPI
        from starlette.middleware.trustedhost import TrustedHostMiddleware
        site = FastAPI()
        site.add_middleware(TrustedHostMiddleware, allowed_hosts=["shop.test"])
        """
    template, fail = mender(FASTAPI | {"main.py": app})
    assert fail("not-ready", "Invalid host header")
    assert " orch_app:app " in template.get("app.command")
    ask = "from orch_app import app; print(*app.build_middleware_stack().app.allowed_hosts)"
    shown = subprocess.check_output([sys.executable, "-B", "-c", ask], cwd=tmp_path, text=True)
    assert shown == "shop.test *.localhost\n"
    assert not fail("not-ready", "Invalid host header")


def test_a_locked_package_that_needs_an_old_setuptools_is_built_with_one_on_the_same_python(mender):
    template, fail = mender(POETRY | {"poetry.lock": ""})
    assert fail("install-failed", "Failed to build `a`\nImportError: cannot import name 'b' from 'setuptools'")
    assert ("setuptools<70" in template.get("install.run"), template.get("app.image")) == (True, "python:3.13-slim")


def test_poetry_gives_each_group_that_is_not_optional(init):
    groups = "\n[tool.poetry.group.web.dependencies]\n[tool.poetry.group.docs]\noptional = true"
    assert " --with web " in init(POETRY | {"pyproject.toml": POETRY["pyproject.toml"] + groups}).install.run


def test_an_old_app_that_crashes_gets_the_packages_of_its_day(mender):
    template, fail = mender(FLASK, "2021-05-01")
    assert fail("start-failed", "cannot import name 'escape' from 'jinja2' (/lib/site-packages/jinja2/__init__.py)")
    assert template.get("install.run").endswith("--exclude-newer 2021-05-02 -r requirements.txt")
    assert not fail("start-failed", "Traceback")


def test_a_crash_of_a_new_app_is_not_put_down_to_its_packages(mender):
    _, fail = mender(FLASK)
    assert not fail("start-failed", "Traceback")


def test_the_app_that_the_project_serves_is_preferred_to_a_scripts(init):
    files = {"app.py": "", "export.py": "app = create_app()", "shop/web.py": "site = create_app()"}
    assert "FLASK_APP=shop.web:site " in init(FLASK | files | {"Procfile": "web: gunicorn shop.web:site"}).app.command


def test_flask_with_no_migrations_makes_its_tables_from_the_models(init):
    assert "create_all()" in init(FLASK | {"requirements.txt": "Flask-SQLAlchemy"}).migrate.run


def test_django_with_no_migrations_makes_its_tables_from_the_models(init, tmp_path):
    contract = init(DJANGO | {"shop/models.py": "class Item(models.Model): ...", "shop/migrations/__init__.py": ""})
    assert (contract.migrate.run.split()[-1], contract.migrate.status) == ("--run-syncdb", None)
    ask = "from orch_settings import MIGRATION_MODULES as m; print('auth' in m, m['auth'])"
    assert subprocess.check_output([sys.executable, "-B", "-c", ask], cwd=tmp_path, text=True) == "True None\n"


def test_django_is_pointed_at_redis_where_its_settings_have_localhost(mender, tmp_path):
    settings = "CACHES = {'default': {'LOCATION': ['redis://127.0.0.1:6379/1']}}\nSITE = 'localhost'"
    _, fail = mender(DJANGO | {"requirements.txt": "django-redis", "shop/settings.py": settings})
    assert fail("not-ready", "Error 111 connecting to 127.0.0.1:6379.")
    ask = "from orch_settings import *; print(*CACHES['default']['LOCATION'], SITE)"
    shown = subprocess.check_output([sys.executable, "-B", "-c", ask], cwd=tmp_path, text=True)
    assert shown == "redis://redis:6379/1 localhost\n"


def test_djangos_cache_in_the_database_gets_its_table(init):
    settings = "CACHES = {'default': {'BACKEND': 'django.core.cache.backends.db.DatabaseCache'}}"
    assert init(DJANGO | {"shop/settings.py": settings}).migrate.run.endswith(" && python manage.py createcachetable")


@pytest.mark.parametrize(("manage", "code"), [("print('[X] a')", 0), ("print('[X] a\\n[ ] b')", 1), ("exit(3)", 3)])
def test_a_django_with_no_migrate_check_is_asked_for_its_plan(mender, tmp_path, manage, code):
    template, fail = mender(DJANGO)
    assert fail("not-ready", "manage.py migrate: error: unrecognized arguments: --check")
    (tmp_path / "manage.py").write_text(manage)
    status = template.get("migrate.status").replace("python", sys.executable)
    assert subprocess.run(status, shell=True, cwd=tmp_path, capture_output=True).returncode == code


def test_settings_for_production_give_way_to_those_for_development(init):
    manage = DJANGO["manage.py"].replace("shop.settings", "shop.settings.prod")
    contract = init(DJANGO | {"manage.py": manage, "shop/settings/prod.py": "", "shop/settings/dev.py": ""})
    assert contract.app.environment["DJANGO_SETTINGS_MODULE"] == "shop.settings.dev"


def test_a_variable_is_known_by_the_key_that_it_fills(init):
    settings = "DATABASES = {'default': {'ENGINE': 'postgresql', 'HOST': os.getenv('HOST'), 'NAME': env('STORE')}}"
    variables = init(DJANGO | {"shop/settings.py": f"{settings}\nSECRET_KEY = os.getenv('SIGNER')"}).app.environment
    assert "disposable" in variables["SIGNER"]
    assert (variables["HOST"], variables["STORE"]) == ("${PGHOST}", "${PGDATABASE}")


def test_required_settings_get_values_unless_the_user_has_them_or_alone_knows_them(init):
    settings = """
        class Settings(BaseSettings):
            algorithm: str
            token_expire_minutes: int
            workers: int
            flavour: str
            pay_key: str
            tenant: str
            title: str = "Shop"
        """
    files = {"config.py": settings, "README.md": "export FLAVOUR=mint\nTENANT=your-tenant", ".env": "PAY_KEY=mine"}
    variables = dict(init(FASTAPI | files).app.environment)
    del variables["DATABASE_URL"]
    assert variables == {"ALGORITHM": "HS256", "TOKEN_EXPIRE_MINUTES": "3600", "WORKERS": "1", "FLAVOUR": "mint"}


def test_the_variable_that_chooses_the_settings_is_set_as_for_development(init):
    files = {"app.py": "app = Flask()\napp.config.from_object(os.getenv('APP_SETTINGS'))"}
    files["README.md"] = "APP_SETTINGS=config.Production\nAPP_SETTINGS=config.Testing\nAPP_SETTINGS=config.Local"
    assert init(FLASK | files).app.environment["APP_SETTINGS"] == "config.Local"


def test_each_of_two_urls_keeps_its_own_driver(init):
    sample = "DATABASE_URL=postgresql://a/b\nDATABASE_ASYNC_URL=postgresql+asyncpg://a/b"
    files = {"requirements.txt": "fastapi\nalembic\nasyncpg\npsycopg2-binary", "db.py": "create_async_engine()"}
    variables = init(FASTAPI | files | {".env.example": sample}).app.environment
    assert variables["DATABASE_URL"].startswith("postgresql://")
    assert variables["DATABASE_ASYNC_URL"].startswith("postgresql+asyncpg://")


@pytest.mark.parametrize(
    ("files", "output", "key", "part"),
    [
        (FASTAPI | {"lib/rules.py": ""}, "No module named 'rules'", "app.environment.PYTHONPATH", "lib"),
        (FASTAPI, 'connection to server at "localhost" (::1), port 5432 failed', "migrate.run", "set_main_option"),
        (FASTAPI, "invalid DSN: scheme is expected to be", "app.environment.DATABASE_URL", "postgresql://"),
        (FASTAPI, "ImportError: failed to find libmagic.", "install.run", "libmagic1 && pip"),
        (FASTAPI | {"setup.py": ""}, "PackageNotFoundError: shop", "install.run", "--no-deps -e ."),
        (FASTAPI | {"requirements/test.txt": "a"}, "No module named 'a'", "install.inputs", "requirements/test.txt"),
        (FASTAPI, "function uuid_generate_v4() does not exist", "migrate.run", "uuid-ossp"),
        (DJANGO, 'in run_checks\nrelation "shop_item" does not exist', "migrate.run", "--skip-checks"),
    ],
)
def test_a_failed_migration_is_mended_once(mender, files, output, key, part):
    template, fail = mender(files)
    assert fail("migration-failed", output)
    assert part in template.get(key)
    assert not fail("migration-failed", output)


def test_an_image_that_cannot_be_pulled_gives_way_to_a_later_one_once(mender):
    template, fail = mender(FLASK | {".python-version": "3.12", ".devcontainer/a.yml": "image: postgres:15"})
    assert fail("runtime-missing", message="The image python:3.12-slim is not on the engine")
    assert fail("runtime-missing", message="The image postgres:15 is not on the engine")
    assert (template.get("app.image"), template.get("database")) == ("python:3.13-slim", None)
    assert not fail("start-failed", "No module named 'cgi'")


def test_an_app_that_serves_only_its_own_domain_is_told_the_environments(mender):
    template, fail = mender(DJANGO | {"shop/settings.py": "HOME = getenv('DOMAIN')\nDEBUG = getenv('DEBUG') == '1'"})
    assert fail("not-ready", message="The app answers 400 at /.")
    command = template.get("app.command").replace("python manage.py runserver 0.0.0.0:8000", "printenv DOMAIN")
    shown = subprocess.check_output(command, shell=True, env={"APP_URL": "http://a.localhost:81"}, text=True)
    assert (shown, template.get("app.environment.DEBUG")) == ("a.localhost:81\n", "1")
    assert not fail("not-ready", message="The app answers 400 at /.")


def test_settings_whose_tools_cannot_be_installed_give_way_to_their_base(mender):
    manage = DJANGO["manage.py"].replace("shop.settings", "shop.settings.local")
    template, fail = mender(DJANGO | {"manage.py": manage, "shop/settings/base.py": "", "requirements/local.txt": "a"})
    assert fail("install-failed")
    assert fail("migration-failed", "No module named 'debug_toolbar'")
    assert template.get("install.run") == "pip install -r requirements.txt"
    assert template.get("app.environment.DJANGO_SETTINGS_MODULE") == "shop.settings.base"


def test_a_url_that_leads_to_a_missing_driver_names_the_installed_one(mender):
    template, fail = mender(FLASK)
    assert fail("start-failed", "No module named 'psycopg'")
    assert template.get("app.environment.DATABASE_URL").startswith("postgresql+psycopg2://")


def test_a_worker_that_fails_is_left_out_and_the_app_is_not(mender):
    template, fail = mender(FLASK | {"Procfile": "styles: make watch"})
    assert fail("start-failed", message="styles exited with 127.")
    assert template.get("services") is None
    assert not fail("start-failed", message="app exited with 1.")


def test_a_published_image_does_not_stand_for_the_worktrees_code(init):
    files = DJANGO | {"compose.yaml": "services: {web: {image: shop, ports: ['80:8000']}}"}
    assert init(files).compose is None
    assert init(files, starter="compose").compose.app == "web"
    files["compose.dev.yaml"] = "services: {web: {build: .}}"
    assert init(files).compose.files == ["compose.dev.yaml"]


def test_a_compose_file_beside_the_app_is_found_from_the_root_with_the_databases_sample(init):
    compose = "services: {web: {build: .}, db: {image: postgres, env_file: .env}}"
    files = DJANGO | {"compose.yaml": compose, ".env.example": "POSTGRES_USER=shop"}
    contract = init({f"site/{name}": text for name, text in files.items()})
    assert (contract.compose.files, contract.database.user) == (["site/compose.yaml"], "shop")


def test_addresses_that_lead_nowhere_in_a_compose_file_are_replaced(init):
    variables = "['DATABASE_URL=sqlite:////data/db', 'BROKER_URL=', 'REDIS_URL=redis://other']"
    compose = f"services: {{web: {{build: ., environment: {variables}}}, queue: {{image: redis}}}}"
    variables = init(DJANGO | {"compose.yaml": compose}).app.environment
    assert (variables["DATABASE_URL"], variables["BROKER_URL"]) == ("${DATABASE_URL}", "redis://queue:6379/0")
    assert variables["REDIS_URL"] == "redis://other"
