"""Reaches an engine through the system's `ssh`, so that the user's own keys, agent and configuration apply."""

import shlex
import shutil
import socket
import subprocess
import tempfile
import weakref
from pathlib import Path
from urllib.parse import unquote, urlsplit

from orchestrator.core.errors import OrchError

OPTIONS = (
    "BatchMode=yes",
    "ClearAllForwardings=yes",
    "ConnectTimeout=20",
    "ControlMaster=auto",
    # If orch is killed, the shared connection ends by itself after this many idle seconds.
    "ControlPersist=60",
    "LogLevel=ERROR",
    "RemoteCommand=none",
    "ServerAliveInterval=15",
)


class SshRelay:
    """Each socket is one end of a private pair. The other end is the input and output of a remote `dial-stdio`."""

    def __init__(self, url: str) -> None:
        if not shutil.which("ssh"):
            raise OrchError("runtime-missing", f"{url} needs `ssh`, which is not installed.", "Install OpenSSH.")
        parts = urlsplit(url)
        folder = Path(tempfile.mkdtemp(prefix="orch-ssh-"))
        self._log = folder / "stderr"
        self._log.touch()
        self._ssh = ["ssh", "-T", "-S", str(folder / "shared").replace("%", "%%"), *(f"-o{o}" for o in OPTIONS)]
        self._ssh += ["-l", unquote(parts.username)] if parts.username else []
        self._ssh += ["-p", str(parts.port)] if parts.port else []
        self._host = parts.hostname or ""
        engine = ["--host", f"unix://{unquote(parts.path)}"] if parts.path else []
        self._remote = shlex.join(["docker", *engine, "system", "dial-stdio"])
        self._processes: list[subprocess.Popen[bytes]] = []
        self.close = weakref.finalize(self, _end, [*self._ssh, "-O", "exit", "--", self._host], self._processes, folder)

    def dial(self) -> socket.socket:
        """One thread at a time may call it."""
        ours, theirs = socket.socketpair()
        with theirs, self._log.open("ab") as log:
            log.truncate(0)
            self._processes[:] = [process for process in self._processes if process.poll() is None]
            # In a session of its own, ssh survives Ctrl-C, which leaves us a way to end what we started.
            command, end = [*self._ssh, "--", self._host, self._remote], theirs.fileno()
            self._processes.append(subprocess.Popen(command, stdin=end, stdout=end, stderr=log, start_new_session=True))
        return ours

    def complaint(self) -> str:
        """What ssh, or the remote command, has said since the last dial."""
        return " ".join(self._log.read_text(errors="replace").split())


def _end(exit_command: list[str], processes: list[subprocess.Popen[bytes]], folder: Path) -> None:
    for process in processes:
        process.kill()
        process.wait()
    if (folder / "shared").exists():
        subprocess.run(exit_command, stdin=subprocess.DEVNULL, capture_output=True)
    shutil.rmtree(folder, ignore_errors=True)
