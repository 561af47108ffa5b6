"""A fixture step that needs a real secret gets it, in the environment and not in a cache."""

import hashlib

DIGEST = hashlib.sha256(b"canary-admin").hexdigest()


def give_secret(tree):
    tree.write(".env", "ADMIN_PASSWORD=canary-admin\n")
    tree.contract(app={"env_file": ".env"})


def test_a_seed_hashes_the_real_secret_while_migrate_is_still_cached(tree):
    give_secret(tree)
    digest = "hashlib.sha256(os.environb[b'ADMIN_PASSWORD']).hexdigest()"
    store = f"pg.query(\"insert into notes (text) values ('%s')\" % {digest})"
    tree.write("store.py", f"import hashlib, os, pg\n{store}\n")
    tree.contract(seed={"run": "python manage.py seed && python store.py", "inputs": ["*.py", "seed.sql"]})
    notes = " ".join(tree.up()["notes"])
    assert "`seed` runs in each environment" in notes
    assert "`migrate` runs" not in notes
    assert tree.notes() == ["first", DIGEST]


def test_a_step_that_fails_on_a_stand_in_runs_with_the_real_value(tree):
    give_secret(tree)
    demand = f"hashlib.sha256(os.environb[b'ADMIN_PASSWORD']).hexdigest() == '{DIGEST}' or sys.exit(1)"
    tree.edit("manage.py", "import sys\n", f"import hashlib, os, sys\n{demand}\n")
    assert "it failed with stand-ins for ADMIN_PASSWORD" in " ".join(tree.up()["notes"])
