import jsonschema
import pytest
import yaml

from orchestrator.contract.loader import parse
from orchestrator.contract.schema import contract_schema
from orchestrator.core.errors import OrchError
from orchestrator.core.identity import digest
from orchestrator.runtime.docker.documents import config_of, host_config_of

SHORT = """
  build: ./web
  env_file: .env.example
  environment: [A=b=c, discovery.type=single]
  volumes: ["./src/:/app/src:ro,z", "cache:/cache", /app/node_modules, ".:/all"]
  depends_on: [db]
  ports: ["127.0.0.1:80:8000", 9000-9001, {target: 7000, published: 70}, 8000]
  healthcheck: {test: [CMD-SHELL, curl -f localhost], interval: 30s, retries: 5, start_period: 1m}
  extra_hosts: ["a:10.0.0.1", "b=::1"]
"""


def text(app):
    return f"version: 1\nverify: [{{name: home, http: /}}]\napp:\n  image: x\n  {app.strip()}\n"


def load(tmp_path, app):
    return parse(text(app).encode(), tmp_path).contract.app


def test_short_forms_mean_what_they_do_in_compose(tmp_path):
    app = load(tmp_path, SHORT)
    assert (app.build.context, app.env_file, list(app.depends_on)) == ("web", [".env.example"], ["db"])
    assert app.environment == {"A": "b=c", "discovery.type": "single"}
    assert [(each.type, each.source, each.target, each.read_only) for each in app.volumes] == [
        ("bind", "src", "/app/src", True),
        ("volume", "cache", "/cache", False),
        ("volume", None, "/app/node_modules", False),
        ("bind", ".", "/all", False),
    ]
    assert (app.port, app.ports) == (8000, [9000, 9001, 7000])
    assert (app.healthcheck.test, app.start_timeout) == ("curl -f localhost", 210)
    assert app.extra_hosts == {"a": "10.0.0.1", "b": "::1"}


def test_the_schema_accepts_the_short_forms():
    schema = contract_schema()
    jsonschema.validate(yaml.safe_load(text(SHORT)), schema)
    jsonschema.validate(yaml.safe_load(text("healthcheck: {disable: true}")), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(text("volumes: 3")), schema)


def test_health_checks_can_be_lists_or_switched_off(tmp_path):
    assert load(tmp_path, "healthcheck: {test: [CMD, a, b c], start_period: 0s}").healthcheck.test == ["a", "b c"]
    assert load(tmp_path, "healthcheck: {test: [NONE]}").healthcheck.disable
    assert load(tmp_path, "healthcheck: {disable: true}").healthcheck.test == []
    assert load(tmp_path, "startTimeout: 5\n  healthcheck: {test: x, start_period: 9m}").start_timeout == 5


def test_only_the_options_that_are_set_reach_the_engine(tmp_path):
    plain = load(tmp_path, "port: 1")
    assert config_of(plain) == host_config_of(plain) == {}
    app = load(
        tmp_path,
        """
  stop_signal: SIGINT
  stop_grace_period: 1.5s
  tty: true
  init: false
  labels: [orchard=apples]
  cap_drop: [ALL]
  tmpfs: /run:size=1m
  ulimits: {nproc: 9, nofile: {soft: 1, hard: 2}}""",
    )
    assert config_of(app) == {
        "StopSignal": "SIGINT",
        "StopTimeout": 2,
        "Tty": True,
        "Labels": {"orchard": "apples"},
    }
    assert host_config_of(app) == {
        "Init": False,
        "CapDrop": ["ALL"],
        "Tmpfs": {"/run": "size=1m"},
        "Ulimits": [{"Name": "nproc", "Soft": 9, "Hard": 9}, {"Name": "nofile", "Soft": 1, "Hard": 2}],
    }


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("volumes: [../x:/x]", "inside the worktree"),
        ("volumes: [./a/../..:/x]", "inside the worktree"),
        ("volumes: [/etc:/x]", "inside the worktree"),
        ("volumes: ['~/.ssh:/x:ro']", "inside the worktree"),
        ("volumes: [./.git:/x]", "read-only"),
        ("volumes: [./a:b]", "absolute"),
        ("volumes: [src/a:/b]", "starts with ./"),
        ("volumes: [./a:/b:rshared]", "rshared"),
        ("volumes: [./a:/b, c:/b/]", "two volumes"),
        ("build: {dockerfile: ../Dockerfile}", "inside the worktree"),
        ("working_dir: ../x", "inside the worktree"),
        ("environment: [TOKEN]", "passEnv"),
        ("environment: {A B: c}", "variable's name"),
        ("passEnv: [AWS_*]", "one variable"),
        ("ports: [53/udp]", "TCP"),
        ("ports: [1-60000]", "more than 100"),
        ("ports: [70000]", "65535"),
        ("labels: {orch.role: db}", "claim"),
        ("labels: {com.docker.compose.project: x}", "claim"),
        ("cap_add: [SYS_ADMIN]", "isolated"),
        ("security_opt: [seccomp=unconfined]", "no-new-privileges"),
        ("extra_hosts: ['h:host-gateway']", "host-gateway"),
        ("ulimits: {nofile: {soft: 1}}", "both"),
    ],
)
def test_a_bad_value_is_refused_with_its_line(tmp_path, line, cause):
    with pytest.raises(OrchError) as caught:
        load(tmp_path, line)
    assert cause in caught.value.message
    assert f"line {3 if 'two' in cause else 5}:" in caught.value.message


def test_what_goes_into_stored_hashes_stays_as_it_is(tmp_path):
    """Labels and the database's record hold hashes of these. A change would put every live environment out of date."""
    written = """
        version: 1
        app: {image: x, ports: [80, 81], cpus: 1, tty: false, volumes: [./a:/a:ro], logging: {}, passEnv: [KEY]}
        database: {user: app, settings: {work_mem: 8MB}, stop_grace_period: 1m}
        install: {run: [make]}
        migrate: {run: migrate, timeout: 5}
        verify: [{name: café, sql: select 1, expect: {min: 1.0}}]
    """
    loaded = parse(written.encode(), tmp_path)
    contract = loaded.contract
    containers = [each.dump(only="changed") for each in (contract.app, contract.database)]
    assert digest(*containers, contract.install.dump(), contract.migrate.dump()).startswith("0354c1e0991b")
    assert loaded.digest.startswith("145a4eb483b4")
