"""Nothing of the host's gets in, and no secret gets out."""

import base64
import json
import os
import socket
import subprocess
from contextlib import closing
from pathlib import Path
from types import MappingProxyType

import pytest
from psycopg import pq
from support.trees import container_ids, engine, image

from orchestrator import Environment

SPILL = "env; echo $PGPASSWORD >&2"


def test_canaries_and_passwords_appear_nowhere(tree):
    with socket.create_server(("127.0.0.1", 0)) as trap:
        trap.setblocking(False)
        address = f"127.0.0.1:{trap.getsockname()[1]}"
        host = {
            "DATABASE_URL": f"postgres://canary:canary@{address}/canary",
            "PGHOSTADDR": "127.0.0.1",
            "PGPORT": address.partition(":")[2],
            "PGOPTIONS": "-c search_path=canary",
            **dict.fromkeys(("PGTZ", "PGDATESTYLE", "PGTARGETSESSIONATTRS", "PGSSLCERTMODE"), "canary"),
            "http_proxy": f"http://canary@{address}",
            **dict.fromkeys(("PGHOST", "PGUSER", "PGPASSWORD", "PGDATABASE", "PGSERVICE", "PGSSLMODE"), "canary"),
            **dict.fromkeys(("AWS_SECRET_ACCESS_KEY", "GOOGLE_APPLICATION_CREDENTIALS"), "canary"),
            "STRIPE_TEST_KEY": "sk/passed key",
        }
        tree.contract(
            app={"passEnv": ["STRIPE_TEST_KEY"], "command": f"{SPILL}; exec python app.py"},
            migrate={"run": f"{SPILL}; python manage.py migrate", "snapshot": False},
            verify=[{"name": "spill", "run": f"{SPILL}; exit 1"}],
        )
        commands = [("up", tree.id), ("health", "--json"), ("logs",), ("ls",), ("exec", "--", "sh", "-c", SPILL)]
        runs = [tree.orch(*command, env=host, code=None) for command in commands]
        assert [done.returncode for done in runs] == [17, 17, 0, 0, 0]
        on_host = tree.orch("run", "--", "env", env=host).stdout
        with pytest.raises(BlockingIOError):
            trap.accept()

    assert not [line for line in on_host.splitlines() if line.startswith(("PG", "DATABASE")) and "canary" in line]
    variables = tree.json("env")
    assert variables["STRIPE_TEST_KEY"] == "sk/passed key"
    receipt = tree.health(code=17)  # A shell that lacks the secret does not make the app out of date.
    assert receipt["error"]["message"].startswith("The check spill failed")
    with engine() as api:
        assert "canary" not in json.dumps(
            [api.inspect_container(each) for each in container_ids(receipt).values()]
        ).replace(tree.id, "")
        images = [
            api.inspect_image(each["Id"])
            for each in api.images(filters={"label": f"orch.cache.home={os.environ['ORCH_HOME']}"})
        ]
    assert variables["PGPASSWORD"] not in json.dumps(images)

    runs.append(tree.orch("down", tree.id, "--json"))
    saved = [path.read_text() for path in Path(json.loads(runs[-1].stdout)["archive"]).rglob("*") if path.is_file()]
    everything = "\n".join([*saved, *(done.stdout + done.stderr for done in runs if done is not runs[4])])
    assert "PGPASSWORD=********" in runs[2].stdout
    assert "STRIPE_TEST_KEY=sk/passed key" in runs[4].stdout
    assert any("STRIPE_TEST_KEY=********" in text and "app$ sh" in text for text in saved)
    for secret in ("canary", variables["PGPASSWORD"], "passed key"):
        assert secret not in everything


def test_the_hosts_variables_neither_steer_a_connection_nor_are_changed_by_it(tree, monkeypatch):
    tree.up()
    names = [each.envvar.decode() for each in pq.Conninfo.get_defaults() if each.envvar]
    for name in (*names, "PGTZ", "PGDATESTYLE", "PGGEQO", "PGSERVICEFILE"):
        monkeypatch.setenv(name, "/canary")
    monkeypatch.setattr(os, "environ", MappingProxyType(dict(os.environ)))
    try:
        assert tree.sql("select current_user") == ["app"]
        assert subprocess.check_output(["sh", "-c", "echo $PGSERVICE $PGTZ"]) == b"/canary /canary\n"
    finally:
        monkeypatch.undo()


