"""`kubectl apply` and `wait`, on manifests that are tuned for an environment that is thrown away.

One pod has both containers, so it needs no Service. The data is in memory. The dependencies are in an image that the
nodes have, and the branch's files are in a ConfigMap, so nothing is built or pushed.
"""

import base64
import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks.answer import PATIENCE, Answer
from benchmarks.cluster import pages
from benchmarks.edits import Edit
from benchmarks.processes import run
from benchmarks.project import Project, commit
from benchmarks.sides import images
from benchmarks.sides.stack import Stack
from benchmarks.timing import Watch

if TYPE_CHECKING:
    from support.cluster import Cluster
    from support.cluster.clients import Namespace

# The entrypoint's temporary server does not listen on TCP.
_BEFORE = "tar -xzf /source/files.tgz && until (: </dev/tcp/127.0.0.1/5432) 2>/dev/null; do sleep 0.05; done"


def warm(cluster: "Cluster", project: Project) -> None:
    cluster.load(project.image("database"), images.built(project))


def new_environment(namespace: "Namespace", project: Project, edit: Edit, watch: Watch) -> None:
    """On a new branch, which has the edit as a commit. Writing the manifests is not timed."""
    stack = Stack.fresh(project)
    worktree = Path(stack.worktree)
    mark = project.lab.mark()
    edit.apply(worktree, mark)
    commit(worktree)
    manifests = worktree / "manifests.json"
    manifests.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": [_source(stack), _pod(stack)]}))
    kubectl = partial(run, *namespace.kubectl_command)
    with watch():
        kubectl("apply", "--validate=false", f"--filename={manifests}")
        kubectl("wait", "--for=condition=Ready", f"--timeout={PATIENCE}s", f"pod/{stack.name}")
    for answer in (project.answer, Answer(edit.page, mark)):
        pages.require(project, answer, partial(kubectl, "exec", stack.name, "--container=app", "--"))
    kubectl("delete", f"--filename={manifests}")


def _source(stack: Stack) -> dict[str, Any]:
    archive = Path(stack.worktree, "files.tgz")
    run("git", "archive", f"--output={archive}", "HEAD", cwd=archive.parent)
    content = {archive.name: base64.b64encode(archive.read_bytes()).decode()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": stack.name}, "binaryData": content}


def _pod(stack: Stack) -> dict[str, Any]:
    db = _container("db", stack.db, {"data": stack.tmpfs, "shm": "/dev/shm"}) | {"args": stack.db["command"]}
    app = _container("app", stack.app, {"source": "/source"}) | {
        "command": ["bash", "-c", f"{_BEFORE} && {stack.script}"],
        "workingDir": stack.app["working_dir"],
        # Once a second is as often as Kubernetes allows.
        "readinessProbe": {
            "httpGet": {"path": stack.answer.path, "port": stack.app_port},
            "periodSeconds": 1,
            "timeoutSeconds": 30,
        },
    }
    in_memory = [{"name": name, "emptyDir": {"medium": "Memory"}} for name in ("data", "shm")]
    spec = {
        "containers": [db, app],
        "volumes": [*in_memory, {"name": "source", "configMap": {"name": stack.name}}],
        "hostAliases": [{"ip": "127.0.0.1", "hostnames": ["db"]}],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": stack.name}, "spec": spec}


def _container(name: str, service: dict[str, Any], mounts: dict[str, str]) -> dict[str, Any]:
    return {
        "name": name,
        "image": service["image"],
        "imagePullPolicy": "Never",
        "env": [{"name": key, "value": value} for key, value in service["environment"].items()],
        "volumeMounts": [{"name": volume, "mountPath": path} for volume, path in mounts.items()],
    }
