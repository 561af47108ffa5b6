import os
import shlex
import shutil

import pytest
from support.projects import repository

from orchestrator.contract.compose.project import compose_program
from orchestrator.contract.loader import load
from orchestrator.core.errors import OrchError
from orchestrator.runtime.docker.documents import host_config_of

HEAD = "version: 1\nverify: [{name: home, http: /}]\n"
WEB = "services:\n  web: {build: ., ports: ['8000:8000']}\n"


@pytest.fixture
def contract(tmp_path):
    def make(compose, own="compose: {app: web}", files=None):
        root = repository(tmp_path / "shop", {"compose.yaml": compose, "orch.yml": HEAD + own, **(files or {})})
        return load(root).contract

    return make


@pytest.fixture
def refusal(contract):
    def refuse(*arguments, **keywords):
        with pytest.raises(OrchError) as caught:
            contract(*arguments, **keywords)
        assert caught.value.code == "invalid-contract"
        return f"{caught.value.message} {caught.value.repair}"

    return refuse


def mounts(service):
    return [(each.type, each.source, each.target, each.read_only) for each in service.volumes]


def test_an_everyday_file_becomes_the_model(contract):
    found = contract(
        """
        x-logs: &logs {logging: {driver: json-file, options: {max-size: 1m}}}
        services:
          web:
            <<: *logs
            build: {context: ., target: dev, args: [PRICE=$$5]}
            image: shop:latest
            container_name: shop-web
            command: sh -c "serve $$HOME 'a b'"
            user: "${UID}:${GID}"
            ports: ["9229:9229", "80:8000"]
            environment: [DATABASE_URL=postgres://shop:pa$$s@postgres/sales, FROM_DOTENV, UNSET]
            volumes: [".:/app", /app/node_modules, "media:/media"]
            networks: {back: {aliases: [site]}}
            labels: {team: a, traefik.enable: "true"}
            links: ["cache:kv"]
            restart: always
            depends_on: {postgres: {condition: service_healthy}, migrate: {condition: service_completed_successfully}}
            deploy: {resources: {limits: {memory: 50M, cpus: "0.5", pids: 64}}, update_config: {order: start-first}}
          migrate: {image: shop, command: [migrate], entrypoint: "", depends_on: [postgres]}
          job.runner: {build: ./jobs, depends_on: [web], ports: ["5678:5678"]}
          cache:
            image: redis:8
            ports: ["6379:6379"]
            volumes: ["./state/redis:/data"]
            healthcheck: {test: [CMD, redis-cli, ping], timeout: 500ms, start_period: 0s}
          debug: {image: busybox, profiles: [tools], privileged: true}
          spare: {image: busybox, deploy: {replicas: 0}}
          postgres:
            <<: *logs
            image: pgvector/pgvector:pg17
            container_name: shop-db
            command: postgres -c max_connections=50 --log-statement=all -B 64MB
            environment: {POSTGRES_USER: shop, POSTGRES_DB: sales, POSTGRES_PASSWORD: pa$$s, PGDATA: /pg/x, TZ: UTC}
            ports: ["5432:5432"]
            shm_size: 1g
            volumes: ["~/pg:/pg", "./init.sql:/docker-entrypoint-initdb.d/1.sql", "./jobs:/checks"]
            healthcheck: {test: /checks/ready.sh}
            user: "1000"
        volumes: {media: {name: fixed, external: true}}
        networks: {back: {name: shared, external: true}}
        """,
        files={".env": "FROM_DOTENV=yes", "init.sql": "", "jobs/Dockerfile": ""},
    )
    app, database, services = found.app, found.database, found.services
    assert (app.image, app.build.context, app.build.target, app.build.args) == (None, ".", "dev", {"PRICE": "$$5"})
    assert app.command == ["sh", "-c", "serve $$HOME 'a b'"]
    assert (app.port, app.ports, app.user, app.workspace) == (8000, [9229], None, False)
    assert app.aliases == ["web", "shop-web", "site"]
    assert app.environment == {"DATABASE_URL": "postgres://shop:pa$$s@postgres/sales", "FROM_DOTENV": "yes"}
    assert mounts(app) == [
        ("bind", ".", "/app", False),
        ("volume", None, "/app/node_modules", False),
        ("volume", "media", "/media", False),
    ]
    assert set(app.depends_on) == {"db", "migrate", "cache"}
    assert (app.mem_limit, app.cpus, app.pids_limit, app.labels) == (50 * 2**20, 0.5, 64, {"team": "a"})

    assert set(services) == {"migrate", "job-runner", "cache"}
    assert (services["migrate"].once, services["migrate"].image, services["migrate"].build) == (True, None, app.build)
    assert services["migrate"].entrypoint == [""]
    runner = services["job-runner"]
    assert (runner.aliases, list(runner.depends_on), runner.port, runner.once) == (["job.runner"], ["app"], None, False)
    cache = services["cache"]
    assert (cache.port, cache.aliases, cache.healthcheck.test) == (6379, ["kv"], ["redis-cli", "ping"])
    assert mounts(cache) == [("bind", "state/redis", "/data", False)]

    assert (database.user, database.name, database.password) == ("shop", "sales", "pa$$s")
    assert (database.image, database.aliases) == ("pgvector/pgvector:pg17", ["postgres", "shop-db"])
    assert database.settings == {"max_connections": "50", "log_statement": "all", "shared_buffers": "64MB"}
    assert (database.init, database.environment, database.shm_size) == ({"1.sql": "init.sql"}, {"TZ": "UTC"}, 2**30)
    assert host_config_of(database)["LogConfig"] == {"Type": "json-file", "Config": {"max-size": "1m"}}


