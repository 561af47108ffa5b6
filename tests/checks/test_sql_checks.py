import time
import tracemalloc
from contextlib import closing

import docker
import psycopg
import pytest
from support.site import check, target

from orchestrator.checks.runner import Checker
from orchestrator.core.settings import Settings

pytestmark = pytest.mark.engine

AWKWARD = "x'); drop table notes; -- 100%"


@pytest.fixture(scope="module")
def connect():
    with closing(docker.from_env()) as client:
        container = client.containers.run(
            Settings.load().images.get("postgres:17", "postgres:17"),
            environment={"POSTGRES_PASSWORD": "fixture", "POSTGRES_INITDB_ARGS": "--no-sync"},
            ports={"5432/tcp": ("127.0.0.1", None)},
            detach=True,
        )
        try:
            container.reload()
            url = f"postgresql://postgres:fixture@127.0.0.1:{container.ports['5432/tcp'][0]['HostPort']}/postgres"
            with _first_connection(url) as connection:
                connection.execute("create table notes (id serial, body text)")
                connection.execute("insert into notes (body) values ('3.10'), (%s)", [AWKWARD])
            yield lambda: psycopg.connect(url, autocommit=True)
        finally:
            container.remove(force=True, v=True)


def _first_connection(url):
    for _ in range(1200):
        try:
            return psycopg.connect(url)
        except psycopg.OperationalError:
            time.sleep(0.1)
    return psycopg.connect(url)


@pytest.fixture
def run(connect, tmp_path):
    with Checker(target(tmp_path, connect=connect, variables={"ONE": "1"})) as checker:
        yield lambda query, rest="": checker.run(check(f"sql: |\n  {query}\n{rest}"))


@pytest.mark.parametrize(
    ("query", "expect", "passes"),
    [
        ("select count(*) from notes;", "{value: 2}", True),
        ("select count(*) from notes", "{value: 3}", False),
        ("select 1.00", "{value: 1}", True),
        ("select 0.1::float8", "{value: 0.1}", True),
        ("select body from notes where id = 1", "{value: 3.10}", True),
        ("select body from notes where id = 1", "{value: 3.1}", False),
        ("select true", "{value: true}", True),
        ("select false", "{value: true}", False),
        ("select null", "{value: null}", True),
        ("select 0", "{value: null}", False),
        ("select 1 where false", "{value: null}", False),
        ("select 1 from notes", "{value: 1}", False),
        ("select date '2024-02-01'", "{value: 2024-02-01}", True),
        ("""select '{"a": [1, "b"]}'::jsonb""", "{value: {a: [1, b]}}", True),
        ("select 5", "{min: 5, max: 5}", True),
        ("select 5", "{min: 6}", False),
        ("select 5", "{max: 4}", False),
        ("select 'five'", "{min: 1}", False),
        ("select 1 where false", "{rows: 0}", True),
        ("select * from notes", "{rows: 1}", False),
        ("select * from notes where body like '%100%'", "{text: drop table, absent: 3.10}", True),
        ("select * from notes", "{text: nowhere}", False),
        ("select count(*) from notes", "{}", True),
        ("select count(*) from notes where false", "{}", False),
        ("select false", "{}", False),
        ("select 1 where false", "{}", False),
        ("select $$it's$$ || '$${ONE}' -- ${unknown}", """{value: "it's$${ONE}"}""", True),
        ("select id from notes where id = ${ONE} and id = '${ONE}'", "{value: '${ONE}'}", True),
        ("select generate_series(1, 100000)", "{text: 1}", False),
    ],
)
def test_expectations(run, query, expect, passes):
    outcome = run(query, f"expect: {expect}")
    assert outcome.passed == passes, outcome.summary
    assert "query failed" not in outcome.summary


@pytest.mark.parametrize(
    "query",
    [
        "delete from notes returning 1",
        "with gone as (delete from notes returning 1) select count(*) from gone",
        "commit; delete from notes; select 1",
        "set transaction read write",
        "select set_config('transaction_read_only', 'off', true)",
        "do $$ begin commit; delete from notes; end $$",
        "select nextval('notes_id_seq')",
    ],
)
def test_a_query_cannot_write(run, query):
    assert not run(query).passed
    assert run("select count(*) = 2 and (select last_value from notes_id_seq) = 2 from notes").passed


@pytest.mark.parametrize("condition", ["= ${body}", "= '${body}'", "like '%${body}%'", r"|| E'\n' = E'${body}\n'"])
def test_a_captured_value_is_a_parameter(run, condition):
    captured = run("select id, body from notes where id = 2", "capture: {body: {column: body}}")
    assert captured.summary == "returned 2 | ${body}"
    assert "drop" not in captured.evidence
    assert run(f"select id from notes where body {condition}", "expect: {value: 2}").passed


def test_errors_and_timeouts_are_outcomes(run):
    assert run("select * from nowhere").summary == 'the query failed: relation "nowhere" does not exist'
    assert run("select 1; select 2").summary == "a check must be one statement that returns rows"
    assert run("select pg_sleep(60)", "timeout: 200ms").summary == "timed out after 0.2s"
    assert run("select current_setting('statement_timeout')::interval between '1s' and '30s'").passed


@pytest.mark.parametrize(
    "query",
    [
        "select repeat('x', 60000000)",
        "/* ; */ with it as (select repeat('x', 60000000)) table it; -- ;",
        "select repeat('x', 1000000) from generate_series(1, 5000)",
    ],
)
def test_a_large_answer_is_refused_without_being_held(run, query):
    tracemalloc.start()
    try:
        outcome = run(query)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert outcome.summary.startswith("returned over 16 MB")
    assert peak < 40_000_000


def test_the_size_limit_leaves_answers_as_they_are(run):
    assert run("show transaction_read_only").summary == "returned on"
    assert run("select 1 as a, ';{}' as a -- note").summary == "returned 1 | ;{}"
    assert "id\n2\n1\n" in run("select id from notes order by id desc;").evidence
