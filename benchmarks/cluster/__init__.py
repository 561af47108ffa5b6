"""The two sides on Kubernetes, and the tests' cluster that they share. It needs root."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from support.cluster import Cluster


def new_cluster() -> "Cluster":
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    from support.cluster import Cluster

    return Cluster()
