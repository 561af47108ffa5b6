"""A real Kubernetes cluster of two nodes, with CoreDNS and a registry, in namespaces of its own. Needs root."""

from support.cluster.cluster import Cluster

__all__ = ["Cluster"]