def test_the_contract_merges_over_the_files(contract):
    found = contract(
        """
        services:
          web: {build: ., environment: {A: "1", B: "2"}, extra_hosts: ["h:host-gateway"], depends_on: [proxy]}
          worker: {build: ., command: work}
          proxy: {image: traefik, network_mode: host}
          tool: {image: busybox, profiles: [tools]}
          pg: {build: ./pg}
        """,
        "compose: {app: web, database: pg, exclude: [proxy], profiles: [tools]}\n"
        "app: {image: python, environment: [B=3], extra_hosts: [], depends_on: [pg]}\n"
        "database: {image: 'postgres:16'}\n"
        "services: {tool: {once: true}, extra: {image: redis, depends_on: [web]}}",
        {"compose.override.yaml": "services: {web: {ports: ['1:5000']}}"},
    )
    assert (found.app.image, found.app.build, found.app.port) == ("python", None, 5000)
    assert (found.app.environment, list(found.app.depends_on)) == ({"A": "1", "B": "3"}, ["db"])
    assert (found.services["worker"].image, found.services["worker"].build) == ("python", None)
    assert (found.services["tool"].once, list(found.services["extra"].depends_on)) == (True, ["app"])
    assert (found.database.image, found.database.user, found.database.name) == ("postgres:16", "postgres", "postgres")


def test_only_pass_env_names_get_in_and_only_as_references(contract, monkeypatch):
    monkeypatch.setenv("TOKEN", "host-secret")
    monkeypatch.setenv("OTHER", "host-secret")
    monkeypatch.setenv("COMPOSE_PROFILES", "tools")
    found = contract(
        """
        services:
          web: {build: ., environment: [TOKEN, OTHER, "O=${OTHER:-none}", "P=${PATH}", "ABSENT=${ABSENT:-default}"]}
          side: {image: x, command: "run --key=${TOKEN}"}
          tool: {image: x, profiles: [tools]}
        """,
        "compose: {app: web}\napp: {passEnv: [TOKEN, ABSENT]}",
    )
    assert found.app.environment == {"TOKEN": "${TOKEN}", "O": "none", "P": "", "ABSENT": "default"}
    assert list(found.services) == ["side"]
    assert (found.services["side"].command, found.services["side"].pass_env) == (["run", "--key=${TOKEN}"], ["TOKEN"])
    assert "host-secret" not in str(found.dump())


def test_a_secret_is_not_baked_into_an_image(refusal, monkeypatch):
    monkeypatch.setenv("TOKEN", "host-secret")
    said = refusal(
        "services: {web: {build: {context: ., args: [TOKEN]}}}", "compose: {app: web}\napp: {passEnv: [TOKEN]}"
    )
    assert "web.build: TOKEN is a secret" in said


