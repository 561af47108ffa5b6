"""Caches are never wrong."""

import os
import subprocess
from contextlib import closing

import pytest
from support.trees import ORCH, engine, git

from orchestrator import Environment
from orchestrator.contract import loader
from orchestrator.git.source import Source
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.phases import inspect
from orchestrator.lifecycle.request import Request
from orchestrator.lifecycle.run import Run

ALL = {"install", "migrate", "seed"}
CHANGES = {
    "nothing that a step sees": (lambda tree: tree.write("app.py", ""), set()),
    "an edited migration": (
        lambda tree: tree.edit("migrations/001_notes.sql", "text not", "text NOT"),
        ALL - {"install"},
    ),
    "an added migration": (lambda tree: tree.write("migrations/002.sql", "select 1"), ALL - {"install"}),
    "a renamed migration": (
        lambda tree: git(tree.path, "mv", "migrations/001_notes.sql", "migrations/1.sql"),
        ALL - {"install"},
    ),
    "a deleted migration": (lambda tree: (tree.path / "migrations/001_notes.sql").unlink(), ALL - {"install"}),
    "a file made executable": (lambda tree: (tree.path / "seed.sql").chmod(0o755), {"seed"}),
    "the seed": (lambda tree: tree.edit("seed.sql", "first", "other"), {"seed"}),
    "the seed's command": (lambda tree: tree.contract(seed={"run": "true"}), {"seed"}),
    "the lockfile": (lambda tree: tree.write("app.lock", "2"), ALL),
    "a variable": (lambda tree: tree.contract(app={"environment": {"MODE": "b"}}), ALL - {"install"}),
    "a variable of an installer": (lambda tree: tree.contract(app={"environment": {"PIP_PRE": "1"}}), ALL),
    "an ignored env file": (lambda tree: tree.write(".env", "MODE=b"), ALL - {"install"}),
    "the app's image": (lambda tree: tree.contract(app={"image": "redis:8"}), ALL),
    "the database's settings": (
        lambda tree: tree.contract(database={"settings": {"work_mem": "9MB"}}),
        ALL - {"install"},
    ),
}


def keys(tree):
    with tree.environment() as environment:
        run = Run(environment.handle, Request(loader.load(tree.path)))
        _, plan = inspect.draft(run, Worktree.at(tree.path), Source.scan(tree.path), run.handle.inventory())
        found, _ = inspect.keys_of(run, plan, pull=False)
    migrate = found.snapshot_key("migrate", found.cluster_key)
    return {"install": found.image_key(plan.app), "migrate": migrate, "seed": found.snapshot_key("seed", migrate)}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_gives_new_keys_to_exactly_the_steps_that_it_can_reach(tree, change):
    edit, expected = CHANGES[change]
    tree.write("app.lock", "1")
    tree.write(".env", "MODE=a")
    tree.contract(install={"run": "true", "inputs": ["app.lock"]}, app={"env_file": [".env"]})
    tree.commit()
    before = keys(tree)
    edit(tree)
    after = keys(tree)
    assert {step for step in before if before[step] != after[step]} == expected
    git(tree.path, "add", "-A")
    git(tree.path, "commit", "-q", "--allow-empty", "-m", "Change")
    assert keys(tree) == after


def test_environments_share_a_snapshot_and_nothing_else(branch):
    one, two = branch(), branch()
    one.up()
    one.add_note("mine")
    assert two.up()["reused"] == {"cluster": True, "migrate": True, "seed": True}
    assert two.notes() == ["first"]
    assert one.json("env")["PGPASSWORD"] != two.json("env")["PGPASSWORD"]
    with engine() as api, two.environment() as environment:
        for layer in environment.handle.inventory().dataset.layers[1:]:
            assert all(name.startswith("orch.cache.") for name in api.inspect_volume(layer)["Labels"])


def test_an_edit_made_during_a_build_does_not_get_into_the_snapshot(branch):
    one, two, word = branch(), branch(), os.urandom(4).hex()
    for tree in (one, two):
        tree.write("migrations/002.sql", f"create table t{word} ()")
        tree.edit("seed.sql", "first", f"first {word}")

    def edit_meanwhile(event):
        if event.message == "Building the migrate snapshot":
            one.edit("seed.sql", word, "late")

    with closing(Environment(one.id, folder=one.path, listener=edit_meanwhile)) as environment:
        assert environment.up().reused == {"cluster": True, "migrate": False, "seed": False}
    assert "late" in (one.path / "seed.sql").read_text()
    assert all(two.up()["reused"].values())
    assert two.notes() == [f"first {word}"]
    assert two.sql(f"select count(*) from t{word}") == [0]

    assert one.json("reset")["reused"] == {"cluster": True, "migrate": True, "seed": False}
    assert one.notes() == ["first late"]


def test_a_seed_that_writes_files_runs_in_each_environment(branch):
    for tree in (branch(), branch()):
        tree.contract(
            seed={"run": "python manage.py seed && mkdir -p uploads && echo logo > uploads/logo && : > seed.log"}
        )
        receipt = tree.up()
        assert any(note.endswith("it wrote uploads/logo.") for note in receipt["notes"])
        assert (tree.path / "uploads/logo").read_text() == "logo\n"
        assert tree.notes() == ["first"]


def test_a_seed_that_stores_the_environments_address_gets_the_real_one(tree):
    code = "import os, pg; pg.query(f\"insert into notes (text) values ('first {os.environ['APP_URL']}')\")"
    tree.contract(seed={"run": ["python", "-c", code]})
    url = tree.up()["resources"]["urls"]["app"]
    assert tree.notes() == [f"first {url}"]


def test_no_cache_rebuilds_what_the_keys_cannot_see(tree):
    tree.write("seed.sql", f"insert into notes (text) values ('first ' || random()) -- {tree.id}")
    tree.up()
    before = tree.notes()
    assert not any(tree.up("--no-cache")["reused"].values())
    assert tree.notes() == before
    tree.orch("reset")
    assert tree.notes() != before


def test_a_build_that_was_killed_half_way_is_never_used(branch):
    one, two = branch(), branch()
    for tree in (one, two):
        tree.contract(seed={"run": f"python manage.py seed; echo half of {one.id}; sleep 2; python manage.py seed"})
    with subprocess.Popen([ORCH, "up", one.id], cwd=one.path, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("[prepare-fixture] half of") for line in process.stderr)
        process.kill()
    assert not two.up()["reused"]["seed"]
    assert one.up()["reused"]["seed"]
    assert one.notes() == two.notes() == ["first", "first"]
    assert len(one.objects()) == len(two.objects())
