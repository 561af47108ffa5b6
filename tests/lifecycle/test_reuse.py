"""With no `inputs`, a snapshot is reused for as long as what its step read is the same, and never for longer."""

import random
import shlex
import shutil
from contextlib import closing
from itertools import takewhile

import pytest
from support.trees import LONG, NOTES, Tree, git

from orchestrator import Environment
from orchestrator.core import cache
from orchestrator.lifecycle.data import schema
from orchestrator.lifecycle.data.early_start import EarlyStart
from orchestrator.plan.keys import CacheKeys

pytestmark = pytest.mark.engine
SHELF = NOTES.with_name("shelf")


def repository(path):
    tree = Tree.repository(path, SHELF)
    shutil.copy(NOTES / "pg.py", path / "vendor")
    tree.commit()
    return tree


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    tree = repository(tmp_path_factory.mktemp("reuse") / "shelf")
    fixture_of(tree.branch("first"))
    return tree


def fixture_of(tree, **options):
    """The receipt of a new environment, and its schema and rows."""
    with tree.environment() as environment:
        try:
            receipt = environment.up(**options)
            volumes = environment.handle.inventory().of("volume")
            assert receipt.resources.volumes == sorted(each.name for each in volumes)
            with environment.connect() as connection:
                (catalog,) = connection.execute(schema._query()).fetchone()
                columns = "select table_name, column_name from information_schema.columns where table_schema = 'public'"
                order = connection.execute(f"{columns} order by table_name, ordinal_position").fetchall()
                rows = {table: connection.execute(f"table {table}").fetchall() for table, _ in order}
        finally:
            environment.down()
    return receipt, {"schema": catalog, "order": order, "rows": rows}


def titles(data):
    return [row[1] for row in data["rows"]["books"]]


def test_a_page_that_no_step_reads_costs_no_step(shelf):
    tree = shelf.branch("page")
    tree.edit("pages/index.html", "Shelf", "The Shelf")
    receipt, data = fixture_of(tree)
    assert (all(receipt.reused.values()), receipt.reasons, receipt.notes) == (True, {}, [])
    assert titles(data) == ["On rivers"]


def test_a_file_that_a_step_only_copies_counts_as_read_also_beside_an_installed_folder(shelf):
    tree = shelf.branch("copied")
    load = "from pg import query; query(f\"update books set title = '{open('/tmp/title').read()}'\")"
    seed = f"python -m framework seed && cp pages/title.html /tmp/title && python -c {shlex.quote(load)}"
    tree.contract(seed={"run": seed}, app={"volumes": ["/workspace/node_modules"]})
    for title in ("One", "Two"):
        tree.write("pages/title.html", title)
        receipt, data = fixture_of(tree)
        assert titles(data) == [title]
    assert receipt.reasons == {"seed": "it reads pages/title.html, which has changed"}


def test_after_a_view_migrate_runs_on_top_and_the_seed_is_saved_when_it_is_asked_for_again(shelf):
    tree = shelf.branch("view")
    tree.edit("shelf/views.py", "Hello", "Welcome")
    receipt, data = fixture_of(tree)
    assert receipt.reasons == {
        "migrate": "it reads shelf/views.py, which has changed; it started from the snapshot of all its migrations",
        "seed": "it reads shelf/views.py, which has changed",
    }
    assert titles(data) == ["On rivers"]
    assert list(fixture_of(tree)[0].reasons) == ["seed"]
    assert all(fixture_of(tree)[0].reused.values())


def test_a_new_migration_runs_on_the_others_unless_their_code_has_changed(shelf):
    tree = shelf.branch("migration")
    tree.write("migrations/020_year.py", "SQL = 'alter table books add year int'")
    receipt, data = fixture_of(tree)
    assert receipt.reasons["migrate"] == "migrations/020_year.py is new; it started from the snapshot of the other 1"
    assert data["rows"]["books"] == [(1, "On rivers", None)]

    tree.edit("shelf/columns.py", "100", "200")
    receipt, data = fixture_of(tree)
    assert receipt.reasons["migrate"] == "it reads shelf/columns.py, which has changed; it started from nothing"
    assert "varying(200)" in data["schema"]


def test_code_that_turns_out_to_write_as_it_is_loaded_sends_migrate_back_to_nothing(shelf):
    tree = shelf.branch("writes")
    tree.write("shelf/views.py", "from pg import query\nMADE = query('create table if not exists visits (n int)')")
    tree.edit("seed.py", "from pg", "import shelf.views\nfrom pg")
    receipt, data = fixture_of(tree)
    assert receipt.reasons["migrate"].endswith("it started from nothing")
    assert (titles(data), data["rows"]["visits"]) == (["On rivers"], [])
    tree.write("shelf/views.py", "MADE = None")
    assert "visits" not in fixture_of(tree)[1]["rows"]


