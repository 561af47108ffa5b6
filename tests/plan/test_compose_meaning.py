"""What a Compose project's services get, against what Docker Compose itself says that they would."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml
from support.projects import repository

from orchestrator.contract.compose.project import compose_program
from orchestrator.contract.loader import load
from orchestrator.core.errors import OrchError
from orchestrator.core.settings import Settings
from orchestrator.core.state import StateFolder
from orchestrator.git.source import Source
from orchestrator.git.worktree import Worktree
from orchestrator.plan import builds, platforms
from orchestrator.plan.plan import Plan

S3 = Path(__file__).parents[2] / "compose-templates/sidecars/s3.yml"
HEAD = "version: 1\nverify: [{name: home, http: /}]\n"


@pytest.fixture
def plan_of(tmp_path):
    def make(compose="", files=None, own="compose: {app: web}"):
        root = repository(tmp_path, {"compose.yaml": compose, "orch.yml": HEAD + own, **(files or {})})
        where = (StateFolder("id", "key"), Worktree.at(root), load(root), Source.scan(root))
        return Plan(*where, Settings(), "mount", {}, frozenset(), "random", {})

    return make


def variables(plan, role):
    return plan.real.variables(plan.services[role])


def test_env_files_are_read_as_compose_reads_them(plan_of, tmp_path):
    usual = """\
        SINGLE='${PORT} $$ \\n'
        DOUBLE="${FROM_PROJECT}\\t\\$ ${UNSET:-default} $$"
        BARE=$SINGLE # a remark
        HASH=a#b
        COLON: a value
        export EXPORTED=1
        LINES="one
        two"
        NAME_ONLY
        PGHOST=db
        PGUSER=shop
        PGPASSWORD=${FROM_PROJECT}
        PORT=3000
        """
    raw = "SIGNING_KEY=\"k3y$x#1-long-enough\nKEPT='${APP_URL}' # all of it\n"
    plan = plan_of(
        """
        services:
          web: {image: x, ports: ["80"], env_file: [usual.env, {path: raw.env, format: raw}]}
          db: {image: postgres, env_file: usual.env}
        """,
        {"usual.env": usual, "raw.env": raw, ".env": "FROM_PROJECT=dotenv"},
    )
    printed = subprocess.check_output([*compose_program(), "-pname", "config", "--format=json"], cwd=tmp_path)
    expected = json.loads(printed)["services"]["web"]["environment"]

    found = variables(plan, "app")
    assert len(expected) == 13
    assert {name: found[name].replace("$", "$$") for name in expected} == expected
    assert "k3y" not in plan.cached.variables(plan.app)["SIGNING_KEY"]
    assert "PGHOST" not in plan.database_variables(plan.real)


def test_the_services_of_a_project_with_a_front_end(plan_of):
    plan = plan_of(
        """
        services:
          web: {build: web, ports: ["3000"], depends_on: [api]}
          api:
            image: node
            working_dir: /srv
            volumes: ["./api:/srv"]
            environment: {DATABASE_URL: "postgres://shop:pw@pooler/sales"}
          pooler: {image: pgbouncer}
          worker: {build: web, command: work, restart: always}
          migrate: {build: web, command: migrate, restart: "no"}
          buckets: {image: mc, command: make}
          cache: {image: redis, command: redis-server, restart: "no"}
          reports: {build: web, command: report, environment: {CACHE_HOST: cache}}
          db: {image: postgres}
        """,
        {"api/index.js": ""},
    )
    services = plan.services
    assert plan.serving == ["app", "api", "pooler"]
    assert [role for role in sorted(services) if services[role].conduct.may_finish] == ["buckets", "migrate"]
    assert [role for role in services if services[role].conduct.restarts] == ["worker"]
    assert services["api"].runs_as_host_user
    assert "PORT" not in variables(plan, "api")


def test_a_sidecar_has_one_address_for_containers_and_one_for_browsers(plan_of):
    shipped = yaml.safe_load(S3.read_text())
    shipped["app"]["image"] = "x"
    shipped["app"]["environment"]["LINK"] = "${S3_PUBLIC_URL}"
    shipped["services"]["site"] = {"port": 80}
    plan = plan_of(own=yaml.safe_dump(shipped))
    found = variables(plan, "app")
    assert found["S3_URL"] == found["AWS_ENDPOINT_URL"] == "http://s3:9090"
    assert (found["LINK"], found["SITE_URL"]) == (plan.urls()["s3"], plan.urls()["site"])
    assert found["LINK"].startswith("http://id.localhost:")


def test_the_database_images_own_settings_are_kept(plan_of):
    plan = plan_of(own="app: {image: x}\ndatabase: {settings: {work_mem: 8MB}}")
    command = ["postgres", "-c", "shared_preload_libraries=vectors.so", "-c", "work_mem=1MB"]
    assert plan.database_arguments({}, command) == ["-c", "shared_preload_libraries=vectors.so", "-c", "work_mem=8MB"]
    with pytest.raises(OrchError, match="not `-D`"):
        plan_of(own="app: {image: x}").database_arguments({}, ["postgres", "-D", "/etc/postgresql"])


def test_the_databases_build_depends_only_on_what_it_copies(plan_of):
    def key(files):
        compose = "services: {web: {image: x}, db: {build: ., volumes: ['/var/lib/postgresql/data']}}"
        return builds.of(plan_of(compose, {"Dockerfile": "FROM postgres\nCOPY tools /bin", **files}))["db"].digest

    first = key({"tools/backup": "1", "app.py": "1"})
    assert key({"app.py": "2"}) == first != key({"tools/backup": "2"})


def test_a_platform_is_asked_of_the_image_and_is_in_no_hash(plan_of):
    compose = "services: {web: {image: x}, db: {image: postgis/postgis%s}}"
    plan = plan_of(compose % ", platform: linux/s390x")
    assert platforms.of_named_images(plan) == {"postgis/postgis": "linux/s390x"}
    assert plan.loaded.digest == plan_of(compose % "").loaded.digest
    assert platforms.fits("linux/amd64", "linux/x86_64") and platforms.fits("linux/arm64", "linux/arm64/v8")
    assert not platforms.fits("linux/arm64", "linux/amd64")
    two = "app: {image: x, platform: linux/amd64}\nservices: {a: {image: x, platform: linux/arm64}}"
    with pytest.raises(OrchError, match="as both"):
        platforms.of_named_images(plan_of(own=two))
