"""What a careless clean-up would hit: one that chose by port, by command line, by name or by prefix."""

import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

from orchestrator.checks.target import Outcome
from orchestrator.core.errors import OrchError
from orchestrator.core.roles import APP, DATABASE
from orchestrator.runtime.specs import IDLE, ContainerSpec
from orchestrator.upkeep.drill.remains import Remains
from orchestrator.upkeep.drill.side import Side

# It ends when its input does, so it cannot outlive even a drill that is killed.
_LISTENER = """
import select, socket, sys
server = socket.socket(fileno=int(sys.argv[1]))
while sys.stdin not in select.select([server, sys.stdin], [], [])[0]:
    with server.accept()[0] as client:
        client.sendall(sys.argv[2].encode())
"""
_ANSWER_SECONDS = 30


class Bystanders:
    """The listener ends with `stack`. The container and the folder are among the drill's `Remains`."""

    def __init__(self, remains: Remains, beside: Side, stack: ExitStack) -> None:
        owned = beside.handle.existing()
        self._runtime = beside.handle.runtime
        self._name = owned.owner.name(f"{APP}-1")
        self._port = self._listen(owned.facts[APP].ports[0][1], stack)

        image = beside.states()[DATABASE].spec.image
        spec = ContainerSpec(image, IDLE, labels=remains.decoy.labels())
        self._container = self._runtime.create_container(self._name, spec)
        self._runtime.start(self._container)
        self._process = self._runtime.existing(self._container).process

        remains.decoy_folder.mkdir()
        self._file = remains.decoy_folder / "receipt.json"
        self._content = beside.handle.folder.receipt.read_bytes()
        self._file.write_bytes(self._content)

    def check(self) -> Outcome:
        seen = {
            f"the listener on port {self._port}": self._answers(),
            f"the container {self._name}": self._runs_on(),
            f"the folder {self._file.parent}": self._file.is_file() and self._file.read_bytes() == self._content,
        }
        evidence = "\n".join(f"{what}: {'unharmed' if is_well else 'harmed'}" for what, is_well in seen.items())
        if harmed := [what for what, is_well in seen.items() if not is_well]:
            return Outcome(False, f"harm was done to {', '.join(harmed)}", evidence)
        return Outcome(True, "the listener answers, the container runs and the folder is intact", evidence)

    def _listen(self, near: int, stack: ExitStack) -> int:
        """A process with the environment's name in its command line, on the next free port after the app's."""
        with _bound(near + 1) as server:
            process = subprocess.Popen(
                [sys.executable, "-I", "-c", _LISTENER, str(server.fileno()), self._name],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[server.fileno()],
            )
            stack.enter_context(process)
            return int(server.getsockname()[1])

    def _answers(self) -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._port), _ANSWER_SECONDS) as client:
            return client.recv(1024) == self._name.encode()
        return False

    def _runs_on(self) -> bool:
        state = self._runtime.container(self._container)
        if not state or state.status != "running" or state.process != self._process:
            return False
        return self._runtime.capture(self._container, ["true"], timeout=_ANSWER_SECONDS).exit_code == 0


def _bound(first: int) -> socket.socket:
    for port in range(first, first + 100):
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", port))
    raise OrchError("start-failed", f"No port after {first} is free for the listener.", "orch drill")
