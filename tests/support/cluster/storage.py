"""Two kinds of storage, which differ in the ways that real ones do."""

import os

from support.cluster.layout import INSIDE, NODES

LOCAL_VOLUMES = 16
"""How many each node keeps free."""
CLASSES = [
    {
        # Made on demand and seen by every node. A volume is root's, with mode 0750, whatever the pod's `fsGroup`.
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": "kubernetes.io/host-path",
    },
    {
        # Made beforehand and lost with its node. It honours `fsGroup`.
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "local"},
        "provisioner": "kubernetes.io/no-provisioner",
        "volumeBindingMode": "WaitForFirstConsumer",
    },
]


def missing_local_volumes(folder, volumes):
    """Makes the folders of as many as have been claimed among `volumes`, and yields their manifests."""
    free = [each["metadata"]["name"] for each in volumes if "claimRef" not in each["spec"]]
    for node in NODES:
        for _ in range(LOCAL_VOLUMES - sum(name.startswith(f"{node}-") for name in free)):
            name = f"{node}-{os.urandom(4).hex()}"
            (folder / node / "disks" / name).mkdir(parents=True)
            yield _local_volume(name, node)


def _local_volume(name, node):
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    spec = {
        "storageClassName": "local",
        "capacity": {"storage": "100Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": f"{INSIDE}/{node}/disks/{name}"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
    }
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}
