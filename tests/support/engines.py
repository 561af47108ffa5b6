"""A second real Docker engine, as a client of Docker-in-Docker or of a remote host sees it. Needs root."""

import ctypes
import json
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from orchestrator.core.errors import OrchError
from orchestrator.runtime.docker.connection import Connection
from orchestrator.runtime.docker.endpoint import Endpoint
from support import forks
from support.observer import observer

INSIDE = "/run/engine"
"""Where the engine finds its own folder, whatever else is hidden from it."""
CLEARED = dict.fromkeys(("DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"), "")
RECENT = Path(__file__).parents[2] / ".tools/docker/usr"
"""Where scripts/with-tools.sh unpacks a recent Docker."""
NO_ENGINE = bool(os.environ.get("ORCH_TEST_NO_ENGINE"))
CLONE_NEWNET = 0x40000000


class SecondEngine:
    """`variables` and `endpoint` reach it over TCP; `socket_variables` and `socket_endpoint` by its unix socket."""

    def __init__(self, folder, address, pid, main, *, tls, recent):
        self._recent = recent
        self.folder, self.address = folder, address
        self.near_address = address.removesuffix("2") + "1"
        """Our end of the cable, where a test can serve the engine a registry."""
        self.pid = pid
        """A process in the engine's namespaces."""
        self._enter, self._main, self._daemon = _enter(pid), main, None
        self.socket_endpoint = Endpoint(f"unix://{folder}/docker.sock")
        self.socket_variables = CLEARED | {"DOCKER_HOST": self.socket_endpoint.url}
        self.configure(tls=tls)

    def configure(self, *, tls):
        """Chooses how the daemon listens on TCP from its next start, and sets `endpoint` and `variables` to match."""
        url, certificates = f"tcp://{self.address}:{2376 if tls else 2375}", str(self.folder / "client")
        self.endpoint = Endpoint(url, True, True, certificates) if tls else Endpoint(url)
        self.variables = CLEARED | {"DOCKER_HOST": url}
        config = {
            "hosts": [f"unix://{INSIDE}/docker.sock", url],
            "data-root": f"{INSIDE}/data",
            "exec-root": "/run/docker",
            "pidfile": f"{INSIDE}/docker.pid",
            "storage-driver": "overlay2",
            "exec-opts": ["native.cgroupdriver=cgroupfs"],
            "cgroup-parent": f"/{self.folder.name}",
            "insecure-registries": [f"{self.near_address}/32"],
            "tls": tls,  # Unless it is refused in so many words, the daemon pauses 15 s to warn.
        }
        if self._recent:
            del config["storage-driver"]
            config["features"] = {"containerd-snapshotter": True}
            config["userland-proxy-path"] = str(RECENT / "sbin/docker-proxy")
        if tls:
            self.variables |= {"DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": certificates}
            files = {"tlscacert": "ca.pem", "tlscert": "cert.pem", "tlskey": "key.pem"}
            config |= {"tlsverify": True} | {key: f"{INSIDE}/server/{name}" for key, name in files.items()}
        (self.folder / "daemon.json").write_text(json.dumps(config))

    def load(self, *images):
        """Copies images, with their tags, from the engine that was current when this one was made."""
        with closing(Connection(self._main)) as source, closing(Connection(self.socket_endpoint)) as target:
            for image in images:
                observer(source).inspect_image(image)  # Or a missing image would show as a broken upload.
                messages = list(observer(target).load_image(observer(source).get_image(image)))
                assert not any("error" in message for message in messages), messages

    @contextmanager
    def as_local(self):
        """Makes it the current engine. This thread and its children share its network, so its loopback is theirs."""
        with Path("/proc/thread-self/ns/net").open() as ours, Path(f"/proc/{self.pid}/ns/net").open() as theirs:
            _join(theirs)
            try:
                with patch.dict(os.environ, self.socket_variables | {forks.OFF: "1"}):  # A fork would stay in ours.
                    yield
            finally:
                _join(ours)

    def run(self, *command):
        """The output of a command on the engine's host: in its network, and with its view of the files."""
        return _run(*self._enter, *command)

    def spawn(self, *command):
        """Starts a command there, with its output piped."""
        return subprocess.Popen([*self._enter, *command], stdout=subprocess.PIPE, env=_bare())

    def start(self):
        if self.endpoint.tls and not (self.folder / "server").exists():
            make_certificates(self.folder, self.address)
        variables = _bare()
        if self._recent:
            variables["PATH"] = f"{RECENT}/sbin:{RECENT}/bin:{variables['PATH']}"
        with (self.folder / "dockerd.log").open("ab") as log:
            command = [*self._enter, "dockerd", f"--config-file={INSIDE}/daemon.json"]
            self._daemon = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=variables, start_new_session=True
            )
        _wait_for(self._answers, self._daemon, self.folder / "dockerd.log")

    def stop(self):
        """Stops the daemon in good order, and with it the containers."""
        self.run("sh", "-c", f"kill $(cat {INSIDE}/docker.pid)")
        self._daemon.wait(timeout=60)

    def restart(self):
        self.stop()
        self.start()

    def _answers(self):
        with suppress(OrchError), closing(Connection(self.socket_endpoint)) as connection:
            return connection.greet()

    def _reap(self):
        if self._daemon:
            self._daemon.wait(timeout=60)


