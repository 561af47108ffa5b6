"""Users of the cluster: its administrator, and one who has only orch's Role in one namespace."""

import json
import subprocess

import yaml

from support import engines
from support.cluster.layout import CHECKOUT, KUBECTL

ROLE = CHECKOUT / "compose-templates/kubernetes/role.yml"
ACCOUNT = "orch"


class Client:
    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig
        self.kubectl_command = [str(KUBECTL), f"--kubeconfig={kubeconfig}", f"--cache-dir={kubeconfig.parent}/kubectl"]

    def kubectl(self, *arguments, input=None):
        """Its output. It must succeed."""
        command = [*self.kubectl_command, *map(str, arguments)]
        done = subprocess.run(command, input=input or "", capture_output=True, text=True, env=engines._bare())
        assert done.returncode == 0, f"kubectl {arguments} failed: {done.stderr}"
        return done.stdout

    def apply(self, *manifests):
        if manifests:
            self.kubectl("apply", "--server-side", "--validate=false", "-f-", input=yaml.safe_dump_all(manifests))

    def items(self, kinds, *arguments):
        return json.loads(self.kubectl("get", kinds, *arguments, "--output=json"))["items"]


class Namespace(Client):
    """Its `variables` make orch use it, and its `kubectl` has no more rights than orch."""

    def __init__(self, name, folder, registry):
        super().__init__(folder / f"{name}.kubeconfig")
        self.name = name
        self.variables = {
            "KUBECONFIG": str(self.kubeconfig),
            "ORCH_RUNTIME": "kubernetes",
            "ORCH_REGISTRY": f"{registry}/orch",
        }
        self._audit_log = folder / "audit.log"

    def manifests(self):
        labels = {"pod-security.kubernetes.io/enforce": "baseline"}
        role = yaml.safe_load(ROLE.read_text())
        role["metadata"]["namespace"] = self.name
        binding = {
            "apiVersion": role["apiVersion"],
            "kind": "RoleBinding",
            "metadata": role["metadata"],
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role["metadata"]["name"]},
            "subjects": [{"kind": "ServiceAccount", "name": ACCOUNT, "namespace": self.name}],
        }
        # No pod is admitted without `default`, which a controller would make only a little later.
        accounts = [
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": self.name}}
            for name in (ACCOUNT, "default")
        ]
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": labels}}
        return [namespace, role, binding, *accounts]

    def requests(self):
        """The verb and URI of each request that its user has made so far. A watch or an exec is one."""
        user = f"system:serviceaccount:{self.name}:{ACCOUNT}"
        whole_lines = self._audit_log.read_text().split("\n")[:-1]
        events = map(json.loads, whole_lines)
        return [(event["verb"], event["requestURI"]) for event in events if event["user"]["username"] == user]
