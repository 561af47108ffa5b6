"""Where things are, on the machine and inside the cluster."""

from pathlib import Path

CHECKOUT = Path(__file__).parents[3]
UNPACKED = CHECKOUT / ".tools/kubernetes"
"""Where scripts/with-tools.sh puts the programs."""
KUBECTL = UNPACKED / "conda/bin/kubectl"

TOOLS = "/run/tools"
"""Where a host finds the programs."""
INSIDE = "/run/cluster"
"""Where a host finds the cluster's folder."""
ENFORCER_SOCKET = "enforcer.sock"

NODES = {"node-1": 1, "node-2": 2}
"""Each node's number, from which its addresses come."""
CONTROL_PLANE = "198.18.0.1"
DNS = "198.18.0.53"
API_PORT = 6443
API = f"https://{CONTROL_PLANE}:{API_PORT}"
REGISTRY_PORT = 5000
PODS = "10.244.0.0/16"
SERVICES = "10.96.0.0/16"
API_SERVICE = "10.96.0.1"


def address_of(node):
    return f"198.18.0.{10 + NODES[node]}"


def pods_of(node):
    return f"10.244.{NODES[node]}.0/24"


def network_of(node, control_plane_pid):
    """The node's network namespace. The control plane holds it, so that it outlasts the node's processes."""
    return f"/proc/{control_plane_pid}/root/run/netns/{node}"
