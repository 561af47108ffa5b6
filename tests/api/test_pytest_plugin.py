"""Real pytest runs in a worktree of the notes app. The plugin is found by its entry point."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from support.trees import labelled, remove_labelled

PYTEST = [sys.executable, "-m", "pytest", "-q", "--strict-markers", "-p", "no:cacheprovider"]

DATA_TESTS = """
import pytest, requests

def notes(database):
    return [text for (text,) in database.execute("select text from notes order by id")]

@pytest.fixture
def own_note(orch_db):
    orch_db.execute("insert into notes (text) values ('own')")

def test_the_url_and_the_connection_are_one_environment(orch_url, orch_db):
    requests.post(f"{orch_url}/notes", data={"text": "posted"}).raise_for_status()
    assert notes(orch_db) == ["first", "posted"]

def test_data_stays_unless_asked(orch_db):
    assert notes(orch_db) == ["first", "posted"]

@pytest.mark.orch_reset
def test_the_marker_resets(orch_db):
    assert notes(orch_db) == ["first"]
    orch_db.execute("insert into notes (text) values ('marked')")

def test_the_reset_comes_first_wherever_it_is_named(own_note, orch_db, orch_reset):
    assert notes(orch_db) == ["first", "own"]

def test_that_fails(orch_url):
    assert requests.get(f"{orch_url}/a-page-in-the-log").status_code == 404
"""
WORKER_TEST = """
import os

def test_worker(orch_db, orch_environment):
    worker = os.environ["PYTEST_XDIST_WORKER"]
    orch_db.execute("insert into notes (text) values (%s)", [worker])
    assert orch_db.execute("select text from notes order by id").fetchall() == [("first",), (worker,)]
    print("used", orch_environment.id)
"""
WAITING_TEST = """
import signal, sys

signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background starts with Ctrl-C ignored.

def test_waiting(orch_environment):
    print("waiting", orch_environment.id, flush=True)
    sys.stdin.readline()
    assert orch_environment.exec("true").exit_code == 0
"""


@pytest.fixture
def project(tree):
    yield tree
    remove_labelled(f"orch.path={tree.path}")


def environments_of(tree):
    return {name[5:20] for kind, name in labelled(f"orch.path={tree.path}") if name.startswith("orch-pytest-")}


def run(tree, tests, *options):
    tree.write("test_app.py", tests)
    return subprocess.run([*PYTEST, *options], cwd=tree.path, capture_output=True, text=True).stdout


@contextmanager
def waiting_run(tree):
    """A run that is in the middle of a test, and its environment's ID."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*PYTEST, "-s"], cwd=tree.path, start_new_session=True, **pipes) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("waiting"), line + process.stdout.read()
            yield process, line.split()[1]
        finally:
            process.kill()


def test_a_project_that_uses_no_fixture_loads_nothing_more(tmp_path):
    (tmp_path / "test_plain.py").write_text(
        "import sys\n"
        "def test_plain():\n"
        "    loaded = {name for name in sys.modules if name.startswith(('orchestrator.', 'docker', 'psycopg'))}\n"
        "    assert loaded == {'orchestrator.pytest_plugin', 'orchestrator.version'}\n"
    )
    env = os.environ | {"ORCH_HOME": str(tmp_path / "home")}
    done = subprocess.run(PYTEST, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout
    assert not (tmp_path / "home").exists()


def test_fixtures_leave_the_developers_environment_alone(project):
    project.up()
    project.add_note("mine")
    before = project.objects()
    output = run(project, DATA_TESTS)
    assert "1 failed, 4 passed" in output and "FAILED test_app.py::test_that_fails" in output, output
    assert "GET /a-page-in-the-log" in output.partition("Captured app log")[2]
    assert labelled(f"orch.path={project.path}") == before
    assert project.notes() == ["first", "mine"]


def test_each_xdist_worker_has_its_own(project):
    output = run(project, WORKER_TEST, "-n", "2", "--dist", "each", "-rP")
    assert "2 passed" in output, output
    assert len(set(re.findall(r"used (\S+)", output))) == 2
    assert not environments_of(project)


def test_a_failed_up_is_explained_and_removed(project):
    project.edit("app.py", 'print("notes is starting", flush=True)', 'raise SystemExit("a planted crash")')
    output = run(project, "def test_one(orch_url): pass\ndef test_two(orch_db): pass\n")
    assert "2 errors" in output and "start-failed" in output and "| a planted crash" in output, output
    assert "orchestrator/" not in output, "a traceback through orch"
    assert not environments_of(project)
    (command,) = set(re.findall("^next: orch (.*)", output, re.MULTILINE))
    assert "a planted crash" in project.orch(*command.split()).stdout


def test_a_run_removes_what_a_killed_one_left_and_spares_a_live_one(project):
    project.write("test_app.py", WAITING_TEST)
    with ExitStack() as stack:
        live, live_id = stack.enter_context(waiting_run(project))
        killed, killed_id = stack.enter_context(waiting_run(project))
        killed.kill()
        killed.wait()
        assert environments_of(project) == {live_id, killed_id}

        later, later_id = stack.enter_context(waiting_run(project))
        assert environments_of(project) == {live_id, later_id}
        os.killpg(later.pid, signal.SIGINT)
        assert later.wait(120) == pytest.ExitCode.INTERRUPTED
        assert environments_of(project) == {live_id}

        assert "1 passed" in live.communicate("\n")[0]
    assert not environments_of(project)
