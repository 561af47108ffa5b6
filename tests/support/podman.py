"""A real Podman, unpacked from Debian's packages, in namespaces of its own. Needs root."""

import shlex
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from orchestrator.runtime.docker.endpoint import Endpoint
from support import engines
from support.engines import INSIDE, SecondEngine

UNPACKED = Path(__file__).parents[2] / ".tools/podman"
"""Where scripts/with-tools.sh puts it."""
CONFIGURATION = """
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
[containers]
# A build would ask for more than some machines allow.
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
"""


class Podman(SecondEngine):
    def start(self):
        log = self.folder / "podman.log"
        command = ["podman", f"--root={INSIDE}/data", "system", "service", "--time=0", f"unix://{INSIDE}/docker.sock"]
        variables = {"PATH": "/usr/sbin:/usr/bin", "HOME": INSIDE, "ftp_proxy": "http://for-no-container.invalid"}
        with log.open("ab") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self._daemon = subprocess.Popen([*self._enter, *command], **streams, env=variables, start_new_session=True)
        engines._wait_for(self._answers, self._daemon, log)


@contextmanager
def podman():
    """It has no images and no route out. Use it through `as_local`."""
    assert UNPACKED.exists(), "run the tests through `make test` or scripts/with-tools.sh"
    main = Endpoint.current()
    with ExitStack() as undo:
        folder = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="orch-podman-")))
        (folder / "containers.conf").write_text(CONFIGURATION)
        setup = ["for m in $(findmnt -rno TARGET | grep -E '/docker/' | sort -r); do umount -l $m || true; done"]
        setup += [f"mount -t tmpfs run /run; mkdir {INSIDE}; mount --bind {shlex.quote(str(folder))} {INSIDE}"]
        setup += ["mount -t tmpfs shm /dev/shm; mount -t tmpfs lib /var/lib; ip link set lo up"]
        setup += [f"mkdir {INSIDE}/etc {INSIDE}/work; cp -r {UNPACKED}/etc/containers {INSIDE}/etc"]
        setup += [f"cp {INSIDE}/containers.conf {INSIDE}/etc/containers"]
        setup += [f"mount -t overlay etc -o lowerdir=/etc,upperdir={INSIDE}/etc,workdir={INSIDE}/work /etc"]
        setup += [f"mount -t overlay usr -o lowerdir={UNPACKED}/usr:/usr /usr"]
        reaping = undo.enter_context(ExitStack())
        pid = undo.enter_context(engines._namespaces(setup, "--net"))
        engine = Podman(folder, "127.0.0.2", pid, main, tls=False, recent=False)
        reaping.callback(engine._reap)
        engine.start()
        yield engine
