"""Reading dumps, and fitting them to another server. No engine."""

import gzip
import io
import random
import time

import pytest
from support.trees import Tree

from orchestrator import OrchError
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.data import portable, sql_script
from orchestrator.lifecycle.data.dump_file import DumpFile
from orchestrator.plan import dumps

HEADER = b"--\n-- PostgreSQL database dump\n--\n"
TRAILER = b"--\n-- PostgreSQL database dump complete\n--\n"
BAIT = b"\nDROP DATABASE x;\nALTER TABLE t OWNER TO bait;\n\\connect other\n\xff"
COMMANDS = [
    b"CREATE TABLE t (a text);",
    b"INSERT INTO t VALUES ('it''s" + BAIT + b"\\');",
    b"INSERT INTO t VALUES (E'\\'; ''\\'" + BAIT + b"\\\\');",
    b"CREATE FUNCTION f() AS $body$ $$ ';" + BAIT + b" $body$;",
    b"COMMENT ON TABLE \"a;'b\" IS -- don't;\n /* ; ' */ NULL;",
    b"SELECT a$b$c, $1 FROM t;",
]
GAPS = [b" ", b"\n", b"\n\n-- it's; a comment\n", b" /* it's\n" + BAIT + b"*/ "]
ROWS = b"it's\tDROP DATABASE x;\nALTER TABLE t OWNER TO bait;\n\\\\.\n\\.\n"


def fitted(tmp_path, content):
    (tmp_path / "dump").write_bytes(content)
    return b"".join(DumpFile.at(tmp_path / "dump", "dump").script())


@pytest.mark.parametrize("seed", range(20))
def test_text_that_looks_like_a_command_is_left_as_it_is(seed):
    chance = random.Random(seed)
    commands = chance.choices(COMMANDS, k=12)
    script = b"".join(command + chance.choice(GAPS) for command in commands) + b"\nCOPY t FROM stdin;\n" + ROWS
    found = [piece for is_command, piece in sql_script.pieces(io.BytesIO(script)) if is_command]
    assert found == [*commands, b"COPY t FROM stdin;"]
    assert b"".join(portable.script(io.BytesIO(script))) == script


def test_what_belongs_to_the_other_server_is_left_out_and_its_roles_are_made(tmp_path):
    theirs = rb"""\restrict abc
SET transaction_timeout = 0;
DROP DATABASE prod;
CREATE DATABASE prod WITH TEMPLATE = template0;
\connect prod
ALTER TABLE ONLY t
    DROP CONSTRAINT k;
GRANT CONNECT ON DATABASE prod TO nobody;
"""
    ours = b"""CREATE TABLE t (a text); ALTER TABLE t OWNER TO "Prod ""1";
GRANT SELECT ON t TO PUBLIC, Reader, pg_monitor;
CREATE POLICY p ON t TO reader, b USING (true);
DROP TABLE t;
"""
    result = fitted(tmp_path, theirs + ours)
    assert result.startswith(b"\n" * 8 + b"CREATE TABLE")
    assert result.count(b"\n") == (theirs + ours).count(b"\n")
    assert [part.split(b" SUPERUSER")[0] for part in result.split(b"CREATE ROLE ")[1:]] == [
        b'"Prod ""1"',
        b'"reader"',
        b'"b"',
    ]
    assert result.endswith(b"DROP TABLE t;\n")


def test_a_dump_is_the_same_however_it_was_saved(tmp_path):
    clean = HEADER + b"INSERT INTO t VALUES ('a\nb\r\nc');\nCOPY t FROM stdin;\n" + ROWS + TRAILER
    for saved in (clean, gzip.compress(clean), b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n")):
        assert fitted(tmp_path, saved) == clean


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"name,age\n", "neither SQL"),
        ("SELECT 1;".encode("utf-16"), "neither SQL"),
        (b"-- MySQL dump 10.13\n", "of MySQL"),
        (b"--\n-- PostgreSQL database cluster dump\n", "several databases"),
        (b"\\connect a\n\\connect b\n", "several databases"),
        (b"COPY t FROM stdin;\n1\n2\n", "cut short"),
        (b"INSERT INTO t VALUES ('a;\n", "cut short"),
        (HEADER + b"CREATE TABLE t ();\n", "cut short"),
        (gzip.compress(HEADER + TRAILER, mtime=0)[:-12], "cut short"),
        (gzip.compress(HEADER + TRAILER, mtime=0)[:-8] + bytes(8), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_whole_dump_is_refused(tmp_path, content, words):
    with pytest.raises(OrchError, match=words):
        fitted(tmp_path, content)


def test_the_fixtures_dump_is_found_from_any_worktree_and_read_once(tmp_path, monkeypatch):
    primary = Tree.repository(tmp_path / "notes")
    linked = primary.branch("linked")
    worktree = Worktree.at(linked.path)
    primary.write("committed.sql", "SELECT 1;")
    primary.commit()
    with pytest.raises(OrchError, match=r"committed\.sql, which cannot be read"):
        dumps.find(worktree, "committed.sql")

    primary.write("dump.sql", "SELECT 1;")
    shared = dumps.find(worktree, "dump.sql")
    assert shared.path == primary.path / "dump.sql"
    assert dumps.find(worktree, str(primary.path / "committed.sql")).digest == shared.digest
    linked.write("dump.sql", "SELECT 2;")
    assert dumps.find(worktree, "dump.sql").digest != shared.digest

    later = time.time_ns() + 10**10
    monkeypatch.setattr(dumps.time, "time_ns", lambda: later)
    own = dumps.find(worktree, "dump.sql")
    monkeypatch.delattr(dumps.hashlib, "file_digest")
    assert dumps.find(worktree, "dump.sql") == own
