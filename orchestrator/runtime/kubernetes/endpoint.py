"""A namespace, as a record has it. Reading one needs no client."""

from dataclasses import dataclass, field

SCHEME = "kubernetes://"


@dataclass(frozen=True)
class ClusterEndpoint:
    url: str
    """`kubernetes://SERVER/NAMESPACE`. The other fields are only ways to get there."""
    kubeconfig: str = field(default="", compare=False)
    """Empty for the service account of the pod that orch runs in."""
    context: str = field(default="", compare=False)
    registry: str = field(default="", compare=False)

    @property
    def namespace(self) -> str:
        return self.url.rpartition("/")[2]