def test_env_files_stay_files_and_keep_their_meaning(contract):
    found = contract(
        """
        services:
          web:
            build: .
            env_file: [app.env, {path: local.env, required: false}]
            environment: {PGHOST: elsewhere.test, PORT: "${UNSET}"}
          redis: {image: redis}
          db: {image: postgres, env_file: db.env, secrets: [password]}
        secrets: {password: {file: password.txt}}
        """,
        files={
            "app.env": "\ufeffKEY=kept-out\r\nN=a\r\nBOTH=${N}b\r\nREDIS_URL=redis://redis/3\r\n"
            "DATABASE_URL=postgres://${N}@elsewhere.test/x\r\n",
            "db.env": "POSTGRES_USER=shop\nPOSTGRES_PASSWORD_FILE=/run/secrets/password",
            "password.txt": "from-file\n",
        },
    )
    assert found.app.env_file == ["app.env"]
    assert found.app.environment == {"BOTH": "ab", "REDIS_URL": "redis://redis/3"}
    assert (found.database.user, found.database.name, found.database.password) == ("shop", "shop", "from-file")


def test_files_in_a_subfolder_with_includes_secrets_and_watch_rules(contract):
    found = contract(
        "",
        "compose: {files: [ops/dev.yaml], app: web}",
        {
            "ops/dev.yaml": """
                include: [../mail/compose.yaml]
                services:
                  web:
                    extends: {file: ../base.yaml, service: base}
                    build: {context: ../api, dockerfile: ../ops/Dockerfile}
                    expose: [3000]
                    secrets: [key]
                    develop:
                      watch:
                        - {action: sync, path: ../api/src, target: /app/src}
                        - {action: sync, path: ../shared, target: /shared}
                secrets: {key: {file: key.txt}}
                """,
            "base.yaml": "services: {base: {environment: {A: b}}}",
            "mail/compose.yaml": "services: {mail: {image: x, volumes: ['./conf:/conf:ro']}}",
            **dict.fromkeys(["ops/key.txt", "api/src/a", "shared/a", "mail/conf/a"], ""),
        },
    )
    assert (found.app.build.context, found.app.build.dockerfile, found.app.port) == ("api", "../ops/Dockerfile", 3000)
    assert found.app.environment == {"A": "b"}
    assert sorted(mounts(found.app)) == [
        ("bind", "ops/key.txt", "/run/secrets/key", True),
        ("bind", "shared", "/shared", True),
    ]
    assert mounts(found.services["mail"]) == [("bind", "mail/conf", "/conf", True)]


def test_a_service_called_app_or_db_in_another_role(contract, refusal):
    found = contract(WEB + "  app: {image: node, depends_on: [web]}\n  step: {image: x}")
    assert {name: each.aliases for name, each in found.services.items()} == {
        "compose-app": [],
        "compose-step": ["step"],
    }
    said = refusal("services: {web: {build: ., environment: {OLD: 'mysql://u@db/x'}}, db: {image: mysql}}")
    assert "db.name: `web` reaches it as `db`" in said


def test_every_key_that_cannot_be_used_is_named_at_once(refusal, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "outside").write_text("A=outside-secret")
    (tmp_path / "shop/link").symlink_to(tmp_path / "outside")
    cases = {
        "a.privileged: it cannot be isolated": "privileged: true",
        "b.network_mode: it cannot be isolated": "network_mode: host",
        "c.volumes: the Docker socket": "volumes: ['./run/docker.sock:/s']",
        "d.volumes: ~/notes is outside": "volumes: ['~/notes:/n:ro']",
        "e.volumes: link is a link": "volumes: ['./link:/n']",
        "f.env_file: link is a link": "env_file: link",
        f"g.build: {tmp_path} is outside": "build: ..",
        "h.secrets: link is a link": "secrets: [linked]",
        "i.volumes: the driver of the volume `disk`": "volumes: ['disk:/d']",
        "j.cpuset: orch does not honour it": "cpuset: '0'",
        "k.deploy: orch runs one container": "deploy: {replicas: 2}",
        "l.build: orch does not honour `ssh`": "build: {context: ., ssh: [default]}",
        "m.cap_add: has `SYS_ADMIN`": "cap_add: [SYS_ADMIN]",
        "n.ports: has `53/udp`": "ports: ['53:53/udp']",
        "o.env_file: gone.env is missing": "env_file: gone.env",
        "p.networks: orch does not honour `ipv4_address`": "networks: {default: {ipv4_address: 10.0.0.2}}",
        "q.configs: `inline` does not come from a `file`": "configs: [inline]",
    }
    said = refusal(
        WEB
        + "".join(f"  {expected[0]}: {{image: x{expected[0]}, {keys}}}\n" for expected, keys in cases.items())
        + "  pg: {image: postgres, command: -p 5433, tty: true, volumes: ['./conf:/etc/postgresql']}\n"
        + "volumes: {disk: {driver_opts: {type: none, o: bind, device: /srv}}}\n"
        + "secrets: {linked: {file: link}}\nconfigs: {inline: {content: x}}"
    )
    for expected in [*cases, "pg.command: orch does not honour the setting `port`", "pg.tty:", "pg.volumes:"]:
        assert expected in said
    assert "Add a, b, c" in said
    assert "outside-secret" not in said


