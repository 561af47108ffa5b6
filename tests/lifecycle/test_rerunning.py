"""A PASS is about the code that is there now, and rerunning loses nothing."""

import socket

from support.trees import container_ids, engine, git, image, statuses


def test_an_edit_that_breaks_the_login_never_passes_on_the_old_process(tree):
    first = tree.up()
    tree.edit("app.py", 'PASSWORD = "fixture"', 'PASSWORD = "fixturE"')
    receipt = tree.health(code=17)
    assert statuses(receipt)["source"] == "failed"
    assert "app.py" in receipt["error"]["message"]
    assert statuses(tree.up(code=17))["login"] == "failed"

    git(tree.path, "checkout", "app.py")
    assert container_ids(tree.up()) == container_ids(first)
    git(tree.path, "update-index", "--assume-unchanged", "app.py")
    tree.edit("app.py", 'PASSWORD = "fixture"', 'PASSWORD = "fixturE"')
    assert "app.py" in tree.health(code=17)["error"]["message"]


def test_a_service_that_reloads_is_left_running(tree):
    tree.contract(app={"reload": True})
    tree.up()
    tree.write("new.py", "")
    assert any("reload" in limit for limit in tree.up()["limits"])
    assert tree.orch("logs", "-s", "app").stdout.count("notes is starting") == 1


def test_added_migrations_are_applied_in_place_and_edited_ones_are_not_ready(tree):
    database = container_ids(tree.up())["db"]
    tree.add_note("mine")
    tree.write("migrations/002_tags.sql", "create table tags (name text)")
    assert "002_tags.sql" in tree.health(code=17)["error"]["message"]
    assert container_ids(tree.up())["db"] == database
    assert tree.notes() == ["first", "mine"]

    tree.edit("migrations/002_tags.sql", "name", "label")
    receipt = tree.up(code=17)
    assert any("002_tags.sql" in note for note in receipt["notes"])
    assert "tags.label" in receipt["error"]["message"]

    (tree.path / "migrations/002_tags.sql").unlink()
    assert statuses(tree.health(code=17))["migrations"] == "failed"
    assert any("table tags" in note for note in tree.up()["notes"])


def test_a_taken_port_moves_and_the_data_is_carried_over(tree):
    ports = [next(iter(each["ports"].values())) for each in tree.up("--dry-run")["resources"]["containers"].values()]
    with socket.create_server(("127.0.0.1", ports[0])), socket.create_server(("127.0.0.1", ports[1])):
        first = tree.up()
    now = {role: next(iter(each["ports"].values())) for role, each in first["resources"]["containers"].items()}
    assert not set(now.values()) & set(ports)

    tree.add_note("mine")
    tree.orch("stop")
    with socket.create_server(("127.0.0.1", now["db"])):
        second = tree.up()
    assert container_ids(second)["db"] != container_ids(first)["db"]
    assert second["resources"]["urls"] == first["resources"]["urls"]
    assert tree.notes() == ["first", "mine"]


def test_new_settings_keep_the_data_and_a_new_major_version_is_refused(tree):
    tree.up()
    tree.add_note("mine")
    tree.contract(database={"settings": {"work_mem": "9MB"}})
    assert "settings have changed" in tree.health(code=17)["error"]["message"]
    tree.up()
    assert [tree.sql(f"show {name}")[0] for name in ("work_mem", "fsync")] == ["9MB", "on"]

    with engine() as api:
        container = api.create_container(image("postgres:17"))
        later = api.commit(container, changes=["ENV PG_MAJOR=18"])["Id"]
        api.remove_container(container, v=True)
        try:
            tree.contract(database={"image": later})
            assert "Postgres 18" in tree.up(code=15)["error"]["message"]
        finally:
            api.remove_image(later)
    assert tree.notes() == ["first", "mine"]


def test_up_says_when_the_data_has_vanished(tree):
    with engine() as api:
        api.remove_container(container_ids(tree.up())["db"], force=True)
        assert "db is missing" in tree.health(code=17)["error"]["message"]
        api.remove_volume(next(name for _, name in tree.objects() if "-layer." in name))
    assert any("vanished" in note for note in tree.up()["notes"])
    assert tree.notes() == ["first"]


def test_an_app_that_needs_the_database_as_it_starts(tree):
    """It starts side by side with a database that is slow to come up, and gets a second try."""
    tree.edit("app.py", 'print("notes is starting", flush=True)', 'print("starting", flush=True); notes()')
    tree.contract(database={"cpus": 0.1}, migrate={"status": None})
    tree.up()
    assert tree.orch("logs", "-s", "app").stdout.splitlines().count("starting") in (1, 2)


def test_repair_restarts_an_app_that_does_not_reconnect(tree):
    keeper = """
import socket
kept = socket.create_connection(("db", 5432))
kept.setblocking(False)
def notes():
    try:
        kept.recv(1)
        return ["the connection was lost"]
    except BlockingIOError:
        return query("select text from notes")
"""
    tree.edit("app.py", 'print("notes is starting", flush=True)', keeper)
    tree.contract(app={"depends_on": ["db"]})
    with engine() as api:
        api.stop(container_ids(tree.up())["db"])
    assert "is restarted" in tree.json("repair")["notes"][-1]
