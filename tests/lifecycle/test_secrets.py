"""Nothing of the host's gets in, and no secret gets out."""

import json
import os
import socket
from contextlib import closing
from pathlib import Path

import pytest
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
            "PGTZ": "canary",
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
    everything = "\n".join([*saved, *(done.stdout + done.stderr for done in runs)])
    assert "PGPASSWORD=********" in runs[2].stdout
    assert "STRIPE_TEST_KEY=********" in runs[4].stdout
    for secret in ("canary", variables["PGPASSWORD"], "passed key"):
        assert secret not in everything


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
