"""The commands of daily use, on one environment."""

import io
import os
import pty
import signal
import subprocess
import sys
import urllib.request

import pytest
from dotenv import dotenv_values
from support.trees import ORCH

from orchestrator.core import concurrency

AWKWARD = 'it\'s "quoted"\nand $(split) \\ é'


@pytest.fixture(scope="module")
def live(notes):
    tree = notes.branch("daily")
    tree.contract(
        app={"environment": {"AWKWARD": AWKWARD, "DB_HOST": "${PGHOST}", "PGSSLMODE": None}},
        migrate={"snapshot": False},
    )
    tree.up()
    yield tree
    tree.orch("down", tree.id)


def in_terminal(tree, *arguments, typed=b""):
    ours, theirs = pty.openpty()
    with subprocess.Popen([ORCH, *arguments], cwd=tree.path, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        seen = b""
        try:
            while piece := os.read(ours, 4096):
                seen += piece
                if typed and b"? " in seen:
                    os.write(ours, typed)
                    typed = b""
        except OSError:  # The other side has closed.
            os.close(ours)
    return process.returncode, seen.decode()


def test_exec_passes_on_streams_and_exit_codes(live):
    done = live.orch("exec", "--", "sh", "-c", "tr a-z A-Z; echo oops >&2; exit 7", stdin="piped", code=7)
    assert (done.stdout, done.stderr) == ("PIPED", "oops\n")
    assert live.orch("exec", "-e", live.id, "--", "printf", "%s", "$(id) --json").stdout == "$(id) --json"
    assert live.orch("exec", "--", "no-such-program", code=None).returncode in (126, 127)
    assert "no service called web" in live.orch("exec", "-s", "web", "--", "true", code=125).stderr
    live.orch("exec", live.id, code=125)


def test_a_timeout_ends_the_command_and_its_children(live, tmp_path):
    live.orch("exec", "--timeout", "0.5", "--", "sh", "-c", "sleep 321 & sleep 321", code=124)
    assert "321" not in live.sh("cat /proc/[0-9]*/cmdline")
    # The pipes close, and so `orch` returns here, only when the child in the background has ended too.
    live.orch("run", "--timeout", "0.5", "--", "sh", "-c", "sleep 321 & sleep 321", code=124)


def test_a_terminal_gets_a_terminal_and_live_progress(live):
    code, seen = in_terminal(
        live, "exec", "--", "sh", "-c", 'test -t 0 && printf "name? " && read x && echo "hi $x"', typed=b"you\r"
    )
    assert (code, seen.split()[-2:]) == (0, ["hi", "you"])
    code, seen = in_terminal(live, "health")
    assert code == 0
    assert "✓" in seen
    assert seen.endswith("isolation=verified cleanupScope=task-only\r\n")
    assert "\x1b" not in live.orch("health").stderr


def test_shell_and_a_free_port(live):
    assert live.orch("shell", stdin="ls app.py; exit 3", code=3).stdout == "app.py\n"
    script = "import os, socket; socket.create_server(('127.0.0.1', int(os.environ['PORT'])))"
    live.orch("run", "--", sys.executable, "-c", script)


def test_a_pipe_gets_the_very_bytes_and_a_terminal_no_secret(live):
    password = live.json("env")["PGPASSWORD"]
    data = bytes(range(256)) + password.encode()
    assert subprocess.check_output([ORCH, "exec", "--", "cat"], cwd=live.path, input=data) == data
    query = f"select '{password}'"
    assert live.orch("psql", "--", "-Atc", query).stdout == f"{password}\n"
    assert in_terminal(live, "psql", "-c", query, "--", "-At") == (0, "********\r\n")
    assert in_terminal(live, "exec", "--", "printenv", "PGPASSWORD") == (0, "********\r\n")


def test_env_gives_the_same_working_values_in_each_form(live):
    variables = live.json("env")
    assert (variables["AWKWARD"], variables["DB_HOST"]) == (AWKWARD, "127.0.0.1")
    assert "PGSSLMODE" not in variables
    assert urllib.request.urlopen(variables["APP_URL"]).status == 200
    assert dotenv_values(stream=io.StringIO(live.orch("env", "--format", "dotenv").stdout)) == variables
    script = live.orch("env").stdout + 'printf %s "$AWKWARD"'
    assert subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout == AWKWARD


def test_run_and_its_scratch_database(live):
    script = "import pg; pg.query(\"update notes set text = text || '!'\"); print(*pg.query('select text from notes'))"
    assert live.orch("run", "--", sys.executable, "-c", script).stdout == "first!\n"
    before = live.objects()
    assert live.orch("run", "--scratch-db", "--", sys.executable, "-c", script).stdout == "first!\n"
    assert (live.notes(), live.objects()) == (["first!"], before)
    live.orch("run", "--", "sh", "-c", "exit 9", code=9)
    live.orch("run", "--", "no-such-program", code=127)


def test_psql_and_its_read_only_role(live):
    assert live.orch("psql", "--", "-At", stdin="select current_user;").stdout == "app\n"
    assert "first" in live.orch("psql", "--read-only", "-c", "table notes").stdout
    done = live.orch(
        "psql", "--read-only", "-c", "set default_transaction_read_only = off", "-c", "delete from notes", code=1
    )
    assert "permission denied" in done.stderr


def test_cp_in_and_out(live, tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    (tmp_path / "in/deep/a b.bin").write_bytes(bytes(range(256)))
    live.orch("cp", str(tmp_path / "in"), "app:/tmp")
    live.orch("cp", live.id, "app:/tmp/in", str(tmp_path / "out"))
    assert (tmp_path / "out/deep/a b.bin").read_bytes() == bytes(range(256))
    live.orch("cp", ":seed.sql", str(tmp_path))
    assert (tmp_path / "seed.sql").read_text() == (live.path / "seed.sql").read_text()
    live.orch("cp", "app:absent", str(tmp_path), code=2)
    live.orch("cp", "a", "b", code=2)


def test_cp_does_not_write_to_main(live, notes):
    assert live.json("cp", "app:seed.sql", str(notes.path / "x.sql"), code=4)["error"]["code"] == "protected-branch"


def test_logs_follow_all_services(live):
    url = live.json("env")["APP_URL"]
    with subprocess.Popen([ORCH, "logs", "-f"], cwd=live.path, stdout=subprocess.PIPE, text=True) as process:
        roles = set()
        for line in process.stdout:
            roles.add(line.split()[0])
            if "notes is starting" in line:
                urllib.request.urlopen(f"{url}/while-following")
            if "GET /while-following" in line:
                roles.add("followed")
            if roles == {"app", "db", "followed"}:
                process.send_signal(signal.SIGINT)
                break
        process.stdout.read()
    assert process.returncode == 130


def test_ls_open_and_completion(live):
    url = live.health()["resources"]["urls"]["app"]
    (row,) = (each for each in live.json("ls") if each["environmentId"] == live.id)
    assert [row[name] for name in ("status", "branch", "url", "unsaved")] == ["ready", "daily", url, 1]
    assert live.orch("open", "--path", "/notes", env={"BROWSER": "true"}).stdout == f"{url}/notes\n"
    assert "_ORCH_COMPLETE" in live.orch("completion", "bash").stdout
    words = {"_ORCH_COMPLETE": "bash_complete", "COMP_WORDS": "orch down dai", "COMP_CWORD": "2"}
    assert live.orch(env=words).stdout == "plain,daily\n"


def test_a_debugger_is_attached_to_and_restart_and_migrate_do_their_part_again(tree):
    tree.edit(
        "app.py", "    def do_GET(self):\n", "    def do_GET(self):\n        if self.path == '/stop': breakpoint()\n"
    )
    tree.up()
    ours, theirs = pty.openpty()
    seen = b""

    def until(text):
        nonlocal seen
        while text not in seen:
            seen += os.read(ours, 4096)

    with subprocess.Popen([ORCH, "attach"], cwd=tree.path, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        try:
            until(b"notes is starting")
            url = tree.json("env")["APP_URL"]
            page = concurrency.spawn(lambda: urllib.request.urlopen(f"{url}/stop").read())
            until(b"(Pdb)")
            os.write(ours, b"p self.path.upper()\nc\n")
            until(b"'/STOP'")
            assert b"Sign in" in page.result()
            os.write(ours, b"\x03")
            assert process.wait() == 0
        finally:
            process.kill()
            os.close(ours)
    tree.health()

    assert "no service called web" in tree.json("restart", "-s", "web", code=2)["error"]["message"]
    tree.orch("restart")
    assert tree.orch("logs", "-s", "app").stdout.count("notes is starting") == 2
    assert "$ python manage.py migrate" in tree.orch("migrate").stderr