@contextmanager
def second_engine(*, hide=(), tls=False, disk_megabytes=None, recent=False):
    """A running engine with no images and no route out, which sees an empty folder at each path in `hide`.

    It is the machine's dockerd with overlay2, or with `recent`, Docker 28 or later with the containerd image store.
    """
    assert not NO_ENGINE, "a test that starts an engine needs the marker `engine`"
    assert not recent or RECENT.exists(), "run the tests through `make test` or scripts/with-tools.sh"
    main, hidden = Endpoint.current(), [Path(path).resolve() for path in hide]
    with ExitStack() as undo:
        folder = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="orch-engine-")))
        undo.callback(_remove_cgroups, folder.name)
        # Copies of the main engine's mounts would keep its containers' file systems and networks alive.
        setup = ["for m in $(findmnt -rno TARGET | grep -E '/docker/' | sort -r); do umount -l $m || true; done"]
        setup += [f"mount -t tmpfs run /run; mkdir {INSIDE}; mount --bind {shlex.quote(str(folder))} {INSIDE}"]
        setup += ["[ ! -d /etc/docker ] || mount -t tmpfs etc /etc/docker", f"mkdir {INSIDE}/data; ip link set lo up"]
        setup += [f"mount -t tmpfs -o size={disk_megabytes}m data {INSIDE}/data"] if disk_megabytes else []
        setup += [f"mount -t tmpfs hidden {shlex.quote(str(path))}" for path in sorted(hidden, reverse=True)]
        reaping = undo.enter_context(ExitStack())
        pid = undo.enter_context(_namespaces(setup, "--net"))
        address = undo.enter_context(_cable(pid))
        engine = SecondEngine(folder, address, pid, main, tls=tls, recent=recent)
        reaping.callback(engine._reap)
        engine.start()
        yield engine


