"""A machine of the cluster: mount, PID and UTS namespaces that show none of the caller's files."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from support import engines
from support.cluster.layout import CHECKOUT, INSIDE, TOOLS, UNPACKED

VARIABLES = {
    "PATH": f"{TOOLS}/conda/bin:{TOOLS}/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/var",
    "GOGC": "200",  # Memory is cheaper here than time spent collecting it.
}
SYSTEM_FOLDERS = "/bin|/dev|/etc|/lib*|/proc|/run|/sbin|/sys|/usr|/var"


class Host:
    """It ends, with all its processes and mounts, when our pipe closes, even if we are killed."""

    def __init__(self, name, folder, *, network=None, setup=()):
        """`network` is the path of a namespace to join, in place of a new one. `setup` is lines for a shell."""
        self.name = name
        self._logs = folder / "logs"
        script = ["set -e", *_private_files(name, folder), *setup, "echo ready", "cat", "exit"]
        command = ["nsenter", f"--net={network}", "unshare"] if network else ["unshare", "--net"]
        command += ["--mount", "--uts", "--pid", "--fork", "--mount-proc", "bash", "-c", "\n".join(script)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = subprocess.Popen(command, **pipes, cwd="/", env=VARIABLES, start_new_session=True)
        assert self._holder.stdout.readline() == b"ready\n", f"{name} could not be set up; see stderr"
        self.pid = int(Path(f"/proc/{self._holder.pid}/task/{self._holder.pid}/children").read_text())
        self._daemons = {}

    def command(self, *words):
        """What runs `words` on this host."""
        settings = [f"{name}={value}" for name, value in VARIABLES.items()]
        return [*engines._enter(self.pid), "--uts", "env", *settings, *words]

    def run(self, *words):
        return engines._run(*self.command(*words))

    def start(self, program, *arguments, **flags):
        """Starts a daemon. The flag `a_b=c` is `--a-b=c`."""
        options = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        self._start(program, self.command(program, *arguments, *options), engines._bare())

    def start_python(self, name, *arguments, pass_fds=()):
        """Starts one of our own modules as a daemon. Unlike the others, it sees the caller's files."""
        command = ["nsenter", f"--target={self.pid}", "--net", "--pid", sys.executable, "-P", *map(str, arguments)]
        variables = engines._bare() | {"PYTHONPATH": os.pathsep.join([str(CHECKOUT / "tests"), str(CHECKOUT)])}
        self._start(name, command, variables, pass_fds)

    def wait_for(self, ready, daemon):
        """Fails with the end of the daemon's log if it ends first, or if time runs out."""
        engines._wait_for(ready, self._daemons[daemon], self._log(daemon))

    def succeeds(self, *words):
        return subprocess.run(self.command(*words), capture_output=True, env=engines._bare()).returncode == 0

    def close(self):
        """As a power cut."""
        self._holder.stdin.close()
        self._holder.stdout.close()
        for process in (*self._daemons.values(), self._holder):
            process.wait(timeout=60)

    def _start(self, name, command, variables, pass_fds=()):
        with self._log(name).open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "pass_fds": pass_fds}
            self._daemons[name] = subprocess.Popen(command, **streams, cwd="/", env=variables, start_new_session=True)

    def _log(self, daemon):
        return self._logs / f"{self.name}-{daemon}.log"


def _private_files(name, folder):
    own = f"{INSIDE}/{name}"
    return [
        f"hostname {name}",
        # Copies of an engine's mounts would keep its containers' file systems and networks alive.
        "findmnt -rno TARGET | grep /docker/ | sort -r | xargs -r umount --lazy 2> /dev/null || true",
        f"mount -t tmpfs -o mode=755 run /run; mkdir {INSIDE} {TOOLS}",
        f"mount --bind {shlex.quote(str(folder))} {INSIDE}",
        f"mount --bind -o ro {shlex.quote(str(UNPACKED))} {TOOLS}",
        f"mkdir -p {own}/var/{{lib,log}} {INSIDE}/{{logs,volumes}}; ln -sfn /run {own}/var/run",
        f"mount --bind {own}/var /var",
        f'for top in /*/; do case "${{top%/}}" in {SYSTEM_FOLDERS}) ;; *) mount -t tmpfs hidden "$top" ;; esac; done',
        # The provisioner's fixed path. All hosts share it, as they would a disk on the network.
        f"mkdir /tmp/hostpath_pv; mount --bind {INSIDE}/volumes /tmp/hostpath_pv",
        "mount -t tmpfs shm /dev/shm",
        "mount --make-rshared /",
    ]
