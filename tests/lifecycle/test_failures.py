"""Each way to fail has its own code, a repair and evidence, and never a PASS."""

import hashlib
from pathlib import Path

import pytest
from support.file_server import file_server
from support.trees import engine, statuses


def failure(tree, exit_code, code):
    receipt = tree.up(code=exit_code)
    error = receipt["error"]
    assert (error["code"], receipt["userPathReady"]) == (code, False)
    assert error["repair"]
    assert Path(error["log"]).name == f"{error['evidenceId']}.log"
    assert statuses(receipt)["isolation"] != "passed"
    return error | {"evidence": Path(error["log"]).read_text(), "receipt": receipt}


def test_an_image_that_cannot_be_had_points_to_images_build(tree, tmp_path):
    (tmp_path / "settings.json").write_text('{"images": {"postgres:17": "localhost:1/absent:17"}}')
    tree.contract(app={"image": "postgres:17"})
    error = tree.up(code=10, env={"ORCH_SETTINGS": str(tmp_path / "settings.json")})["error"]
    assert (error["code"], error["repair"]) == ("runtime-missing", "orch images build")
    assert Path(error["log"]).exists()
    assert not tree.objects()


@pytest.mark.parametrize(
    ("requirement", "seen"),
    [({"run": "node --version"}, "not found"), ({"run": "python --version", "expect": {"text": "3.99"}}, "3.13")],
)
def test_a_missing_runtime(tree, requirement, seen):
    tree.contract(requires=[requirement])
    assert seen in failure(tree, 10, "runtime-missing")["evidence"]


def test_a_failed_install_cannot_see_what_its_inputs_leave_out(tree):
    tree.contract(install={"run": "cat seed.sql app.py", "inputs": ["seed.sql"]})
    error = failure(tree, 12, "install-failed")
    assert "insert into notes" in error["output"]
    assert "app.py: No such file" in error["output"]
    phases = {phase["name"]: phase["status"] for phase in error["receipt"]["phases"]}
    assert phases == {"inspect": "passed", "install": "failed"} | dict.fromkeys(list(phases)[2:], "blocked")
    assert [kind for kind, _ in tree.objects()] == ["network"]


def test_a_bad_checksum(tree):
    with file_server() as server:
        server.files["/regions.csv"] = b"north\n"
        wrong = hashlib.sha256(b"south\n").hexdigest()
        tree.contract(downloads=[{"url": f"{server.url}/regions.csv", "sha256": wrong, "as": "regions.csv"}])
        assert wrong in failure(tree, 12, "download-failed")["evidence"]


def test_a_failed_migration_is_named_and_its_database_kept(tree):
    tree.write("migrations/002_tags.sql", "create table tags (name txet)")
    tree.write("migrations/003_later.sql", "select 1")
    error = failure(tree, 13, "migration-failed")
    assert "migrations/002_tags.sql" in error["message"]
    assert "txet" in error["output"]
    assert f"orch psql {tree.id} --read-only" in error["repair"]
    assert not any(word in error["repair"] for word in ("drop", "reset", "down"))
    assert "001_notes.sql" in tree.orch("psql", "--read-only", "-c", "table applied").stdout
    with engine() as api:
        for (kind, _), container in tree.objects().items():
            mounts = api.inspect_container(container)["Mounts"] if kind == "container" else []
            assert all(mount["Name"].startswith("orch") for mount in mounts)
    tree.orch("down", tree.id)
    assert not tree.objects()


def test_a_failed_seed_is_built_again_once_fixed(tree):
    tree.contract(seed={"run": "python manage.py seed && test -e fixed", "snapshot": False})
    failure(tree, 14, "seed-failed")
    assert tree.notes() == ["first"]
    tree.write("fixed", "")
    tree.up()
    assert tree.notes() == ["first"]


def test_a_step_that_hangs_is_ended(tree):
    tree.contract(seed={"run": "sleep 600", "timeout": 1, "snapshot": False})
    assert "ran out of time" in failure(tree, 14, "seed-failed")["message"]
    assert not [name for _, name in tree.objects() if "step." in name]


def test_the_ways_an_app_can_be_broken(tree):
    """One environment goes through them all, so each also shows that `up` recovers from the last."""
    tree.edit("app.py", 'print("notes is starting", flush=True)', 'raise SystemExit("no settings")')
    error = failure(tree, 15, "start-failed")
    assert "exited with 1" in error["message"]
    assert "no settings" in error["output"]

    tree.edit("app.py", 'raise SystemExit("no settings")', 'HOST = "127.0.0.1"')
    assert "listens on 127.0.0.1:8000" in failure(tree, 15, "start-failed")["message"]

    tree.edit("app.py", 'HOST = "127.0.0.1"', 'notes = lambda: ["nothing"]')
    receipt = failure(tree, 17, "not-ready")["receipt"]
    assert [statuses(receipt)[name] for name in ("login", "notes", "isolation")] == ["passed", "failed", "blocked"]
    done = tree.orch("health", code=17)
    assert "PASS" not in done.stdout + done.stderr
    assert "blocked: isolation" in done.stderr

    # Its pages are right, and its migrations and status command use the right database. The app itself does not.
    tree.edit("app.py", '["nothing"]', '["first"]')
    tree.sh("python manage.py pending")
    assert "has not connected" in failure(tree, 17, "isolation-failed")["message"]
    tree.sh("python manage.py pending")
    assert tree.health(code=17)["error"]["code"] == "isolation-failed"

    tree.sql("create database other template app")
    tree.edit(
        "app.py", '["first"]', 'query("select text from notes", os.environ["DATABASE_URL"].replace("/app?", "/other?"))'
    )
    assert tree.up()["status"] == "ready"

    tree.write("start.sh", "#!/bin/sh\r\nexec python app.py\r\n")
    (tree.path / "start.sh").chmod(0o755)
    tree.contract(app={"command": "./start.sh"})
    assert "start.sh has Windows line endings" in failure(tree, 15, "start-failed")["message"]


def test_a_container_on_a_second_network_is_not_isolated(tree):
    app = tree.up()["resources"]["containers"]["app"]["id"]
    with engine() as api:
        api.connect_container_to_network(app, "bridge")
    error = tree.health(code=17)["error"]
    assert error["code"] == "isolation-failed"
    assert "app is also on the network bridge" in error["message"]


def test_a_dotenv_file_that_names_another_postgres_fails_before_anything_runs(tree):
    tree.write(".env.example", "REPORTS_URL=postgres://reports.example.test/x\n")
    tree.write(
        ".env",
        '\ufeffDATABASE_URL=postgres://dev.example.test/x\r\nDIRECT_URL="postgres://u:hunter2@prod.example.test/x"\r\n',
    )
    error = failure(tree, 17, "isolation-failed")
    assert error["phase"] == "inspect"
    assert "DIRECT_URL" in error["message"]
    assert "hunter2" not in error["evidence"]
    assert not tree.objects()
    tree.contract(app={"environment": {"DIRECT_URL": "${DATABASE_URL}"}})
    tree.orch("up", tree.id, "--dry-run")
