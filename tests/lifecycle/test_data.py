"""`reset`, `checkpoint`, `restore`, forks and scratch databases."""

from pathlib import Path

import pytest
from support.trees import LONG, Tree, engine, git

from orchestrator.lifecycle.data import own_layers

SET = "import socket; s = socket.create_connection(('cache', 6379)); s.sendall(b'incr seeded\\r\\n'); s.recv(9)"


def redis(tree, *command):
    return tree.orch("exec", "-s", "cache", "--", "redis-cli", *command).stdout.strip()


def test_checkpoint_restore_and_reset_take_the_sidecars_and_files_along(tree):
    tree.write("fill.py", SET)
    tree.contract(
        services={"cache": {"image": "redis:8"}, "worker": {"command": "sleep 600"}},
        seed={"run": "python manage.py seed && python fill.py", "inputs": ["*.py", "seed.sql"]},
    )
    urls = tree.up()["resources"]["urls"]
    assert redis(tree, "get", "seeded") == "1"
    assert tree.json("env")["CACHE_URL"].startswith("redis://127.0.0.1:")
    tree.add_note("saved")
    redis(tree, "set", "state", "saved")
    tree.write("draft.txt", "saved")
    head = git(tree.path, "rev-parse", "HEAD")
    tree.orch("checkpoint", "one")
    assert "already has" in tree.json("checkpoint", "one", code=2)["error"]["message"]

    tree.add_note("later")
    redis(tree, "set", "state", "later")
    tree.write("draft.txt", "later")

    def state():
        return tree.notes()[-1], redis(tree, "get", "state"), (tree.path / "draft.txt").read_text()

    receipt = tree.json("restore", "one")
    assert state() == ("saved",) * 3
    assert any("cache" in limit for limit in receipt["limits"])
    assert tree.json("restore", "before-restore")["resources"]["urls"] == urls
    assert state() == ("later",) * 3
    assert git(tree.path, "rev-parse", "HEAD") == head

    # The seed runs again for the scratch database, and must not reach the environment's own Redis.
    script = "import pg; pg.query('delete from notes where id > 1'); print(pg.query('select text from notes'))"
    assert tree.orch("exec", "--scratch-db", "--", "python", "-c", script).stdout == "['first']\n"
    assert (len(tree.notes()), redis(tree, "get", "seeded")) == (3, "1")

    assert tree.json("reset")["resources"]["urls"] == urls
    assert (state(), redis(tree, "get", "seeded")) == (("first", "", "later"), "1")
    tree.orch("restore", "before-restore-1")
    assert state() == ("later",) * 3
    names = ["one", "before-restore-1", "before-restore-2", "before-reset", "before-restore"]
    assert [each["name"] for each in tree.json("checkpoint", "--list")] == names

    tree.orch("down", tree.id)
    assert not tree.objects()
    assert git(tree.path, "show", f"refs/orch/checkpoints/{tree.id}/one:draft.txt") == "saved"


def test_a_failed_restore_or_reset_leaves_all_as_it_was(tree):
    def state():
        return tree.notes(), redis(tree, "get", "state"), (tree.path / "draft.txt").read_text()

    tree.contract(services={"cache": {"image": "redis:8"}})
    tree.up()
    tree.edit("app.py", 'PASSWORD = "fixture"', 'PASSWORD = "wrong"')
    tree.orch("checkpoint", "broken")
    git(tree.path, "checkout", "app.py")
    tree.add_note("mine")
    redis(tree, "set", "state", "mine")
    tree.write("draft.txt", "mine")
    mine = state()
    assert "It has: broken" in tree.json("restore", "two", code=2)["error"]["message"]

    error = tree.json("restore", "broken", code=17)["error"]
    assert "undone" in error["message"]
    assert "--force" in error["repair"]
    assert state() == mine

    tree.write("seed.sql", "not sql")  # With a sidecar it has no snapshot, and fails only on the new data.
    tree.orch("reset", "--force", code=14)
    assert state() == mine
    assert [each["name"] for each in tree.json("checkpoint", "--list")] == ["broken"]

    tree.orch("restore", "broken", "--force", code=17)
    assert tree.notes() == ["first"]
    tree.orch("restore", "before-restore")
    assert state() == mine

    with engine() as api, tree.environment() as environment:
        (broken,) = (each for each in environment.handle.inventory().checkpoints if each.number == 2)
        api.remove_volume(broken.layers[0])
    assert "damaged" in tree.json("restore", "before-restore", code=19)["error"]["message"]