def test_the_secrets_of_files_reach_the_app_and_nothing_that_orch_keeps(tree, tmp_path):
    fernet = base64.urlsafe_b64encode(b"canary" * 5 + b"..").decode()
    given = {
        "SMTP_PASS": "canary-smtp",
        "BROKER_URL": "amqp://me:canary-broker@broker/v",
        "FERNET_KEY": fernet,
        "ACCOUNT": '{"type": "robot", "private_key": "canary-json"}',
        "DEBUG": "true",
    }
    tree.write(".gitignore", "__pycache__/\n.env\napp.env\n")
    tree.write("app.env", "".join(f"{name}='{value}'\n" for name, value in given.items()))
    tree.write(".env", "STRIPE_SECRET_KEY=canary-dotenv\n")
    shapes = (
        "import os, json, base64; json.loads(os.environ['ACCOUNT']);"
        " assert len(base64.urlsafe_b64decode(os.environ['FERNET_KEY'])) == 32"
    )
    tree.contract(
        app={"env_file": "app.env", "command": "env; cat .env; exec python app.py"},
        install={"run": f'python -c "{shapes}" && : $BROKER_URL $DEBUG $SMTP_PASS && env >/built', "inputs": ["pg.py"]},
    )
    shown = [tree.orch("up", tree.id), tree.orch("logs")]
    assert "STRIPE_SECRET_KEY=********" in shown[1].stdout
    assert "BROKER_URL=amqp://me:********@broker/v" in shown[1].stdout
    assert "DEBUG=true" in shown[1].stdout

    piped = tree.orch("exec", "--", "sh", "-c", "cat .env; echo $SMTP_PASS").stdout
    assert piped == "STRIPE_SECRET_KEY=canary-dotenv\ncanary-smtp\n"
    assert tree.sh("cat .env") == "STRIPE_SECRET_KEY=********"
    built = tree.orch("exec", "--", "cat", "/built").stdout
    assert "BROKER_URL=amqp://me:orch-placeholder@broker/v" in built
    assert "DEBUG=true" in built

    tree.orch("exec", "--", "echo", "canary-declared-later")
    tree.write(".env", "STRIPE_SECRET_KEY=canary-dotenv\nLATE_TOKEN=canary-declared-later\n")
    tree.orch("report", "--artifacts", str(tmp_path))
    exported = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    everything = "\n".join([built, *exported, *(done.stdout + done.stderr for done in shown)])
    assert "canary" not in everything
    assert fernet not in everything


@pytest.mark.parametrize(
    ("app", "files", "host", "origin"),
    [
        ({"environment": {"OTHER": "postgresql:///app?host=far.invalid"}}, {}, {}, "`environment` of app"),
        ({"passEnv": ["OTHER"]}, {}, {"OTHER": "host=far.invalid dbname=app"}, "`passEnv`"),
        ({"passEnv": ["OTHER"]}, {".env": "OTHER=postgres://far.invalid/app"}, {}, ".env"),
        ({"environment": {"PGHOST": None}}, {".env": "PGHOST=far.invalid"}, {}, ".env"),
        ({}, {".env": "FAR=far.invalid\nOTHER=postgres://${FAR}/app"}, {}, ".env"),
        ({"env_file": ".env.example"}, {".env.example": "OTHER=postgres://far.invalid/app"}, {}, ".env.example"),
        ({"command": ". ./.env.sample; python app.py"}, {".env.sample": "DB_HOST=far.invalid"}, {}, ".env.sample"),
    ],
)
def test_another_postgres_is_refused_wherever_the_variable_comes_from(tree, app, files, host, origin):
    tree.contract(app=app)
    for name, text in files.items():
        tree.write(name, text)
    error = tree.up(code=17, env=host)["error"]
    assert origin in error["message"]
    assert "a Postgres at far.invalid" in error["message"]
    assert not tree.objects()


def test_another_postgres_in_the_images_own_variables_is_refused(tree):
    tree.write("Dockerfile", "FROM python:3.13-slim\nENV OTHER=postgres://far.invalid/app\n")
    tree.edit("orch.yml", "image: python:3.13-slim", "build: .")
    assert "The image of app sets OTHER to a Postgres at far.invalid" in tree.up(code=17)["error"]["message"]


def test_fixture_steps_have_no_route_out_unless_they_ask(tree):
    """The world outside is played by a container on the engine's default network."""
    with engine() as api:
        outside = api.create_container(image("python:3.13-slim"), ["python", "-m", "http.server", "80"])
        try:
            api.start(outside)
            address = api.inspect_container(outside)["NetworkSettings"]["Networks"]["bridge"]["IPAddress"]
            while b"ok" not in api.exec_start(
                api.exec_create(outside, ["bash", "-c", ": </dev/tcp/127.0.0.1/80 && echo ok"])
            ):
                assert api.inspect_container(outside)["State"]["Running"]
            reach = f"timeout 1 bash -c ': </dev/tcp/{address}/80' && echo reached || echo sealed"
            tree.contract(
                migrate={"run": f"{reach}; python manage.py migrate", "snapshot": False},
                seed={"run": f"{reach}; python manage.py seed", "network": True},
            )
            said, internal = [], []

            def listen(event):
                if event.message in ("reached", "sealed"):
                    said.append(event.message)
                    networks = api.networks(filters={"label": [f"orch.environment={tree.id}", "orch.role=sealed"]})
                    internal.extend(each["Internal"] for each in networks)

            with closing(Environment(tree.id, folder=tree.path, listener=listen)) as environment:
                environment.up()
        finally:
            api.remove_container(outside, force=True)
    assert (said, internal) == (["sealed", "reached"], [True, True])