@contextmanager
def over_ssh(engine):
    """Starts an sshd on loopback that leads to `engine`, and yields the variables for an ssh:// endpoint.

    Their PATH starts with an `ssh` that uses this server's keys in place of the user's.
    """
    with tempfile.TemporaryDirectory(prefix="orch-sshd-") as name:
        folder = Path(name)
        for key in ("host", "user"):
            _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            "PidFile none\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            f"PermitUserRC no\nSetEnv HOME={folder} DOCKER_HOST={engine.socket_endpoint.url}\n"
        )
        (folder / "ssh_config").write_text(
            f"IdentityFile {folder}/user\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"UserKnownHostsFile {folder}/known_hosts\nKexAlgorithms curve25519-sha256\n"
        )
        (folder / "bin").mkdir()
        (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/ssh_config "$@"\n')
        (folder / "bin/ssh").chmod(0o755)
        sshd = f"$(command -v sshd) -f {folder}/sshd_config -E {folder}/sshd.log"
        with _namespaces(["mount -t tmpfs run /run; mkdir /run/sshd", sshd]):
            _wait_for(lambda: "Server listening" in (folder / "sshd.log").read_text(), None, folder / "sshd.log")
            path = f"{folder}/bin{os.pathsep}{os.environ['PATH']}"
            yield CLEARED | {"DOCKER_HOST": f"ssh://root@127.0.0.1:{port}", "PATH": path}


def make_certificates(folder, address):
    """Writes ca.pem, cert.pem and key.pem to the folders `server` and `client`, as Docker-in-Docker does."""
    new = ["openssl", "req", "-x509", "-days", "2", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    _run(*new, "-subj", "/CN=authority", "-keyout", folder / "ca-key.pem", "-out", folder / "ca.pem")
    for side in ("server", "client"):
        (folder / side).mkdir()
        shutil.copy(folder / "ca.pem", folder / side)
        extensions = ["basicConstraints=CA:FALSE", f"extendedKeyUsage={side}Auth", f"subjectAltName=IP:{address}"]
        _run(
            *(*new, "-subj", f"/CN={side}", "-CA", folder / "ca.pem", "-CAkey", folder / "ca-key.pem"),
            *(word for extension in extensions for word in ("-addext", extension)),
            *("-keyout", folder / side / "key.pem", "-out", folder / side / "cert.pem"),
        )


@contextmanager
def _namespaces(setup, *more):
    """Yields the PID of the first process of new mount and PID namespaces, once it has run the lines of `setup`.

    That process ends when our pipe closes, even if we are killed, and takes every other process and mount with it.
    """
    script = "\n".join(["set -e", *setup, "echo ready", "cat", "exit"])
    command = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", *more, "bash", "-c", script]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, cwd="/", env=_bare(), start_new_session=True) as holder:
        assert holder.stdout.readline() == b"ready\n", "the namespaces could not be set up; see stderr"
        yield int(Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text())


@contextmanager
def _cable(pid):
    """Yields the far address of a new veth pair. Its name is the claim on a subnet of the range kept for testing."""
    for slot in range(256):
        link = f"orchtest{slot}"
        try:
            _run("ip", "link", "add", link, "type", "veth", "peer", "name", "eth0", "netns", pid)
            break
        except AssertionError as error:
            if "File exists" not in str(error) or slot == 255:
                raise
    try:
        _run("sh", "-ec", f"ip address add 198.18.{slot}.1/30 dev {link}; ip link set {link} up")
        _run(*_enter(pid), "sh", "-ec", f"ip address add 198.18.{slot}.2/30 dev eth0; ip link set eth0 up")
        yield f"198.18.{slot}.2"
    finally:
        _run("ip", "link", "delete", link)


def _enter(pid):
    return ["nsenter", f"--target={pid}", "--mount", "--net", "--pid"]


def _join(network):
    if ctypes.CDLL(None, use_errno=True).setns(network.fileno(), CLONE_NEWNET):  # os.setns came with Python 3.12.
        raise OSError(ctypes.get_errno(), "setns failed")


def _remove_cgroups(name):
    roots = Path("/sys/fs/cgroup")
    for root in (*roots.glob(name), *roots.glob(f"*/{name}")):
        for folder, _, _ in os.walk(root, topdown=False):
            Path(folder).rmdir()


def _wait_for(ready, process, log):
    deadline = time.monotonic() + 60
    while not ready():
        assert time.monotonic() < deadline and (process is None or process.poll() is None), log.read_text()[-3000:]
        time.sleep(0.05)


def _bare():
    return {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin", "LC_ALL": "C"}


def _run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=_bare())
    assert done.returncode == 0, f"{command} failed: {done.stderr}"
    return done.stdout
