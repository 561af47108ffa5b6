"""`import`, `export`, `seed` and `migrate`, and a dump as the fixture."""

import gzip
import io

import pytest
from support.trees import LONG

from orchestrator import OrchError

AWKWARD = "it's\nDROP DATABASE app;\r\n\\.\nALTER TABLE notes OWNER TO bait;\té"
FOREIGN = """
create database prod;
create role "Prod Owner"; create role reader;
\\connect prod
create table applied (name text); insert into applied values ('001_notes.sql');
create table notes (id serial primary key, text text not null);
insert into notes (text) values ('first'), (:'awkward');
alter table notes owner to "Prod Owner";
grant select on notes to reader;
"""
FORGET = ["-c", "drop database prod", "-c", 'drop role "Prod Owner", reader']
ROLES = "select rolname || rolsuper || rolcanlogin from pg_roles where rolname ~ 'Prod|reader|bait|loader'"


def pg_dump(environment, *options):
    dump = io.BytesIO()
    argv = ["pg_dump", "-Uapp", *options, "prod"]
    assert not environment.exec(argv, service="db", write=lambda _, piece: dump.write(piece)).exit_code
    return dump.getvalue()


def test_a_dump_of_another_server_is_imported_and_migrated_and_nothing_is_lost(tree, tmp_path):
    tree.up()
    with tree.environment() as environment:
        as_superuser = ["-v", "ON_ERROR_STOP=1", "-v", f"awkward={AWKWARD}"]
        assert not environment.psql(as_superuser, stdin=FOREIGN.encode()).exit_code
        dumps = [gzip.compress(pg_dump(environment, "--create", "--clean")), pg_dump(environment, "-Fc", "-npublic")]
        if LONG:
            dumps += [
                pg_dump(environment, option) for option in ("--inserts", "-Ft", "--use-set-session-authorization")
            ]
            dumps += [gzip.compress(dumps[1])]
        assert not environment.psql(FORGET).exit_code
        tree.add_note("mine")

        with pytest.raises(OrchError, match="could not be loaded") as failure:
            environment.import_dump(io.BytesIO(b"create table half ();\nselect * from nowhere;\n"))
        assert "undone" in failure.value.message
        assert '2: ERROR:  relation "nowhere"' in failure.value.output
    assert tree.notes() == ["first", "mine"]

    tree.write("migrations/002_done.sql", "alter table notes add done boolean default false")
    for dump in dumps:
        (tmp_path / "dump").write_bytes(dump)
        done = tree.orch("import", str(tmp_path / "dump"))
        assert "remove container" not in done.stderr
        assert tree.sql("select text from notes where not done order by id") == ["first", AWKWARD]
        assert tree.sql("select tableowner from pg_tables where tablename = 'notes'") == ["app"]
        assert tree.sql(ROLES) == ["readerfalsefalse"]

    exported = tree.json("export", str(tmp_path / "out.sql.gz"))
    assert gzip.decompress((tmp_path / "out.sql.gz").read_bytes()).count(b"DROP DATABASE app") == 1
    assert "there already" in tree.json("export", exported["path"], code=2)["error"]["message"]
    assert "does not exist" in tree.json("export", exported["path"], "--force", "-d", "no", code=17)["error"]["output"]
    assert (tmp_path / "out.sql.gz").stat().st_size == exported["bytes"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dump", "out.sql.gz"]

    tree.orch("seed")
    assert tree.notes() == ["first", AWKWARD, "first"]
    names = [each["name"] for each in tree.json("checkpoint", "--list")]
    assert names[-2:] == ["before-import", "before-seed"]
    if not LONG:
        return
    tree.orch("import", "-", "--seed", stdin=tree.orch("export", "-").stdout)
    assert tree.notes() == ["first", AWKWARD, "first", "first"]
    tree.orch("restore", "before-import")
    assert tree.notes() == ["first", AWKWARD, "first"]


def test_a_dump_as_the_fixture_is_loaded_once_for_all_worktrees(branch):
    one, other = branch(), branch()
    name = f"{one.id}.sql"
    dump = "create table old (n int); alter table old owner to prod;\ncopy old from stdin;\n{}\n\\.\n"
    one.write(name, dump.format(7))
    for tree in (one, other):
        tree.contract(database={"dump": name}, seed=None)
        tree.write("migrations/002_old.sql", "insert into notes (text) select 'first ' || n from old")
    assert not one.up()["reused"]["cluster"]
    assert other.up()["reused"].items() >= {"cluster": True, "migrate": True}.items()
    assert other.notes() == ["first 7"]
    if LONG:
        one.write(name, dump.format(8))
        assert any("dump" in note for note in other.up()["notes"])
        other.orch("reset")
        assert other.notes() == ["first 8"]
