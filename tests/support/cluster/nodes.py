"""A node: containerd, the kubelet and kube-proxy on a host of their own."""

import hashlib
import io
import json
import tarfile

import yaml

from support import engines
from support.cluster import layout
from support.cluster.credentials import PKI
from support.cluster.hosts import Host
from support.cluster.layout import ENFORCER_SOCKET, INSIDE, TOOLS

PAUSE = "localhost/pause:1"
KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
"""The kubelet sets each of these that differs, and they belong to the whole machine. So it reads files of ours."""
ENFORCER_PLUGIN = f"""#!/bin/sh
exec curl --silent --show-error --fail --unix-socket {INSIDE}/{ENFORCER_SOCKET} --data-binary @- \\
    --header "Arguments: $CNI_ARGS" "http://enforcer/$CNI_COMMAND/$(hostname)/$CNI_CONTAINERID"
"""


class Node:
    def __init__(self, name, folder, control_plane, kubectl):
        self.name = name
        self.host = None
        """While the node runs. `host.run(...)` is a command there."""
        self._folder = folder
        self._control_plane = control_plane
        self._kubectl = kubectl
        self._inside = f"{INSIDE}/{name}"
        self._cgroup = f"{folder.name}-{name}"

    def cut_off(self):
        """Pulls its cable. Its pods go on running."""
        self._control_plane.run("ip", "link", "set", self.name, "nomaster")

    def kill(self):
        """Cuts its power. Its disk stays."""
        self.cut_off()
        self.close()

    def bring_back(self):
        """Undoes either, and waits until it takes pods."""
        self._control_plane.run("ip", "link", "set", self.name, "master", "switch")
        if not self.host:
            self.boot()
            self.join()
            # containerd takes some seconds over each container that died.
            self._kubectl("wait", f"node/{self.name}", "--for=condition=Ready", "--timeout=5m")
        self.wait_until_ready()

    def wait_until_ready(self):
        self.host.wait_for(lambda: self._state() == "True", "kubelet")

    def wait_until_lost(self):
        """Until the control plane has noticed, which takes 10 to 15 s."""
        self._control_plane.wait_for(lambda: self._state().startswith("Unknown"), "kube-controller-manager")

    def configure(self, authority, registry):
        authority.issue(self.name, f"/O=system:nodes/CN=system:node:{self.name}", [layout.address_of(self.name)])
        mirror = f"http://{layout.CONTROL_PLANE}:{layout.REGISTRY_PORT}"
        files = {
            "containerd.toml": self._containerd_settings(),
            "kubelet.yml": yaml.safe_dump(self._kubelet_settings()),
            "cni/pods.conflist": json.dumps(self._network_settings()),
            "plugins/enforcer": ENFORCER_PLUGIN,
            f"registries/{registry}/hosts.toml": f'server = "{mirror}"\n',
        }
        for name, text in files.items():
            path = self._folder / self.name / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        (self._folder / self.name / "plugins/enforcer").chmod(0o755)
        (self._folder / self.name / "pause.tar").write_bytes(_pause_image())

    def boot(self):
        setup = [
            f"echo {value} > /run/sysctl; mount --bind /run/sysctl /proc/sys/{name}; rm /run/sysctl"
            for name, value in KUBELET_SYSCTLS.items()
        ]
        setup += [
            "echo 1 | tee /proc/sys/net/ipv4/ip_forward > /proc/sys/net/bridge/bridge-nf-call-iptables",
            f"for root in $(findmnt -rno TARGET -t cgroup,cgroup2); do mkdir -p $root/{self._cgroup}; done",
            # With cgroups v1, a new cpuset is empty and takes no process.
            f"for file in /sys/fs/cgroup/cpuset/cpuset.{{cpus,mems}}; do "
            f"[ ! -e $file ] || cat $file > ${{file%/*}}/{self._cgroup}/${{file##*/}}; done",
        ]
        network = layout.network_of(self.name, self._control_plane.pid)
        self.host = Host(self.name, self._folder, network=network, setup=setup)
        self.host.start("containerd", config=f"{self._inside}/containerd.toml")
        self.host.wait_for(lambda: self.host.succeeds("test", "-S", "/run/containerd/containerd.sock"), "containerd")
        self.host.run("ctr", "--namespace=k8s.io", "images", "import", f"{self._inside}/pause.tar")

    def join(self):
        self.host.start(
            "kubelet",
            config=f"{self._inside}/kubelet.yml",
            kubeconfig=f"{PKI}/{self.name}.conf",
            node_ip=layout.address_of(self.name),
            housekeeping_interval="60s",
        )
        self.host.start(
            "kube-proxy",
            kubeconfig=f"{PKI}/admin.conf",
            proxy_mode="nftables",
            cluster_cidr=layout.PODS,
            conntrack_max_per_core=0,  # The table's size, too, belongs to the whole machine.
        )

    def close(self):
        if self.host:
            self.host.close()
            self.host = None

    def _state(self):
        """The status of its condition `Ready`, followed by any taints."""
        fields = '{.status.conditions[?(@.type=="Ready")].status}{.spec.taints}'
        return self._kubectl("get", "node", self.name, "--ignore-not-found", f"--output=jsonpath={fields}")

    def _containerd_settings(self):
        return f"""
version = 3
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]
[plugins."io.containerd.cri.v1.images"]
pinned_images.sandbox = "{PAUSE}"
registry.config_path = "{self._inside}/registries"
use_local_image_pull = true
[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = true
cni.bin_dirs = ["{TOOLS}/usr/lib/cni", "{self._inside}/plugins"]
cni.conf_dir = "{self._inside}/cni"
"""

    def _kubelet_settings(self):
        return {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"x509": {"clientCAFile": f"{PKI}/ca.crt"}},
            "tlsCertFile": f"{PKI}/{self.name}.crt",
            "tlsPrivateKeyFile": f"{PKI}/{self.name}.key",
            "cgroupRoot": f"/{self._cgroup}",
            "failSwapOn": False,
            "clusterDNS": [layout.DNS],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "volumePluginDir": "/var/lib/volume-plugins",
            # The disk is the machine's, and may be nearly full of other things.
            "evictionHard": {"memory.available": "100Mi", "nodefs.available": "200Mi"},
            "imageGCHighThresholdPercent": 100,
            "maxPods": 200,
            "kubeAPIQPS": 200,
            "kubeAPIBurst": 400,
            "registryPullQPS": 0,
            "nodeLeaseDurationSeconds": 8,  # It is renewed four times as often.
            "nodeStatusUpdateFrequency": "4s",
        }

    def _network_settings(self):
        addresses = {"type": "host-local", "subnet": layout.pods_of(self.name)}
        bridge = {"type": "bridge", "bridge": "pods", "isDefaultGateway": True, "hairpinMode": True, "ipam": addresses}
        return {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge, {"type": "enforcer"}]}


def _pause_image():
    """The image that holds a pod's namespaces, as `docker save` would write it."""
    layer = _tar({"pause": (layout.UNPACKED / "usr/bin/catatonit").read_bytes()})
    config = {
        "os": "linux",
        "architecture": engines._run("dpkg", "--print-architecture").strip(),
        "config": {"Entrypoint": ["/pause", "-P"], "User": "65535:65535"},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config", "Layers": ["layer"], "RepoTags": [PAUSE]}]
    return _tar({"layer": layer, "config": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()})


def _tar(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            member.mode = 0o755
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()