def test_a_scratch_database_has_every_name_of_the_live_one(tree):
    tree.contract(database={"aliases": ["postgres"], "password": "fixed"})
    live = tree.up()["resources"]["containers"]["db"]
    tree.add_note("mine")
    with engine() as api:
        (link,) = api.inspect_container(live["id"])["NetworkSettings"]["Networks"].values()
    script = """
import pg, socket, sys
for host in ("db", "postgres"):
    print(pg.query("delete from notes returning text", f"postgresql://app:fixed@{host}:5432/app"))
for host in sys.argv[1:]:
    try:
        socket.create_connection((host, 5432), 1)
        print("reached", host)
    except OSError:
        pass
"""
    done = tree.orch("exec", "--scratch-db", "--", "python", "-c", script, live["name"], link["IPAddress"])
    assert done.stdout == "['first']\n[]\n"
    done = tree.orch("exec", "--scratch-db", "-s", "db", "--", "psql", "-XAtc", "table notes", "-Uapp")
    assert done.stdout == "1|first\n"
    assert tree.notes() == ["first", "mine"]
    assert not any("-scratch." in name for _, name in tree.objects())


def test_a_fork_has_its_parents_commit_and_data_and_outlives_it(tree):
    tree.write("feature.txt", "committed")
    tree.commit()
    tree.up()
    tree.add_note("parent")
    gone = tree.sql("select pg_relation_filepath('applied')")[0]
    tree.sql("vacuum full applied")  # It deletes a file that the snapshot has.
    tree.orch("checkpoint", "one")
    name = f"{tree.id}-fork"
    fork = Tree(Path(tree.json("new", name, "--from", tree.id)["worktree"]["path"]), name)
    assert (fork.path / "feature.txt").exists()
    with tree.environment() as one, fork.environment() as other:
        theirs, ours = (each.handle.inventory().dataset.layers for each in (one, other))
    assert theirs[2:] == ours[2:] != []
    assert not set(theirs[:2]) & set(ours)
    assert fork.sql(f"select (pg_stat_file('{gone}', true)).size") == [None]
    fork.add_note("fork")
    assert tree.notes() == ["first", "parent"]
    assert tree.json("env")["PGPASSWORD"] != fork.json("env")["PGPASSWORD"]
    tree.health()
    tree.orch("new", name, "--from", tree.id)
    assert [each["status"] for each in tree.json("down", "no-such-id", tree.id, code=2)] == ["failed", "removed"]
    fork.health()
    assert fork.notes() == ["first", "parent", "fork"]
    fork.orch("down", name, "--worktree")


def test_copies_of_layers_hide_only_what_a_device_marks_as_deleted():
    files = [{"./new"}, {"./base", "./base/2"}, {"./base", "./base/1", "./old", "./old/1", "./older"}]
    shown = own_layers.shown_by_copies(files, [{"./base/2"}, {"./old"}, set()])
    assert shown == {"./new", "./base", "./base/1", "./older"}


if LONG:

    def test_an_app_that_needs_its_database_to_start_runs_again_after_a_checkpoint(tree):
        tree.edit("app.py", 'print("notes is starting"', 'notes()\nprint("notes is starting"')
        tree.up()
        assert "note:" not in tree.orch("checkpoint", "one").stderr
        tree.health()

    @pytest.mark.parametrize("is_remade", [False, True])
    def test_a_fork_of_a_stopped_parent_has_no_file_of_a_folder_that_was_made_again(tree, is_remade):
        tree.up()
        listing = ["exec", "-s", "db", "--", "ls", "/orch/db/data/base/1"]
        if is_remade:
            script = "cd /orch/db/data/base && rm -r 1 && mkdir 1 && touch 1/only"
            tree.orch("exec", "-s", "db", "--", "sh", "-c", script)
        expected = tree.orch(*listing).stdout
        tree.orch("stop")
        name = f"{tree.id}-fork"
        fork = Tree(Path(tree.json("new", name, "--from", tree.id)["worktree"]["path"]), name)
        assert fork.orch(*listing).stdout == expected
        with fork.environment() as environment:
            assert (len(environment.handle.inventory().dataset.layers) == 1) == is_remade
        fork.orch("down", name, tree.id, "--worktree")
        assert not (fork.path.exists() or tree.path.exists())
