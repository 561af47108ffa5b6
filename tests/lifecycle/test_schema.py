"""The schema is judged by what is in the database, whoever put it there."""

from support.trees import container_ids, git, statuses


def test_migrating_by_hand_neither_hides_a_stale_schema_nor_strands_the_branch(tree):
    database = container_ids(tree.up())["db"]
    tree.add_note("mine")
    tree.write("migrations/002_more.sql", "alter table notes add colour text")
    tree.sh("python manage.py migrate")
    tree.write("migrations/002_more.sql", "alter table notes add priority int")
    error = tree.up(code=17)["error"]
    assert "column notes.priority is missing" in error["message"]
    assert "before-reset" in error["repair"]

    tree.sql("alter table notes add priority text")
    assert "is `text`, not `integer`" in tree.health(code=17)["error"]["message"]
    tree.sql("alter table notes alter priority type int using null")
    assert any("column notes.colour" in note for note in tree.health()["notes"])

    # As after a rebase: the same change under another number, which the tool would apply again.
    git(tree.path, "add", "-A")
    git(tree.path, "mv", "migrations/002_more.sql", "migrations/003_more.sql")
    assert "works on a new database" in tree.up(code=13)["error"]["message"]
    tree.sql("update applied set name = '003_more.sql' where name = '002_more.sql'")
    assert container_ids(tree.up())["db"] == database

    tree.sql("alter table notes drop priority; delete from applied where name = '003_more.sql'")
    assert statuses(tree.health(code=17))["migrations"] == "failed"
    tree.up()
    assert tree.sql("select text from notes where priority is null order by id") == ["first", "mine"]


def test_a_migration_that_fails_from_nothing_never_reaches_the_data(tree):
    tree.contract(migrate={"snapshot": False})
    tree.up()
    tree.sql("create table by_hand (id int)")
    tree.write("migrations/002_tags.sql", "create table tags (name text)")
    tree.write("migrations/003_index.sql", "create index on by_hand (id)")
    assert "002_tags.sql" in tree.health(code=17)["error"]["message"]
    assert "003_index.sql" in tree.up(code=13)["error"]["message"]
    assert tree.sql("select to_regclass('tags')") == [None]

    tree.write("migrations/003_index.sql", "create unique index on tags (name)")
    tree.up()
    tree.sql("drop index tags_name_idx")
    assert "unique index on tags" in tree.health(code=17)["error"]["message"]
    assert not any("scratch" in name for _, name in tree.objects())


def test_init_scripts_count_in_every_database(tree):
    script = "create database reports;\n\\c reports\ncreate table totals (id int{});"
    tree.write("init.sql", script.format(""))
    tree.contract(database={"init": {"10.sql": "init.sql"}})
    tree.up()
    tree.write("init.sql", script.format(", sum int"))
    assert "init scripts" in tree.health(code=17)["error"]["message"]
    assert "column totals.sum in the database reports is missing" in tree.up(code=17)["error"]["message"]
    tree.orch("psql", "--", "-d", "reports", "-c", "alter table totals add sum int")
    assert any("init scripts have changed" in note for note in tree.health()["notes"])


def test_a_seed_runs_once_and_a_changed_one_is_named(tree):
    seed = {"run": "python manage.py seed", "inputs": ["manage.py", "pg.py", "seed.sql"]}
    tree.contract(seed=None, verify=[{"name": "login", "http": {"path": "/login", "form": {"password": "fixture"}}}])
    assert tree.up()["inputs"]["seed"] is None
    tree.add_note("mine")
    tree.contract(seed=seed)
    assert "seed has not run" in tree.health(code=17)["error"]["message"]
    seeded_by = tree.up()["inputs"]["seed"]

    tree.write("seed.sql", "insert into notes (text) values ('other'); alter table notes alter text drop not null")
    for receipt in (tree.up(), tree.health()):
        assert any("python manage.py seed" in note for note in receipt["notes"])
        assert receipt["inputs"]["seed"] == seeded_by
    assert tree.notes() == ["mine", "first"]

    # What the seed does to the schema is the same in any new environment.
    assert tree.json("reset")["inputs"]["seed"] != seeded_by
    assert tree.health()["notes"] == []
