import os
import random
import signal
import socket
import subprocess
import sys
import termios
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest
from support.observer import capture, observer

from orchestrator.core.errors import OrchError
from orchestrator.core.output import Output
from orchestrator.runtime.docker.backlog import IN_MEMORY
from orchestrator.runtime.docker.commands import end, execute

every_way = pytest.mark.parametrize("connection", ["unix", "tcp", "tls", "ssh"], indirect=True)


def streams(connection, container, script, **options):
    seen = {1: bytearray(), 2: bytearray()}
    output = execute(connection, container, ["sh", "-c", script], write=lambda n, data: seen[n].extend(data), **options)
    return output.exit_code, bytes(seen[1]), bytes(seen[2])


@every_way
def test_streams_stay_apart_and_output_after_the_end_of_input_arrives(connection, container):
    script = "cat; sleep 0.1; echo late >&2; exit 7"
    assert streams(connection, container, script, stdin=b"\0\xff\r\n") == (7, b"\0\xff\r\n", b"late\n")


@every_way
def test_large_input_and_output_flow_at_once(connection, container):
    data = random.Random(0).randbytes(12_000_000)
    assert streams(connection, container, "cat", stdin=data) == (0, data, b"")


@every_way
def test_a_command_may_leave_its_input_unread(connection, container):
    assert streams(connection, container, "head -c 3", stdin=b"abc" * 3_000_000) == (0, b"abc", b"")


@every_way
def test_threads_share_a_connection(connection, container):
    with ThreadPoolExecutor(6) as pool:
        outputs = pool.map(lambda n: capture(connection, container, ["sh", "-c", f"echo {n}; exit {n}"]), range(6))
    assert list(outputs) == [Output(n, f"{n}\n") for n in range(6)]


@every_way
def test_a_timeout_ends_the_command(connection, container, processes):
    output = capture(connection, container, ["sleep", "600"], timeout=0)
    assert output == Output(124, timed_out=True)
    assert processes() == []


def test_a_stalled_reader_neither_holds_the_command_up_nor_loses_its_end(connection, container, processes, eventually):
    data = random.Random(0).randbytes(IN_MEMORY + 16_000_000)
    seen = bytearray()

    def write(_, piece):
        if not seen:
            eventually(lambda: processes() == [])
        seen.extend(piece)

    assert execute(connection, container, ["cat"], stdin=data, write=write) == Output(0)
    assert sha256(seen).digest() == sha256(data).digest()


STALLED_READER = """
import sys
from orchestrator.runtime.docker.commands import OrchError, execute
from orchestrator.runtime.docker.connection import Connection, Endpoint
command = ["sh", "-c", "head -c 90000000 /dev/zero; exec sleep 605"]
try:
    execute(Connection(Endpoint.current()), sys.argv[1], command, write=lambda *_: sys.stdin.read())
except OrchError as error:
    print(error.code, error.message)
"""


def test_output_that_a_stalled_reader_has_no_room_for_is_an_error(container, processes, eventually, tmp_path):
    small_disk = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs -o size=80m tmp "$TMPDIR"; exec "$@"', "sh"]
    command = [*small_disk, sys.executable, "-c", STALLED_READER, container]
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as reader:
        eventually(lambda: processes() == ["sleep 605"])
        said, _ = reader.communicate()
    assert said.startswith("disk-full The command's output is incomplete")
    assert processes() == []


def test_a_timeout_ends_a_command_that_floods(connection, container, processes):
    assert execute(connection, container, ["yes"], timeout=0.2, write=lambda *_: None).timed_out
    assert processes() == []


@pytest.mark.parametrize("content", [b"", b"line\n" * 50_000], ids=["empty", "large"])
def test_input_from_a_plain_file(connection, container, tmp_path, content):
    (tmp_path / "input").write_bytes(content)
    with (tmp_path / "input").open("rb") as file:
        assert streams(connection, container, "cat", stdin=file.fileno()) == (0, content, b"")


def test_empty_or_absent_input_ends_at_once_and_open_input_holds_nothing_up(connection, container):
    assert capture(connection, container, ["cat"], stdin=b"") == Output(0)
    assert capture(connection, container, ["cat"]) == Output(0)
    silent, other = socket.socketpair()
    with silent, other:
        assert capture(connection, container, ["true"], stdin=silent.fileno()) == Output(0)


def test_variables_user_and_folder(connection, container):
    script = 'echo "$A|$UID|$PWD|$ORCH_EXEC"'
    options = {"variables": {"A": "é $B=\n'"}, "user": "1234", "workdir": "/bin", "tag": "mine"}
    assert capture(connection, container, ["bash", "-c", script], **options).text == "é $B=\n'|1234|/bin|mine\n"


def test_the_exit_code_waits_for_a_command_that_closed_its_output(connection, container):
    assert streams(connection, container, "exec >&- 2>&-; sleep 0.2; exit 3") == (3, b"", b"")


