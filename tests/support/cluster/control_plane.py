"""The host with etcd, Kubernetes' servers, CoreDNS and the registry. It is also the switch between the nodes."""

import yaml

from support.cluster import layout
from support.cluster.credentials import PKI
from support.cluster.hosts import Host
from support.cluster.layout import API, CONTROL_PLANE, DNS, ENFORCER_SOCKET, INSIDE, NODES, SERVICES

AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete", "Panic"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}
"""One line for each request by a service account, written before it is answered."""
REGISTRY = {
    "version": 0.1,
    "log": {"level": "warn"},
    "storage": {"filesystem": {"rootdirectory": "/var/lib/registry"}, "delete": {"enabled": True}},
    "http": {"addr": f"{CONTROL_PLANE}:{layout.REGISTRY_PORT}"},
}
COREFILE = f"""
. {{
    bind {DNS}
    errors
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig {PKI}/admin.conf
    }}
}}
"""


class ControlPlane(Host):
    def __init__(self, folder):
        super().__init__("control-plane", folder, setup=_network())
        self._folder = folder

    def start_api(self, authority):
        authority.issue("api", "/CN=api", ["127.0.0.1", CONTROL_PLANE, layout.API_SERVICE])
        (self._folder / "audit.yml").write_text(yaml.safe_dump(AUDIT_POLICY))
        self.start("etcd", "--unsafe-no-fsync", data_dir="/var/lib/etcd", log_level="warn")
        self.start(
            "kube-apiserver",
            etcd_servers="http://127.0.0.1:2379",
            bind_address=CONTROL_PLANE,
            advertise_address=CONTROL_PLANE,
            secure_port=layout.API_PORT,
            service_cluster_ip_range=SERVICES,
            tls_cert_file=f"{PKI}/api.crt",
            tls_private_key_file=f"{PKI}/api.key",
            client_ca_file=f"{PKI}/ca.crt",
            authorization_mode="Node,RBAC",
            enable_admission_plugins="NodeRestriction",
            service_account_issuer="https://kubernetes.default.svc",
            service_account_key_file=f"{PKI}/tokens.key",
            service_account_signing_key_file=f"{PKI}/tokens.key",
            kubelet_certificate_authority=f"{PKI}/ca.crt",
            kubelet_client_certificate=f"{PKI}/admin.crt",
            kubelet_client_key=f"{PKI}/admin.key",
            kubelet_preferred_address_types="InternalIP",
            audit_policy_file=f"{INSIDE}/audit.yml",
            audit_log_path=f"{INSIDE}/audit.log",
            audit_log_maxsize=10_000,
        )

    def start_registry(self):
        (self._folder / "registry.yml").write_text(yaml.safe_dump(REGISTRY))
        self.start("docker-registry", "serve", f"{INSIDE}/registry.yml")

    def start_relay(self, listeners):
        """Passes the connections to each socket on to the port that it is listed under."""
        routes = [f"{listener.fileno()}:{CONTROL_PLANE}:{port}" for port, listener in listeners.items()]
        descriptors = [listener.fileno() for listener in listeners.values()]
        self.start_python("relay", layout.CHECKOUT / "tests/support/cluster/relay.py", *routes, pass_fds=descriptors)

    def wait_for_api(self):
        check = ["curl", "--fail", "--max-time", "5", "--cacert", f"{PKI}/ca.crt", f"{API}/readyz"]
        self.wait_for(lambda: self.succeeds(*check), "kube-apiserver")

    def start_controllers(self):
        common = {"kubeconfig": f"{PKI}/admin.conf", "leader_elect": "false", "secure_port": 0}
        common |= {"kube_api_qps": 200, "kube_api_burst": 400}
        self.start("kube-scheduler", **common)
        self.start(
            "kube-controller-manager",
            **common,
            root_ca_file=f"{PKI}/ca.crt",
            service_account_private_key_file=f"{PKI}/tokens.key",
            enable_hostpath_provisioner="true",
            flex_volume_plugin_dir="/var/lib/volume-plugins",
            node_monitor_period="1s",
            node_monitor_grace_period="12s",
        )
        (self._folder / "Corefile").write_text(COREFILE)
        self.start("coredns", conf=f"{INSIDE}/Corefile")
        self.start_python("enforcer", "-m", "support.cluster.enforcer", self._folder, self.pid)
        self.wait_for((self._folder / ENFORCER_SOCKET).exists, "enforcer")

    def enforce_policies(self, enforced):
        url = f"http://enforcer/{'on' if enforced else 'off'}"
        self.run("curl", "--fail", "--unix-socket", f"{INSIDE}/{ENFORCER_SOCKET}", "--request", "PUT", url)


def _network():
    """A bridge with a cable to each node. No host has a default route, or a link to the machine."""
    lines = [
        "ip link set lo up",
        # Or the bridge would take the address of a cable, and change it when that is pulled.
        "ip link add switch address 02:00:00:00:00:01 up type bridge",
        f"ip address add {CONTROL_PLANE}/24 dev switch",
        f"ip address add {DNS}/24 dev switch",
    ]
    for node in NODES:
        routes = [f"{layout.pods_of(other)} via {layout.address_of(other)}" for other in NODES if other != node]
        lines += [
            f"ip netns add {node}",
            f"ip link add {node} up master switch type veth peer name eth0 netns {node}",
            f"ip route add {layout.pods_of(node)} via {layout.address_of(node)}",
            f"ip -n {node} link set lo up",
            f"ip -n {node} link set eth0 up",
            f"ip -n {node} address add {layout.address_of(node)}/24 dev eth0",
            *(f"ip -n {node} route add {route}" for route in [*routes, f"{SERVICES} dev eth0"]),
        ]
    return lines
