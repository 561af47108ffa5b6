import json

import jsonschema
import pytest
import yaml
from support.projects import repository

from orchestrator import scaffold
from orchestrator.contract.loader import load, parse
from orchestrator.core.bundled import bundled
from orchestrator.core.errors import OrchError
from orchestrator.scaffold.template import Template

TEMPLATES = bundled("compose-templates")
DJANGO = {
    "manage.py": "from django.core.management import execute_from_command_line",
    "requirements.txt": "Django\npsycopg[binary]\n",
    "shop/settings.py": """
        SECRET_KEY = os.environ["SECRET_KEY"]
        DATABASES = {"ENGINE": "postgresql", "HOST": os.getenv("DB_HOST"), "PASSWORD": env.str('DB_PASSWORD')}
        ROOT_URLCONF = "shop.urls"
        """,
    "shop/urls.py": "urlpatterns = [path('staff/', admin.site.urls)]",
}
FASTAPI = {
    "pyproject.toml": '[project]\nrequires-python = ">=3.10,<3.13"\ndependencies = ["fastapi", "alembic", "asyncpg"]',
    "uv.lock": "",
    "alembic.ini": "",
    "src/shop/main.py": 'api = FastAPI()\n@app.get("/healthz")\ndef health(): ...',
}


def beneath(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


def package(**keys):
    return json.dumps(keys)


@pytest.fixture
def init(tmp_path):
    def run(files, folder=".", **options):
        root = repository(tmp_path, files)
        made = scaffold.write(root / folder, **options)
        return load(root).contract, made

    return run


def pages(contract):
    return [check.http.path for check in contract.verify]


@pytest.mark.parametrize("name", sorted(file.stem for file in TEMPLATES.glob("starters/*.yml")))
def test_a_starter_loads_as_it_is_and_with_every_sidecar(tmp_path, name):
    (tmp_path / "compose.yaml").write_text("services: {web: {build: .}}")
    text = (TEMPLATES / f"starters/{name}.yml").read_text()
    assert pages(parse(text.encode(), tmp_path).contract) == ["/"]
    template = Template().add(f"starters/{name}")
    assert template.text() == text
    for file in TEMPLATES.glob("sidecars/*.yml"):
        template.add(f"sidecars/{file.stem}")
    assert set(parse(template.text().encode(), tmp_path).contract.services) == {"redis", "mail", "s3"}


def test_django_gets_a_real_login_and_a_schema_that_fits(init, tmp_path):
    contract, made = init(DJANGO | {".python-version": "3.12.4\r\n"})
    assert (contract.app.image, contract.install.inputs) == ("python:3.12-slim", ["requirements.txt"])
    assert contract.app.environment.keys() == {"SECRET_KEY", "DB_HOST", "DB_PASSWORD"}
    assert contract.app.environment["DB_HOST"] == "${PGHOST}"
    assert "createsuperuser" in contract.seed.run
    assert (pages(contract), contract.verify[0].expect.path) == (["/staff/login/?next=/staff/"], "/staff/")
    assert (made.path, made.todo) == (tmp_path / "orch.yml", [])
    assert "Django" in made.guessed[0]
    text = made.path.read_text()
    schema = text.splitlines()[0].removeprefix("# yaml-language-server: $schema=")
    jsonschema.validate(yaml.safe_load(text), json.loads((tmp_path / schema).read_text()))
    assert len(text.splitlines()) < 40


@pytest.mark.parametrize("start", [".", "services/api", "services/api/src"])
def test_a_monorepo_app_is_found_from_above_and_below(init, start):
    front = {"web/package.json": package(scripts={"dev": "vite"})}
    contract, _ = init(beneath("services/api", FASTAPI) | front, start)
    assert (contract.app.working_dir, contract.app.image) == ("services/api", "python:3.12-slim")
    assert "uvicorn shop.main:api " in contract.app.command
    assert contract.install.inputs == ["services/api/uv.lock", "services/api/pyproject.toml"]
    assert contract.app.environment["DATABASE_URL"].startswith("postgresql+asyncpg://${PGUSER}")
    assert (contract.app.environment["PYTHONPATH"], pages(contract)) == ("src", ["/healthz"])


def test_flask_with_sidecars_and_no_private_value(init):
    contract, made = init(
        {
            "requirements.txt": "flask\nFlask-Migrate\npsycopg2\nredis",
            "migrations/alembic.ini": "",
            "shop/__init__.py": """
                def create_app():
                    @app.route("/login", methods=["GET", "POST"])
                    @app.route("/signin", methods=["POST"])
                """,
            ".gitignore": ".env",
            ".env": "REPORTS=postgres://u:private@elsewhere.test/x\nTOKEN=private",
            ".env.example": "SMTP_HOST=\nSMTP_PORT=25\nCELERY_BROKER_URL=redis://localhost\nS3_ENDPOINT=\nSECRET_KEY=x",
        }
    )
    assert contract.app.image == "python:3.13"
    assert contract.migrate.run == "FLASK_APP=shop:create_app python -m flask db upgrade"
    assert (set(contract.services), contract.app.env_file) == ({"redis", "mail", "s3"}, [".env.example"])
    variables = contract.app.environment
    assert (variables["REPORTS"], variables["CELERY_BROKER_URL"]) == ("${DATABASE_URL}", "${REDIS_URL}")
    assert (variables["SMTP_HOST"], variables["SMTP_PORT"], variables["S3_ENDPOINT"]) == ("mail", "1025", "${S3_URL}")
    assert "private" not in made.path.read_text()
    assert pages(contract) == ["/login"]
    assert "log in at /login" in made.todo[-1]


def test_next_with_prisma_in_a_workspace(init):
    app = {
        "package.json": package(scripts={"dev": "next dev", "seed": "x"}, devDependencies={"prisma": "6"}),
        "prisma/schema.prisma": 'generator client {\n  output = "../made"\n}',
        "prisma/migrations/1/migration.sql": "",
        "app/page.tsx": "",
        "app/(auth)/login/page.tsx": "",
    }
    top = package(scripts={"dev": "turbo dev"}, packageManager="pnpm@9.1.0+sha512.0")
    contract, _ = init(
        {"package.json": top, "pnpm-lock.yaml": "", "pnpm-workspace.yaml": "", ".nvmrc": "v22.1"}
        | beneath("apps/a b", app)
    )
    assert (contract.app.image, contract.app.working_dir, contract.app.reload) == ("node:22", "apps/a b", True)
    assert contract.app.command == "npm run dev -- --hostname 0.0.0.0 --port 3000"
    assert contract.install.run.startswith("(cd ../.. && npm install --global pnpm@9.1.0 && pnpm install --frozen")
    assert {"pnpm-lock.yaml", "apps/a b/package.json", "apps/a b/prisma/schema.prisma"} < set(contract.install.inputs)
    assert contract.install.outputs == ["node_modules", "apps/a b/node_modules", "apps/a b/made"]
    assert (contract.migrate.run, contract.seed.run) == ("npx prisma migrate deploy", "npm run seed")
    assert pages(contract) == ["/", "/login"]


def test_drizzle_with_a_compose_file_for_the_database_alone(init):
    contract, _ = init(
        {
            "package.json": package(scripts={"start": "node server.js"}, dependencies={"drizzle-kit": "0"}),
            "package-lock.json": "",
            "server.js": "app.get('/', home); app.listen(4000)",
            "drizzle/0000.sql": "",
            "compose.yaml": "services: {db: {image: 'postgres:16', ports: ['5432:5432']}}",
        }
    )
    assert (contract.compose, contract.database.image, contract.app.port) == (None, "postgres:16", 4000)
    assert (contract.install.run, contract.migrate.run) == ("npm ci", "npx drizzle-kit migrate")


def test_rails_passes_over_its_production_dockerfile(init):
    contract, made = init(
        {
            "Gemfile": 'ruby file: ".ruby-version"\ngem "rails"\ngem "sidekiq"',
            ".ruby-version": "ruby-3.3.5",
            "package.json": package(scripts={"dev": "x"}),
            "config/routes.rb": 'draw do\n  devise_for :users\n  get "up" => "x"\n  # root "a#b"\nend',
            "db/seeds.rb": "# nothing yet",
            "Dockerfile": "FROM ruby AS base\nFROM base\nCOPY . .\nCMD serve",
        }
    )
    assert (contract.app.image, contract.seed, list(contract.services)) == ("ruby:3.3.5", None, ["redis"])
    assert pages(contract) == ["/up", "/users/sign_in"]
    assert any("Dockerfile" in line for line in made.guessed)


@pytest.mark.parametrize(
    ("files", "start"), [({"db/1.up.sql": ""}, "migrate -path db "), ({"sql/1.sql": "-- +goose Up"}, "goose -dir sql ")]
)
def test_go(init, files, start):
    source = 'func main() {\nmux.HandleFunc("GET /login", x)\nhttp.ListenAndServe(":9000", mux)}'
    contract, _ = init({"go.mod": "go 1.25.1", "cmd/cli/main.go": "func main() {}", "cmd/web/main.go": source} | files)
    assert (contract.app.image, contract.app.port, pages(contract)) == ("golang:1.25", 9000, ["/login"])
    assert contract.app.command.endswith(" ./cmd/web")
    assert contract.migrate.run.startswith(start)
    assert f"/cmd/{start.split()[0]}@v" in contract.install.run


def test_a_dockerfile_that_runs_the_app_is_used(init):
    dockerfile = 'FROM python\nWORKDIR /srv\nCOPY . .\nEXPOSE 7000\nCMD ["uv", "run", "serve"]'
    contract, _ = init(DJANGO | {"Dockerfile": dockerfile})
    assert (contract.app.build.context, contract.app.port, contract.install) == (".", 7000, None)
    assert contract.migrate.run == "uv run python manage.py migrate --noinput"
    assert [(volume.source, volume.target) for volume in contract.app.volumes] == [(".", "/srv")]


def test_a_dockerfile_whose_build_a_mount_would_hide_is_used_only_on_request(init):
    files = DJANGO | {"Dockerfile": "FROM python\nWORKDIR /srv\nCOPY . .\nRUN make assets\nCMD serve"}
    contract, made = init(files)
    assert (contract.app.build, "--starter dockerfile" in " ".join(made.guessed)) == (None, True)
    contract, _ = init(files, starter="dockerfile")
    assert (contract.app.build.context, contract.app.volumes) == (".", [])
    with pytest.raises(OrchError, match="no starter called"):
        init(files, starter="../x")


def test_an_unknown_project_gets_a_contract_to_fill_in(init):
    contract, made = init({"README": "", "package.json": "{broken"})
    assert contract.app.command == "./serve"
    assert "Fill in `app`" in made.todo[0]


def test_compose_services_that_cannot_be_isolated_are_left_out(init):
    compose = """
        services:
          worker: {build: ., env_file: .env, depends_on: [pg]}
          site:
            build: .
            env_file: .env
            extra_hosts: ["h:host-gateway"]
            volumes: [".:/app", "~/.aws:/aws"]
            ports: ["80:8000"]
            depends_on: [pg]
          create_buckets: {image: mc}
          proxy: {image: traefik, network_mode: host}
          pg: {build: ./pg, volumes: ["data:/var/lib/postgresql/data"]}
        volumes: {data: {}}
        """
    files = {"docker-compose.yml": compose, ".env.example": "A=b", "pg/Dockerfile": "FROM postgres:15\nCOPY a b"}
    files["Dockerfile"] = "FROM python\nRUN pip install --upgrade flask-migrate"
    contract, made = init(DJANGO | files)
    assert (contract.compose.app, contract.compose.database, contract.compose.exclude) == ("site", "pg", ["proxy"])
    assert contract.app.env_file == contract.services["worker"].env_file == [".env.example"]
    assert [volume.target for volume in contract.app.volumes] == ["/app"]
    assert (contract.database.build.context, contract.services["create_buckets"].once) == ("pg", True)
    assert "manage.py migrate" in contract.migrate.run
    assert any("`proxy` is left out" in line for line in made.guessed)
    assert any("~/.aws is outside" in line for line in made.todo)


def test_a_compose_file_that_migrates_still_gets_the_step_that_a_seed_needs(init):
    compose = "services: {web: {build: ., command: sh -c 'migrate && serve', environment: [ALLOWED_HOSTS=localhost]}}"
    contract, _ = init(beneath("api", DJANGO | {"compose.yaml": compose, "Dockerfile": "EXPOSE 81"}), "api")
    assert (contract.compose.files, contract.app.port) == (["api/compose.yaml"], 81)
    assert contract.app.environment == {"ALLOWED_HOSTS": "*"}
    assert "manage.py migrate" in contract.migrate.run and contract.verify[0].name == "login"


def test_a_one_shot_that_migrates_becomes_the_step_so_that_a_seed_can_follow(init):
    compose = """
        x-code: &code
          build: .
          environment: {SITE: "http://localhost:81/shop", FRONT: "http://localhost:5173"}
        services:
          web: {<<: *code, ports: ["81:8000"]}
          migrate: {<<: *code, command: python manage.py migrate --fake-initial}
        """
    contract, _ = init(DJANGO | {"compose.yaml": compose, "Dockerfile": "FROM python"})
    assert contract.migrate.run == ["python", "manage.py", "migrate", "--fake-initial"]
    assert "createsuperuser" in contract.seed.run and contract.verify[0].name == "login"
    assert contract.app.environment == {"SITE": "${APP_URL}/shop", "FRONT": "http://localhost:5173"}


@pytest.mark.parametrize(
    ("files", "inputs"),
    [
        ({"requirements.txt": "--find-links ./wheels\nflask"}, ["requirements.txt", "wheels"]),
        ({"requirements.txt": "flask\nlibs/a-1-py3-none-any.whl"}, ["requirements.txt", "libs/a-1-py3-none-any.whl"]),
        (
            {"package.json": package(scripts={"start": "node ."}, dependencies={"a": "file:libs/a.tgz", "b": "^1"})},
            ["package.json", "libs/a.tgz"],
        ),
        ({"Gemfile": "gem 'rails'\nFile.read 'config/db.yml'", "config/db.yml": ""}, ["Gemfile", "config/db.yml"]),
        ({"Gemfile": "gem 'rails'", "vendor/cache/rails-8.0.0.gem": ""}, ["Gemfile", "vendor/cache"]),
    ],
)
def test_the_install_sees_packages_that_are_kept_in_the_repository(init, files, inputs):
    assert init(files)[0].install.inputs == inputs


def test_flask_migrate_is_told_where_the_migrations_are(init):
    files = {"requirements.txt": "flask-migrate", "app.py": "app = Flask()", "shop/migrations/alembic.ini": ""}
    assert init(files)[0].migrate.run.endswith("db upgrade --directory shop/migrations")


def test_vendored_go_modules_need_no_install(init):
    assert init({"go.mod": "go 1.24", "main.go": "func main() {}", "vendor/modules.txt": "# a"})[0].install is None


def test_a_driver_that_is_only_an_extra_is_installed(init):
    project = '[project]\ndependencies = ["flask"]\n[project.optional-dependencies]\ndocs = ["a"]\npg = ["psycopg"]'
    assert init({"pyproject.toml": project})[0].install.run.endswith(" --extra pg")


@pytest.mark.parametrize(("first_line", "wheels"), [("", "requirements.txt"), ("--index-url http://index.test", None)])
def test_the_host_fetches_wheels_only_for_a_lock_that_it_would_take(init, first_line, wheels):
    lock = f"{first_line}\nflask==3.1.0 --hash=sha256:{'0' * 64}"
    assert init({"requirements.txt": lock})[0].install.wheels == wheels


def test_a_compose_app_that_cannot_be_isolated_falls_back_and_says_why(init):
    contract, made = init(DJANGO | {"compose.yaml": "services: {web: {build: ., privileged: true}}"})
    assert (contract.compose, contract.app.image) == (None, "python:3.13-slim")
    assert "`web.privileged`: it cannot be isolated" in made.todo[0]


@pytest.mark.parametrize("name", ["orch.yml", "initializer-contract.yml"])
def test_a_contract_of_defaults_is_completed(init, tmp_path, name):
    old = b"\xef\xbb\xbf# ours\r\nversion: 1\r\nname: he-03\r\ncleanup: {requireEnvironmentId: true}"
    (tmp_path / name).write_bytes(old)
    contract, made = init(DJANGO | {"orch.schema.json": "mine"})
    data = made.path.read_bytes()
    assert (made.path.name, contract.name, contract.app.port) == (name, "he-03", 8000)
    assert data.startswith(old)
    assert data.count(b"\n") == data.count(b"\r\n")
    assert (tmp_path / "orch.schema.json").read_text() == "mine"


@pytest.mark.parametrize("old", ["version: 1\napp: {image: x}\n", "version: 2\n", "{version: 1}", "a: ["])
def test_nothing_else_is_overwritten(init, tmp_path, old):
    with pytest.raises(OrchError):
        init(DJANGO | {"orch.yml": old})
    assert (tmp_path / "orch.yml").read_text() == old
    assert not (tmp_path / "orch.schema.json").exists()


@pytest.mark.parametrize("kept", [b"", b"version: 1\r\nname: shop"])
def test_a_guess_is_replaced_until_it_is_edited(init, tmp_path, kept):
    path = tmp_path / "orch.yml"
    path.write_bytes(kept)
    init(DJANGO)
    contract, _ = init({".python-version": "3.11"})
    assert (contract.app.image, contract.name) == ("python:3.11-slim", "shop" if kept else None)
    edited = path.read_bytes().replace(b"3.11", b"3.12")
    path.write_bytes(edited)
    with pytest.raises(OrchError, match="already there"):
        init({})
    assert path.read_bytes() == edited


@pytest.mark.parametrize(
    ("settings", "name", "value"),
    [
        ("NAME = 'a.sqlite'\nif os.getenv('DB') == 'postgres': ...", "DB", "postgres"),
        ("ENGINE = env('SQL_ENGINE', 'django.db.backends.sqlite3')", "SQL_ENGINE", "django.db.backends.postgresql"),
        ("HOST = os.environ['DBHOST']; os.environ['REDIS_DB_HOST']", "DBHOST", "${PGHOST}"),
    ],
)
def test_the_variables_that_lead_to_postgres_are_set(init, settings, name, value):
    contract, _ = init(DJANGO | {"shop/settings.py": settings, "minified.js": "a;" * 200_000})
    assert contract.app.environment[name] == value
    assert contract.app.environment.get("REDIS_DB_HOST") != "${PGHOST}"


@pytest.mark.parametrize(
    "files",
    [
        DJANGO | {"requirements.txt": "django", "shop/settings.py": "ENGINE = 'sqlite3'\n# or postgresql"},
        {"requirements.txt": "flask", "app.py": "app = Flask()\nURL = 'sqlite:///a.db'"},
        {"package.json": package(scripts={"start": "node ."}, dependencies={"mysql2": "3"})},
    ],
)
def test_an_app_that_nothing_switches_to_postgres_gets_no_contract(init, tmp_path, files):
    with pytest.raises(OrchError, match=r"is on (SQLite|MySQL)"):
        init(files)
    assert not list(tmp_path.glob("orch*"))


def test_a_variable_that_has_no_default_brings_in_the_file_that_sets_it(init):
    files = {"shop/settings.py": "A = env('REGION')", "envs/dev.env": "REGION=a", "envs/a-prod.env": "REGION=b"}
    assert init(DJANGO | files)[0].app.env_file == ["envs/dev.env"]


def test_nested_pydantic_settings_are_set_in_the_form_that_they_take(init):
    settings = """
        class Web(BaseModel):
            allowed_hosts: list[str] = ["localhost"]
        class Settings(BaseSettings):
            web: Web
            db_host: str
            model_config = dict(env_prefix="shop_", env_nested_delimiter="__")
        """
    variables = init(FASTAPI | {"src/shop/config.py": settings})[0].app.environment
    assert (variables["SHOP_WEB__ALLOWED_HOSTS"], variables["SHOP_DB_HOST"]) == ('["*"]', "${PGHOST}")


def test_django_with_no_default_settings_gets_those_for_development(init):
    contract, _ = init(DJANGO | {"shop/settings/production.py": "", "shop/settings/development.py": ""})
    assert contract.app.environment["DJANGO_SETTINGS_MODULE"] == "shop.settings.development"


def test_a_synchronous_app_gets_no_asynchronous_driver(init):
    files = {"requirements.txt": "fastapi\nsqlalchemy\nasyncpg\npsycopg2-binary", "main.py": "create_engine(url)"}
    assert init(files)[0].app.environment["DATABASE_URL"].startswith("postgresql+psycopg2://")


def test_flask_gets_its_workers_an_account_and_no_check_that_meets_the_login(init):
    contract, _ = init(
        {
            "requirements.txt": "flask-migrate\npsycopg2-binary",
            "migrations/alembic.ini": "",
            "Procfile": "web: gunicorn shop:app\r\nrelease: true\r\nmailer: python -m shop.mail\r\n",
            ".devcontainer/compose.yml": "services:\n a:\n  image: python:1-3.12\n b:\n  image: postgres:15",
            "shop/__init__.py": """
                app = Flask()
                app.register_blueprint(auth_pages, url_prefix="/auth")
                @app.route("/")
                @login_required
                class User(db.Model):
                    email = db.Column()
                    def set_password(self): ...
                """,
            "shop/auth.py": "@pages.route('/login')",
        }
    )
    assert (pages(contract), contract.services["mailer"].command) == (["/auth/login"], "python -m shop.mail")
    assert (contract.app.image, contract.database.image) == ("python:3.12-slim", "postgres:15")
    assert "User(email='reviewer@example.com')" in contract.seed.run


def test_compose_gets_the_dotenv_file_that_it_needs_and_alembic_beneath_its_context(init, tmp_path):
    files = {
        "compose.yaml": "services: {web: {build: .}, db: {image: 'postgres:${TAG:?}'}}",
        ".env.example": "TAG=16",
        ".gitignore": ".env",
    }
    contract, made = init(files | beneath("backend", FASTAPI))
    assert (contract.database.image, contract.migrate.run) == ("postgres:16", "python -m alembic upgrade head")
    assert made.added == [".env", ".worktreeinclude", "orch.schema.json"]


def test_a_compose_entrypoint_that_empties_the_database_is_not_run(init):
    files = {
        "compose.yaml": "services: {web: {build: ., command: serve, env_file: .env.dev}}",
        ".env.dev-sample": "ALLOWED_HOSTS=localhost",
        "Dockerfile": 'FROM python\nENTRYPOINT ["/start.sh"]',
        "start.sh": "python manage.py flush --no-input",
    }
    contract, _ = init(DJANGO | files)
    assert (contract.app.entrypoint, contract.app.env_file) == (["env"], [".env.dev-sample"])
    assert contract.app.environment["ALLOWED_HOSTS"] == "*"


@pytest.mark.parametrize(
    ("files", "remark"),
    [
        (DJANGO | {"compose.yaml": "services: {db: {image: postgres}}"}, "compose.yaml is not used"),
        (DJANGO | {"deploy/compose.prod.yml": ""}, "deploy/compose.prod.yml: not used"),
        ({"artisan": "", "package.json": package(scripts={"dev": "vite"})}, "Laravel"),
    ],
)
def test_what_is_passed_over_is_named(init, files, remark):
    assert remark in " ".join(init(files)[1].todo)


def test_rails_gets_an_account_after_its_own_seeds(init):
    schema = '  create_table "users" do |t|\n    t.string "email"\n    t.string "encrypted_password"\n  end'
    contract, _ = init({"Gemfile": "gem 'rails'", "db/schema.rb": f"define do\n{schema}", "db/seeds.rb": "x"})
    assert contract.seed.run.startswith("bundle exec rails db:seed &&")
    assert 'create!(email: "reviewer@example.com", password: ' in contract.seed.run
