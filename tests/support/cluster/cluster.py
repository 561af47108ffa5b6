"""Puts the cluster together, and takes it apart."""

import socket
import subprocess
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from support import engines
from support.cluster import layout, storage
from support.cluster.clients import ACCOUNT, Client, Namespace
from support.cluster.control_plane import ControlPlane
from support.cluster.credentials import Authority
from support.cluster.nodes import Node

SWEEP = """
cat
for attempt in $(seq 300); do
    find /sys/fs/cgroup -depth -type d -path "*/${1##*/}-*" -delete 2> /dev/null && break
    sleep 0.1
done
rm -rf --one-file-system "$1"
"""
"""Once its input ends, removes a cluster's cgroups as they empty, and then its folder."""


class Cluster(Client):
    """A context manager. As a client, it is the administrator.

    The caller reaches the API server and the registry on its own loopback, and has no route to anything else.
    """

    def __init__(self):
        assert not engines.NO_ENGINE, "a test that starts a cluster needs the marker `engine`"
        assert layout.KUBECTL.exists(), "run the tests through `make test` or scripts/with-tools.sh"

    def __enter__(self):
        with ExitStack() as undo:
            self.folder = undo.enter_context(_swept_folder())
            """It has the daemons' output in `logs`."""
            super().__init__(self.folder / "admin.conf")
            self._authority = Authority(self.folder / "pki")
            self._control_plane = undo.enter_context(closing(ControlPlane(self.folder)))
            self.nodes = {name: Node(name, self.folder, self._control_plane, self.kubectl) for name in layout.NODES}
            for node in self.nodes.values():
                undo.callback(node.close)
            self._start()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_):
        self._undo.close()

    def namespace(self, name):
        """Makes one that enforces the Pod Security level `baseline`, with a user who has only orch's Role."""
        namespace = Namespace(name, self.folder, self.registry)
        self.apply(*namespace.manifests(), *storage.missing_local_volumes(self.folder, self.items("persistentvolumes")))
        token = self.kubectl("create", "token", ACCOUNT, f"--namespace={name}", "--duration=720h").strip()
        self._authority.write_kubeconfig(namespace.kubeconfig, self.server, {"token": token}, name)
        return namespace

    def enforce_policies(self, enforced):
        """Without, NetworkPolicies are accepted and have no effect, as on some real clusters."""
        self._control_plane.enforce_policies(enforced)

    def load(self, *images):
        """Copies images, with their tags, from the current Docker engine to every node."""
        archive = self.folder / "images.tar"
        subprocess.run(["docker", "save", f"--output={archive}", *images], check=True)
        for node in self.nodes.values():
            node.host.run("ctr", "--namespace=k8s.io", "images", "import", f"{layout.INSIDE}/{archive.name}")
        archive.unlink()

    def _start(self):
        self._authority.issue("admin", "/O=system:masters/CN=admin")
        self._control_plane.start_api(self._authority)
        self._control_plane.start_registry()
        self._open_ports()
        self._authority.write_kubeconfig(self.kubeconfig, self.server, self._authority.holder("admin"))
        for node in self.nodes.values():
            node.configure(self._authority, self.registry)
            node.boot()
        self._control_plane.wait_for_api()
        for node in self.nodes.values():
            node.join()
        self._control_plane.start_controllers()
        self.apply(*storage.CLASSES)
        self.variables = self.namespace("orch").variables
        """Those of the namespace `orch`."""
        for node in self.nodes.values():
            node.wait_until_ready()

    def _open_ports(self):
        with socket.create_server(("127.0.0.1", 0)) as api, socket.create_server(("127.0.0.1", 0)) as registry:
            self.server = f"https://127.0.0.1:{api.getsockname()[1]}"
            self.registry = f"127.0.0.1:{registry.getsockname()[1]}"
            """Plain HTTP. The nodes know it by the same name."""
            self._control_plane.start_relay({layout.API_PORT: api, layout.REGISTRY_PORT: registry})


@contextmanager
def _swept_folder():
    """Another process removes it, so that it goes even if we are killed."""
    folder = tempfile.mkdtemp(prefix="orch-cluster-")
    command = ["sh", "-c", SWEEP, "sweep", folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd="/", env=engines._bare(), start_new_session=True):
        yield Path(folder)