def test_a_live_environment_minds_only_the_files_that_made_its_schema_and_rows(shelf):
    tree = shelf.branch("live")
    tree.up()
    tree.edit("shelf/views.py", "Hello", "Good day")
    assert tree.up()["notes"] == []
    tree.write("data/b.txt", "lakes")
    assert "The seed" in tree.up()["notes"][0]
    tree.edit("shelf/columns.py", "100", "200")
    assert "title is `character varying(100)" in tree.up(code=17)["error"]["message"]
    tree.orch("down", tree.id)


def test_data_that_an_early_app_has_touched_before_the_seed_ended_is_made_again(shelf):
    tree = shelf.branch("early")
    tree.contract(app={"command": "python eager.py"}, seed={"run": "sleep $(cat pause) && python -m framework seed"})
    tree.write("pause", "0")
    serve = (
        """pg.query("insert into books (title) values ('app')")\nrunpy.run_module('http.server', run_name='__main__')"""
    )
    tree.write("eager.py", f"import pg, runpy\n{serve}")
    events = []

    def before_the_start_phase():
        return [each.message for each in takewhile(lambda each: each.kind != "start" or each.phase != "start", events)]

    with closing(Environment(tree.id, folder=tree.path, listener=events.append)) as environment:
        environment.up()
        environment.down()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(EarlyStart, "_key", "staged")
            cache.keep_verdict("staged", "1")
            tree.write("pause", "4")
            events.clear()
            environment.up()
            assert "Waiting for app" in before_the_start_phase()
            assert tree.sql("select title from books order by id") == ["On rivers", "app"]
            assert cache.verdict("staged") == "0.4"
        environment.down()


def test_the_next_day_only_the_seed_runs(shelf, monkeypatch):
    monkeypatch.setattr(CacheKeys, "day", "2999-01-01")
    receipt, _ = fixture_of(shelf.branch("tomorrow"))
    assert receipt.reasons == {"seed": "seeds use the clock, and the date has changed"}


def change(tree, chance, word):
    """One thing that a branch does."""

    def pick(folder):
        return chance.choice(sorted((tree.path / folder).iterdir())[1:] or [None])

    number = chance.randrange(11, 99)
    column = f"SQL = 'alter table books add {word} int'"
    new = {"migrations": f"migrations/0{number}_{word}.py", "data": f"data/b{number}{word}.txt"}
    match chance.choice(["add", "add", "edit", "rename", "delete", "module", "module", "seed", "page"]):
        case "module":
            name, line = chance.choice(
                [
                    ("views", f"GREETING = '{word}'"),
                    ("titles", f"PREFIX = '{word}'"),
                    ("columns", f"TITLE = 'char({number})'"),
                ]
            )
            tree.write(f"shelf/{name}.py", line)
        case "seed":
            tree.write(
                "seed.py",
                (tree.path / "seed.py").read_text() + f"query(\"update books set title = '{word}' where id = 1\")\n",
            )
        case "page":
            tree.write(chance.choice(["pages/index.html", f"pages/{word}.html"]), f"Shelf {word}")
        case verb:
            folder = chance.choice(sorted(new))
            content = column if folder == "migrations" else word
            old = pick(folder)
            if verb == "add" or not old:
                tree.write(new[folder], content)
            elif verb == "edit":
                old.write_text(content)
            elif verb == "rename":
                old.rename(tree.path / new[folder])
            else:
                old.unlink()


@pytest.mark.parametrize("seed", range(8) if LONG else [0])
def test_whatever_branches_do_a_new_environment_equals_one_built_from_nothing(shelf, tmp_path, seed):
    chance = random.Random(seed)
    plain = repository(tmp_path / "plain")
    tips = ["main"]
    for step in range(15 if LONG else 5):
        name = f"random-{seed}-{step}"
        tree = shelf.branch(name)
        git(tree.path, "reset", "-q", "--hard", chance.choice(tips[-2:]))
        for count in range(chance.choice([1, 1, 2, 3])):
            change(tree, chance, f"w{seed}_{step}_{count}")
        tree.commit()
        tips.append(name)
        git(plain.path, "fetch", "-q", str(shelf.path), name)
        other = plain.branch(name)
        git(other.path, "reset", "-q", "--hard", git(plain.path, "rev-parse", "FETCH_HEAD"))
        _, wanted = fixture_of(other, no_cache=True)
        for _ in range(chance.choice([1, 1, 2])):
            receipt, data = fixture_of(tree)
            assert data == wanted, (git(tree.path, "log", "--stat", "main.."), receipt.reasons)
