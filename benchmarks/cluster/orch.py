"""orch, with the variables that choose a cluster."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from benchmarks.answer import Answer
from benchmarks.cluster import pages
from benchmarks.edits import Edit
from benchmarks.processes import ORCH, Failure
from benchmarks.project import Project, commit
from benchmarks.sides.orch import Orch
from benchmarks.timing import Watch

if TYPE_CHECKING:
    from support.cluster import Cluster
    from support.cluster.clients import Namespace


def fresh(namespace: "Namespace", project: Project) -> Orch:
    settings = [f"{name}={value}" for name, value in namespace.variables.items()]
    return replace(Orch.fresh(project), program=("env", *settings, ORCH))


def require(side: Orch, answer: Answer) -> None:
    pages.require(side.project, answer, partial(side, "exec", side.id, "--"))


def warm(cluster: "Cluster", namespace: "Namespace", project: Project) -> None:
    """Afterwards the registry and each of the two nodes have the project's images."""
    for other in cluster.nodes:
        cluster.kubectl("cordon", other)
        side = fresh(namespace, project)
        side("up", side.id)
        if not namespace.items("pods"):
            raise Failure("`orch up` made no pod, so it did not use the cluster.")
        side.down()
        cluster.kubectl("uncordon", other)


def new_environment(namespace: "Namespace", project: Project, edit: Edit, watch: Watch) -> None:
    """On a new branch, which has the edit as a commit."""
    side = fresh(namespace, project)
    mark = project.lab.mark()
    edit.apply(side.path, mark)
    commit(side.path)
    with watch():
        side("up", side.id)
    require(side, project.answer)
    if edit.page:
        require(side, Answer(edit.page, mark))
    else:
        side.sql(f"select from {mark}")
    side.down()
