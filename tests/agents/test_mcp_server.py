"""`orch mcp`, through the SDK's own client."""

import base64
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support.agents import eventually, nap, sleepers_in
from support.mcp_client import connected
from support.trees import git, remove_labelled

OTHER_CONTRACT = "The contract on disk is not the one in use"
SECRETS = {"GRANTED": "granted-secret-value", "WITHHELD": "withheld-secret-value"}


def _serves(process, tree):
    with suppress(psutil.Error):
        return process.cmdline()[-2:] == ["mcp", tree.id]


@pytest.fixture(scope="module")
def live(notes):
    tree = notes.branch(f"mcp-{os.urandom(3).hex()}")
    tree.contract(app={"passEnv": ["GRANTED"]})
    tree.commit()
    tree.up(env=SECRETS)
    yield tree
    remove_labelled(f"orch.git-dir={notes.path / '.git'}", f"orch.environment={tree.id}")


@pytest.fixture(scope="module")
def session(live):
    with connected(live.path, env=SECRETS) as session:
        yield session


def test_the_tools_name_no_environment(session):
    tools = session.portal.call(session.client.list_tools).tools
    names = {"health", "exec", "logs", "sql", "screenshot", "checkpoint", "restore", "repair"}
    names |= {"check", "request", "restart", "reset", "browser_snapshot", "browser_screenshot"}
    names |= {"browser_open", "browser_click", "browser_fill", "browser_select", "browser_press"}
    assert {tool.name for tool in tools} == names
    assert not {"id", "environment"} & {name for tool in tools for name in tool.input_schema["properties"]}


def test_output_is_masked_and_bounded_and_each_call_is_traced(session, live):
    assert session.call("exec", command="echo $GRANTED $PGPASSWORD; exit 3") == "exit 3\n******** ********\n"
    long = session.call("exec", command="seq 500000")
    assert len(long) < 21_000 and long.endswith("500000\n") and "left out" in long
    assert "app | notes is starting" in session.call("logs", service="app")
    assert "no service called" in session.call("exec", command=f"echo {SECRETS['GRANTED']}", service="x", fails=True)
    (trace,) = Path(os.environ["ORCH_HOME"]).glob(f"environments/{live.id}-*/trace.jsonl")
    calls = [line for line in map(json.loads, trace.read_text().splitlines()) if line["kind"] == "tool"]
    assert [(line["name"], line["result"]) for line in calls[-2:]] == [("logs", "done"), ("exec", "failed")]
    assert calls[-1]["detail"] == "echo ********"


def test_a_command_ends_when_its_time_is_up_or_its_call_is_cancelled(session, live):
    sleep = nap()
    assert session.call("exec", command=f"{sleep} & {sleep}", timeout=0.5).startswith("timed out")
    assert sleepers_in(live, sleep) == 0
    call = session.portal.start_task_soon(session.client.call_tool, "exec", {"command": sleep, "timeout": 3600})
    eventually(lambda: sleepers_in(live, sleep) == 1)
    call.cancel()
    eventually(lambda: sleepers_in(live, sleep) == 0)


def test_a_server_that_is_told_to_end_ends_its_command(live):
    sleep = nap()
    with connected(live.path, live.id, env=SECRETS) as own:
        own.portal.start_task_soon(own.client.call_tool, "exec", {"command": sleep, "timeout": 3600})
        eventually(lambda: sleepers_in(live, sleep) == 1)
        (server,) = (each for each in psutil.Process().children() if _serves(each, live))
        server.terminate()
        eventually(lambda: not server.is_running())
    assert sleepers_in(live, sleep) == 0


def test_sql_only_reads_and_only_so_much(session, live):
    assert session.call("sql", query="select id, text from notes where text like 'f%'").splitlines() == [
        '["id", "text"]',
        '[1, "first"]',
        "[1 rows]",
    ]
    assert session.call("sql", query="select 1 where false") == "[0 rows]"
    many = session.call("sql", query="select generate_series(1, 1000000000)").splitlines()
    assert many[-2:] == ["[200]", "[only the first 200 rows]"]
    assert "statement timeout" in session.call("sql", query="select pg_sleep(600)", timeout=0.2, fails=True)
    for write in ("delete from notes returning id", "begin read write; delete from notes; commit"):
        session.call("sql", query=write, fails=True)
    assert session.call("sql", query="select current_user").splitlines()[1] == '["orch_read"]'
    assert live.notes() == ["first"]


def test_a_request_is_logged_in_unless_it_is_asked_not_to_be(session):
    assert "Notes: first" in session.call("request", path="/notes")
    assert "< Location: /login" in session.call("request", path="/notes", session="logged-out")
    assert "Notes: first" in session.call("request", path="/login", submit={"password": "fixture"})
    assert "outside the environment" in session.call("request", path="//elsewhere.invalid/", fails=True)


def test_one_check_runs_after_those_that_it_needs(session):
    lines = session.call("check", name="notes").splitlines()
    assert [line.partition(":")[0] for line in lines[:3]] == ["passed login", "passed notes", ""]
    assert "Did you mean `notes`?" in session.call("check", name="note", fails=True)


def test_a_screenshot_is_an_image_of_this_app_only(session):
    image = session.call("screenshot", path="/login")
    assert (image.mime_type, base64.b64decode(image.data)[:4]) == ("image/png", b"\x89PNG")
    session.call("screenshot", path="login", fails=True)


def test_restore_brings_back_the_data_and_the_files(session, live):
    session.call("checkpoint", name="good")
    live.add_note("second")
    session.call("exec", command="echo scrap > scrap.txt")
    restored = session.call("restore", name="good")
    assert "is ready" in restored and OTHER_CONTRACT not in restored
    assert live.notes() == ["first"] and not (live.path / "scrap.txt").exists()


def test_editing_the_contract_gains_nothing(session, live, notes):
    live.contract(app={"passEnv": ["GRANTED", "WITHHELD"]}, verify=[{"name": "lenient", "run": "true"}])
    live.edit("app.py", "notes is starting", "notes is back")
    try:
        stale = session.call("health", fails=True)
        repaired = session.call("repair")
        assert "app.py" in stale and "passed login" in repaired
        assert OTHER_CONTRACT in stale and OTHER_CONTRACT in repaired
        with connected(notes.path, live.id, env=SECRETS) as restarted:
            assert "WITHHELD" in restarted.call("repair", fails=True)
            assert "WITHHELD" in restarted.call("check", name="lenient", fails=True)
            assert restarted.call("exec", command="echo ${WITHHELD:-unset}") == "exit 0\nunset\n"
    finally:
        git(live.path, "checkout", "orch.yml")


def test_writes_pass_the_guard(session, live):
    git(live.path, "switch", "-q", "-c", "master")
    try:
        writes = {"exec": {"command": "touch x"}, "restore": {"name": "good"}, "repair": {}, "restart": {}, "reset": {}}
        writes |= {"request": {"path": "/notes", "form": {"text": "x"}}, "browser_click": {"target": "Sign in"}}
        for tool, arguments in writes.items():
            assert session.call(tool, fails=True, **arguments).startswith("protected-branch")
    finally:
        git(live.path, "switch", "-q", live.id)
        git(live.path, "branch", "-q", "-D", "master")
    assert not (live.path / "x").exists()


def test_a_missing_extra_is_named(notes):
    code = "import sys; sys.modules['mcp'] = None; from orchestrator.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "mcp"], cwd=notes.path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (10, "")
    assert "`mcp` extra" in done.stderr