@pytest.mark.parametrize(
    "compose",
    [
        WEB + "include: [../outside.yaml]",
        WEB + "include: [{path: [link.yaml]}]",
        WEB + "include: [nested.yaml]",
        WEB + "include: [{path: empty.yaml, env_file: ../outside.yaml}]",
        WEB + "include: ['${X:-../outside.yaml}']",
        "x-a: &a {extends: {file: ../outside.yaml, service: base}}\nservices: {web: {<<: *a}}",
    ],
)
def test_nothing_is_pulled_in_from_outside(refusal, tmp_path, compose):
    (tmp_path / "shop").mkdir()
    (tmp_path / "outside.yaml").write_text("services: {base: {image: x}}")
    (tmp_path / "shop/link.yaml").symlink_to(tmp_path / "outside.yaml")
    assert "pulls in" in refusal(compose, files={"nested.yaml": "include: [../outside.yaml]", "empty.yaml": "{}"})


def test_a_dotenv_linked_from_outside_is_refused(refusal, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "outside").write_text("A=b")
    (tmp_path / "shop/.env").symlink_to(tmp_path / "outside")
    assert ".env is a link" in refusal(WEB)


@pytest.mark.parametrize(
    ("compose", "own", "cause"),
    [
        (WEB, "compose: {app: wbe}", "Did you mean `web`?"),
        (WEB, "compose: {app: web, exclude: [prxy]}", "`prxy`, which is not a service"),
        (WEB, "compose: {app: web, exclude: [web]}", "excluded"),
        (WEB, "compose: {app: web, files: [gone.yaml]}", "gone.yaml is not a file"),
        (WEB, "compose: {app: web}\nservices: [a]", "`services` must be a mapping"),
        (WEB, "compose: {app: web}\napp: text", "`app` must be a mapping"),
        (WEB + "  a: {image: postgres}\n  b: {image: postgres}", "compose: {app: web}", "several Postgres"),
        ("services: {web: {image: '${NEEDED:?set it}'}}", "compose: {app: web}", "NEEDED"),
        ("services: [", "compose: {app: web}", "compose.yaml, line 1: this is not valid YAML"),
        ("services:\n\tweb: {}", "compose: {app: web}", "compose.yaml, line 2: a tab"),
    ],
)
def test_mistakes_are_explained(refusal, compose, own, cause):
    assert cause in refusal(compose, own)


def test_the_first_generation_of_compose_will_not_do(contract, tmp_path, monkeypatch):
    tools = tmp_path / "bin"
    tools.mkdir()
    (tools / "git").symlink_to(shutil.which("git"))
    (tools / "docker-compose").write_text("#!/bin/sh\necho 1.29.2\n")
    (tools / "docker-compose").chmod(0o755)
    monkeypatch.setenv("PATH", os.fspath(tools))
    with pytest.raises(OrchError) as caught:
        contract(WEB)
    assert caught.value.code == "runtime-missing"


def test_a_compose_that_always_reads_env_files_lets_none_in_from_outside(contract, refusal, tmp_path, monkeypatch):
    """Releases such as 2.26 lack --no-env-resolution. This one is the real program behind a refusal of that flag."""
    tools = tmp_path / "bin"
    tools.mkdir()
    (tools / "git").symlink_to(shutil.which("git"))
    real = shlex.join(compose_program())
    script = f'#!/bin/sh\ncase "$*" in *--no-env-resolution*) echo unknown flag >&2; exit 1;; esac\nexec {real} "$@"\n'
    (tools / "docker-compose").write_text(script)
    (tools / "docker-compose").chmod(0o755)
    monkeypatch.setenv("PATH", os.fspath(tools))
    assert contract("services: {web: {build: ., env_file: a}}", files={"a": "A=b"}).app.environment == {"A": "b"}
    (tmp_path / "outside").write_text("A=b")
    assert "is outside the worktree" in refusal("services: {web: {build: ., env_file: ../outside}}")