def test_a_command_that_is_not_there(connection, container):
    output = capture(connection, container, ["no-such-program"])
    assert output.exit_code in (126, 127)
    assert "no-such-program" in output.text


def test_a_container_that_is_not_there(connection):
    with pytest.raises(OrchError, match="No such container: absent") as caught:
        capture(connection, "absent", ["true"])
    assert caught.value.code == "engine-failed"


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("user", ["", "1234"])
@pytest.mark.parametrize(
    "script",
    [
        "(env -i /bin/sleep 600 &); (setsid sleep 600 &); setsid env -i /bin/sleep 600 & echo go; wait",
        "exec env -i /bin/sh -c '/bin/sleep 600 & echo go; wait'",
        "yes",
    ],
    ids=["scattered children", "cleared its own environment", "floods"],
)
def test_an_interrupt_ends_all_descendants(connection, container, processes, script, user):
    with pytest.raises(KeyboardInterrupt):
        execute(connection, container, ["sh", "-c", script], user=user, write=interrupt)
    assert processes() == []


def test_a_command_that_ignores_sigterm_and_keeps_forking_is_killed(connection, container, processes):
    script = "trap '' TERM; echo go; while :; do sleep 600 & sleep 0.1; done"
    with pytest.raises(KeyboardInterrupt):
        execute(connection, container, ["sh", "-c", script], write=interrupt)
    assert processes() == []


def test_end_lets_a_command_tidy_up_and_spares_the_others(connection, container, processes, eventually):
    tidy = ["sh", "-c", "trap 'echo tidied; exit 9' TERM; sleep 601 & wait"]
    with ThreadPoolExecutor() as pool:
        ours = pool.submit(capture, connection, container, tidy, tag="step")
        other = pool.submit(capture, connection, container, ["sleep", "602"], tag="step-2", user="1234")
        eventually(lambda: {"sleep 601", "sleep 602"} <= set(processes()))
        end(connection, container, "step")
        left = processes()
        end(connection, container, "step-2")
    assert (ours.result(), left) == (Output(9, "tidied\n"), ["sleep 602"])
    assert other.result().exit_code == 128 + signal.SIGTERM


def test_a_strangers_exec_of_the_same_age_is_never_taken_for_ours(connection, container, processes, eventually):
    api = observer(connection)
    api.exec_start(api.exec_create(container, ["sh", "-c", "echo $$ >/stranger; exec sleep 603"]), detach=True)
    eventually(lambda: processes() == ["sleep 603"])
    with pytest.raises(KeyboardInterrupt):
        script = "echo $$ >/ours; exec env -i /bin/sh -c 'echo go; exec /bin/sleep 604'"
        execute(connection, container, ["sh", "-c", script], write=interrupt)
    left = processes()
    capture(connection, container, ["sh", "-c", "kill $(cat /stranger /ours)"])
    eventually(lambda: processes() == [])
    assert "sleep 603" in left


@pytest.mark.parametrize("connection", ["ssh"], indirect=True)
def test_a_lost_connection_is_an_error_and_the_command_is_ended(connection, container, processes):
    with pytest.raises(OrchError, match="connection was lost") as caught:
        execute(connection, container, ["sh", "-c", "echo go; sleep 600"], write=lambda *_: connection.close())
    assert caught.value.code == "engine-unreachable"
    assert processes() == []


def test_a_terminal_with_piped_input_sees_its_end(connection, container):
    code, shown, _ = streams(connection, container, "test -t 0 && cat >/dev/null && echo done", tty=True, stdin=b"a")
    assert (code, shown) == (0, b"adone\r\n")


USER_OF_A_TERMINAL = """
import fcntl, os, sys, termios
from orchestrator.runtime.docker.commands import execute
from orchestrator.runtime.docker.connection import Connection
from orchestrator.runtime.docker.endpoint import Endpoint
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
command = ["sh", "-c", "trap 'exit 42' INT; while :; do stty size; sleep 0.05; done"]
write = lambda _, data: os.write(1, data)
sys.exit(execute(Connection(Endpoint.current()), sys.argv[1], command, stdin=0, tty=True, write=write).exit_code)
"""


def test_a_real_terminal_gets_sizes_and_keys_and_is_restored(container):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (31, 101))
    modes = termios.tcgetattr(theirs)
    command = [sys.executable, "-c", USER_OF_A_TERMINAL, container]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, start_new_session=True) as user:
        try:
            assert b"31 101\r\n" in (user.stdout.readline() for _ in range(200))
            termios.tcsetwinsize(ours, (40, 90))
            assert b"40 90\r\n" in (user.stdout.readline() for _ in range(200))
            os.write(ours, b"\x03")
            assert user.wait(timeout=30) == 42
            assert termios.tcgetattr(theirs) == modes
        finally:
            user.kill()
            os.close(ours)
            os.close(theirs)
