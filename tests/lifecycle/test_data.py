"""`reset`, `checkpoint`, `restore`, forks and scratch databases."""

import hashlib
import io
import json
import tarfile
from pathlib import Path

from support.trees import Tree, git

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
    assert sorted(each["name"] for each in tree.json("checkpoint", "--list")) == ["before-restore", "one"]
    tree.orch("down", tree.id)
    assert not tree.objects()
    assert git(tree.path, "show", f"refs/orch/checkpoints/{tree.id}/one:draft.txt") == "saved"


def test_a_failed_restore_or_reset_leaves_the_data_as_it_was(tree):
    state = Path(tree.up()["resources"]["paths"]["state"])
    tree.orch("checkpoint", "one")
    tree.add_note("mine")
    tree.write("draft.txt", "mine")
    (saved,) = state.glob("checkpoints/*.one")
    assert "It has: one" in tree.json("restore", "two", code=2)["error"]["message"]

    empty = io.BytesIO()
    with tarfile.open(fileobj=empty, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("db/nothing"))
    (saved / "database.tar").write_bytes(empty.getvalue())
    assert "damaged" in tree.json("restore", "one", code=19)["error"]["message"]

    # Now it is whole by its checksum, and fails only once the old data has made way for it.
    facts = json.loads((saved / "checkpoint.json").read_text())
    facts["sha256"]["database.tar"] = hashlib.sha256(empty.getvalue()).hexdigest()
    (saved / "checkpoint.json").write_text(json.dumps(facts))
    assert "could not be loaded" in tree.json("restore", "one", code=19)["error"]["message"]
    assert (tree.notes(), (tree.path / "draft.txt").read_text()) == (["first", "mine"], "mine")

    tree.write("seed.sql", "not sql")
    tree.orch("reset", code=14)
    assert tree.notes() == ["first", "mine"]
    tree.up()


def test_a_fork_has_its_parents_commit_and_data_and_outlives_it(tree):
    tree.write("feature.txt", "committed")
    tree.commit()
    tree.up()
    tree.add_note("parent")
    name = f"{tree.id}-fork"
    fork = Tree(Path(tree.json("new", name, "--from", tree.id)["worktree"]["path"]), name)
    assert (fork.path / "feature.txt").exists()
    fork.add_note("fork")
    assert tree.notes() == ["first", "parent"]
    assert tree.json("env")["PGPASSWORD"] != fork.json("env")["PGPASSWORD"]
    tree.health()
    tree.orch("new", name, "--from", tree.id)
    tree.orch("down", tree.id)
    fork.health()
    assert fork.notes() == ["first", "parent", "fork"]
    fork.orch("down", name, "--worktree")
