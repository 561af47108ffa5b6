"""Runs a user's command in a service, or on the host with the environment's variables."""

import os
import re
import shlex
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from orchestrator.core.errors import OrchError
from orchestrator.core.events import ignore
from orchestrator.core.masking import StreamMasker
from orchestrator.core.output import TIMED_OUT, Output
from orchestrator.core.roles import APP, BUILDER, DATABASE
from orchestrator.core.secrets import PLACEHOLDER
from orchestrator.core.transcript import Transcript
from orchestrator.plan import variables
from orchestrator.plan.variables import EXEC_ROLE, READ_ROLE
from orchestrator.runtime.access import Access
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.interface import Write
from orchestrator.runtime.inventory import Inventory, Resource
from orchestrator.runtime.specs import CommandOptions

SHELL = "command -v bash >/dev/null && exec bash; exec sh"

_RECENT_LINES = 20
_EVIDENCE_BYTES = 1 << 16
_CONTAINER_ONLY = ("HOME", "USER", "PATH")
_DATABASE_SETTING = re.compile(r"PG[A-Z_]*|(\w+_)?(DATABASE|POSTGRES(QL)?|DB)_\w+")


def require_running(handle: Handle, resource: Resource) -> None:
    if not resource.running:
        raise OrchError("not-ready", f"{resource.role} of {handle.id} is {resource.state}.", f"orch up {handle.id}")


def in_service(
    handle: Handle, resource: Resource, argv: Sequence[str], write: Write | None, **options: Unpack[CommandOptions]
) -> Output:
    """`write` gets the exact bytes. With none, the result has the masked text. The masked end is kept as evidence."""
    require_running(handle, resource)
    maskers = {stream: StreamMasker(handle.mask) for stream in (1, 2)}
    transcript = Transcript(ignore)
    tail = bytearray()

    def keep(stream: int, masked: bytes) -> None:
        tail.extend(masked)
        del tail[: -2 * _EVIDENCE_BYTES]
        if not write:
            transcript.write(stream, masked)

    def receive(stream: int, piece: bytes) -> None:
        keep(stream, maskers[stream].feed(piece))
        if write:
            write(stream, piece)

    began = time.monotonic()
    output = None
    try:
        output = handle.runtime.execute(resource.id, argv, receive, **options)
        for stream, masker in maskers.items():
            keep(stream, masker.flush())
        return replace(output, text=handle.mask(transcript.finish()))
    finally:
        evidence = handle.mask(tail.decode(errors="replace"))[-_EVIDENCE_BYTES:]
        _trace(handle, f"{resource.role}$", argv, output, began, evidence)


def note_copy(handle: Handle, resource: Resource) -> None:
    if resource.facts and resource.facts.mode == "copy":
        fetch = f"orch cp {handle.id} {resource.role}:PATH DESTINATION"
        handle.emit("note", f"This runs in a copy of the worktree, and its edits stay there. `{fetch}` fetches a file.")


def attach(handle: Handle, resource: Resource, stdin: int, write: Write) -> None:
    """The last lines come first, as they show where a debugger has stopped."""
    require_running(handle, resource)
    handle.emit("note", f"Attached to {resource.role}. Ctrl-C detaches, and leaves it running.")
    for piece in handle.runtime.log_pieces(resource.id, tail=_RECENT_LINES):
        write(1, piece)
    handle.runtime.join(resource.id, stdin, write)


def psql(handle: Handle, owned: Inventory, access: Access, *, read_only: bool) -> tuple[Resource, dict[str, str]]:
    """Where to run `psql`, and its variables. After a failed first build, that is the database that was kept."""
    role = READ_ROLE if read_only else EXEC_ROLE
    builder = owned.get("container", BUILDER)
    if builder and not owned.get("container", DATABASE):
        name = handle.folder.recall().builder_database
        return builder, {"PGUSER": role, "PGDATABASE": name, "PGPASSWORD": PLACEHOLDER}
    own = access.credentials
    return access.service(DATABASE), {"PGUSER": role, "PGDATABASE": own.app_database, "PGPASSWORD": own.password}


def host_variables(owned: Inventory, address: variables.Address, inside: Mapping[str, str]) -> dict[str, str]:
    """The app's variables, with the addresses that work on this host."""
    app = owned.facts[APP]
    declared = {name: inside[name] for name in app.variables if name in inside and name not in _CONTAINER_ONLY}
    result = variables.redirect(declared, owned.facts, address)
    if "PORT" in result:
        result["PORT"] = str(address(APP, app.ports[0][0])[1])
    for role, facts in owned.facts.items():
        if facts.web_url:
            here = host_url(facts.web_url, address(role, facts.ports[0][0]))
            result = {name: value.replace(facts.web_url, here) for name, value in result.items()}
    return result


def with_free_port(own: Mapping[str, str]) -> dict[str, str]:
    """For a server that is started on the host, since the app's own port is taken."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return {**own, "PORT": str(probe.getsockname()[1])} if "PORT" in own else dict(own)


def host_url(url: str, address: tuple[str, int]) -> str:
    name = url.removeprefix("http://").rpartition(":")[0]
    host, port = address
    return f"http://{name if host == '127.0.0.1' and variables.resolves_to_loopback(name) else host}:{port}"


def host_environment(own: Mapping[str, str]) -> dict[str, str]:
    """This process's variables, less any that could lead to the developer's database, beneath the environment's."""

    def leads_elsewhere(name: str, value: str) -> bool:
        return bool(_DATABASE_SETTING.fullmatch(name) or re.match(r"(jdbc:)?postg\w+(\+\w+)?://", value))

    return {name: value for name, value in os.environ.items() if not leads_elsewhere(name, value)} | dict(own)


def on_host(handle: Handle, argv: Sequence[str], own: Mapping[str, str], folder: Path, timeout: float | None) -> Output:
    """The command has this process's terminal and streams."""
    began = time.monotonic()
    output = None
    try:
        # A process group lets its children be ended too, but would cost it the terminal.
        is_apart = timeout is not None or not os.isatty(0)
        with subprocess.Popen(argv, cwd=folder, env=host_environment(own), start_new_session=is_apart) as process:
            try:
                code = process.wait(timeout)
                output = Output(128 - code if code < 0 else code)
            except subprocess.TimeoutExpired:
                output = Output(TIMED_OUT, timed_out=True)
            finally:
                if process.poll() is None:
                    _end(process, os.killpg if is_apart else os.kill)
    except (FileNotFoundError, PermissionError) as error:
        output = Output(127 if isinstance(error, FileNotFoundError) else 126, f"{argv[0]}: {error.strerror}\n")
    finally:
        _trace(handle, "host$", argv, output, began, None)
    assert output
    return output


def _end(process: "subprocess.Popen[bytes]", send: Callable[[int, int], None]) -> None:
    for sign in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            send(process.pid, sign)
            process.wait(3)
        if process.poll() is not None and send is os.kill:
            return


def _trace(
    handle: Handle, prompt: str, argv: Sequence[str], output: Output | None, began: float, text: str | None
) -> None:
    result = "interrupted"
    if output:
        result = "timed out" if output.timed_out else f"exit {output.exit_code}"
    name = f"{prompt} {shlex.join(map(handle.mask, argv))}"[:2000]
    with suppress(OSError):  # The command's own result matters more than its record.
        if handle.folder.path.is_dir():  # It may have outlived its environment.
            evidence_id = None if text is None else handle.folder.save_evidence("command", f"{name}\n{text}")
            handle.folder.trace("command", name, result, seconds=time.monotonic() - began, evidence_id=evidence_id)
