"""Runs commands in pods, and joins their terminals and ports.

Kubernetes takes only a command's words, in a URL that its audit log keeps. So those are always the same: a shell that
reads the real command, with its folder and variables, from the first line of its input.
"""

import json
import os
import shlex
import socket
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Unpack

from orchestrator.core.errors import OrchError
from orchestrator.core.output import TIMED_OUT, Output
from orchestrator.core.records import Json
from orchestrator.runtime import ending
from orchestrator.runtime.errors import ExecutableNotFound, Refusal
from orchestrator.runtime.interface import Write
from orchestrator.runtime.kubernetes.api import Api
from orchestrator.runtime.kubernetes.channel import Channel
from orchestrator.runtime.specs import CommandOptions

CONTAINER = "main"
"""In each pod. The cluster may add others."""
_STATUS, _RESIZE = 3, 4
_CLOSE_INPUT = (255, b"\0")
_CLOSE_TERMINAL = (0, b"\x04\x04")
"""Ctrl-D twice: the first only hands over a line that lacks its newline."""
_READER = ["sh", "-c", 'orch_break="\n"; IFS= read -r orch_line && eval "$orch_line"']


def execute(api: Api, pod: str, argv: Sequence[str], write: Write, **options: Unpack[CommandOptions]) -> Output:
    tag = options.get("tag") or os.urandom(8).hex()
    script = _script(argv, {**options.get("variables", {}), ending.TAG_VARIABLE: tag}, options.get("workdir", ""))
    with ExitStack() as unless_finished:
        unless_finished.callback(end, api, pod, tag)
        try:
            if options.get("tty"):  # A terminal would echo the line, so that goes through a file.
                file = f"/dev/shm/.orch-{os.urandom(8).hex()}"
                content = os.fsencode(f"rm -f {file}; {script}")
                _run(api, pod, ["sh", "-c", f"umask 77; cat >{file}"], _ignore, stdin=content)
                output = _run(api, pod, ["sh", file], write, **options)
            else:
                line = script.replace("\n", "'\"$orch_break\"'") + "\n"
                output = _run(api, pod, _READER, write, os.fsencode(line), **options)
        except ExecutableNotFound:
            output = _without_shell(api, pod, argv, write, **options)
        except Refusal:  # It has not started.
            unless_finished.pop_all()
            raise
        if not output.timed_out:
            unless_finished.pop_all()
    return output


def end(api: Api, pod: str, tag: str) -> None:
    """If the pod has gone, its commands went with it."""
    with suppress(OrchError):
        _run(api, pod, ending.argv(tag), _ignore, timeout=ending.SCRIPT_SECONDS)


def join(api: Api, pod: str, stdin: int, write: Write) -> None:
    query = {"container": CONTAINER, "stdin": True, "stdout": True, "tty": True}
    response = api.upgrade("attach to a container", pod, "attach", query, "v5.channel.k8s.io")
    with closing(Channel(response)) as channel, ExitStack() as stack:
        _hand_over(stack, stdin, channel)
        channel.carry(lambda stream, data: write(1, data) if stream == 1 else None, stdin, None, stop_key=b"\x03")


def forward(api: Api, pod: str, port: int, client: socket.socket) -> None:
    """Carries one connection. A client that stops sending has ended it."""
    preamble = 2  # Each stream begins with the port's number.

    def receive(stream: int, data: bytes) -> None:
        nonlocal preamble
        if stream == 0:
            client.sendall(data[preamble:])
            preamble = 0

    response = api.upgrade(f"forward the port {port}", pod, "portforward", {"ports": port}, "v4.channel.k8s.io")
    with closing(Channel(response)) as channel:
        channel.carry(receive, client.fileno(), None)


def _script(argv: Sequence[str], variables: Mapping[str, str], workdir: str) -> str:
    """Every line break in it is between single quotes."""
    pairs = {name: f"{name}={value}" for name, value in variables.items()}
    plain = [pair for name, pair in pairs.items() if name.isascii() and name.isidentifier()]
    odd = [pair for pair in pairs.values() if pair not in plain]
    entering = f"cd {shlex.quote(workdir)} || exit 126; " if workdir else ""
    return f"{entering}export {shlex.join(plain)}; exec {shlex.join(['env', *odd, *argv] if odd else argv)}"


def _without_shell(api: Api, pod: str, argv: Sequence[str], write: Write, **options: Unpack[CommandOptions]) -> Output:
    """It has only the container's own variables and folder."""
    try:
        return _run(api, pod, argv, write, **options)
    except ExecutableNotFound as error:
        write(2, f"{error.explanation}\n".encode())
        return Output(127)


def _run(
    api: Api, pod: str, argv: Sequence[str], write: Write, opening: bytes = b"", **options: Unpack[CommandOptions]
) -> Output:
    stdin = options.get("stdin")
    has_terminal = options.get("tty", False)
    has_input = stdin is not None or bool(opening)
    closer = _CLOSE_TERMINAL if has_terminal else _CLOSE_INPUT
    status = bytearray()

    def receive(stream: int, data: bytes) -> None:
        if stream == _STATUS:
            status.extend(data)
        else:
            write(stream, data)

    action = f"run a command in {pod}"
    streams = {"stdin": has_input, "stdout": True, "stderr": not has_terminal, "tty": has_terminal}
    query: Json = {"container": CONTAINER, "command": list(argv), **streams}
    response = api.upgrade(action, pod, "exec", query, "v5.channel.k8s.io")
    with closing(Channel(response)) as channel, ExitStack() as stack:
        channel.send(0, opening)
        source = stdin if isinstance(stdin, int) else None
        if has_input and source is None:
            channel.send(0, stdin if isinstance(stdin, bytes) else b"")
            channel.send(*closer)
        if has_terminal and source is not None:
            _hand_over(stack, source, channel)
        if not channel.carry(receive, source, closer, options.get("timeout")):
            return Output(TIMED_OUT, timed_out=True)
    if not status:  # It comes after all of the output, and so proves that whole.
        message = f"The connection to {pod} was lost while a command was running."
        raise OrchError("engine-unreachable", message, "Run `orch health`.")
    return Output(_exit_code(action, json.loads(status)))


def _exit_code(action: str, status: Json) -> int:
    if status["status"] == "Success":
        return 0
    if status.get("reason") == "NonZeroExitCode":
        return next(int(each["message"]) for each in status["details"]["causes"] if each["reason"] == "ExitCode")
    raise refusal(action, status.get("message", ""))


def refusal(action: str, said: str) -> Refusal:
    is_not_found = "executable file not found" in said or ("exec: " in said and "no such file" in said)
    return (ExecutableNotFound if is_not_found else Refusal)(action, said)


def _hand_over(stack: ExitStack, stdin: int, channel: Channel) -> None:
    def resize(size: os.terminal_size) -> None:
        channel.send(_RESIZE, json.dumps({"Width": size.columns, "Height": size.lines}).encode())

    if os.isatty(stdin):
        from orchestrator.runtime.terminal import handed_over

        stack.enter_context(handed_over(stdin, resize))


def _ignore(stream: int, data: bytes) -> None:
    pass
