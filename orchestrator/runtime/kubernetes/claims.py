"""An environment's one claim, and the idle pod through which orch works on it.

All the environment's pods go to that pod's node, since a claim can be mounted on one node at a time.
"""

import json
import os
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Unpack

from orchestrator.core import concurrency
from orchestrator.core.errors import OrchError
from orchestrator.core.output import Output
from orchestrator.core.records import Json
from orchestrator.core.settings import Settings
from orchestrator.runtime.errors import Missing, NameInUse, Refusal, StorageUnreachable, disk_full
from orchestrator.runtime.interface import Write
from orchestrator.runtime.kubernetes import commands, manifests, objects, pods
from orchestrator.runtime.kubernetes.api import Api
from orchestrator.runtime.kubernetes.images import Images, Published
from orchestrator.runtime.specs import IDLE, CommandOptions

PLURAL = "persistentvolumeclaims"
ROOT = "/claim"
_TOOLS = "orch/tools"
"""An annotation: the pod's spec, so that it can be made again with no registry and no contract."""
_NODE = "orch/node"
"""An annotation: where the claim was last used."""
_RESOURCES = {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"cpu": "1", "memory": "256Mi"}}
_START_SECONDS = 0.4
"""No pod starts sooner."""
_FILL = '[ ! -d "$1" ] || { mkdir -p "$2"; cp -a "$1/." "$2"; sync -f "$2"; }'
_EMPTY, _IN_USE = 3, 4
# Some storage does not follow a pod to another node, and some does even while the first node is still writing to it.
# The mark shows the one. The lock, which a process holds for as long as the pod lives, shows the other.
_TAKE = f"""
cd {ROOT} || exit
[ -e .orch-lock ] || [ "$0" = new ] || exit {_EMPTY}
[ ! -e /dev/shm/held ] || exit 0
exec 9>>.orch-lock
flock -n 9 || {{ sleep 1; [ -e /dev/shm/held ] && exit 0; flock -n 9 || exit {_IN_USE}; }}
: >/dev/shm/held
{" ".join(IDLE)} </dev/null >/dev/null 2>&1 &
"""


class Claims:
    def __init__(self, api: Api, images: Images) -> None:
        self._api = api
        self._images = images
        self._claims: dict[str, Json] = {}
        self._ready: dict[str, Json] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def forget(self) -> None:
        """Another process may have changed things since they were read."""
        self._claims = {}
        self._ready = {}

    def provide(self, name: str, labels: Mapping[str, str], tools: str) -> Json:
        """Also strikes off the pods of a lost node, and those that a killed command was filling it with."""
        claim = self._api.get(PLURAL, name) or self._create(name, labels, tools)
        if objects.labels_of(claim).get("orch.worktree") != labels["orch.worktree"]:
            return claim
        if claim["metadata"].get("deletionTimestamp"):
            repair = f"orch down {labels['orch.environment']}"
            raise OrchError("cleanup-incomplete", f"The claim {name} is being removed.", repair)
        self._claims[name] = claim
        self._ready.pop(name, None)
        left = [pod for pod in self._pods(claim) if pods.status(pod) == "lost" or _is_filler(pod, claim)]
        concurrency.each(lambda pod: pods.end(self._api, pod, 0), left)
        self._pod(claim)
        return claim

    def read(self, name: str) -> Json:
        if claim := self._claims.get(name) or self._api.get(PLURAL, name):
            self._claims[name] = claim
            return claim
        raise StorageUnreachable("not-ready", f"The claim {name} has been removed.", "Run `orch up`.")

    def is_unused(self, name: str) -> bool:
        """Whether no pod has ever had it, so that it holds nothing."""
        return name not in self._ready and not objects.annotation(self.read(name), _NODE)

    def node(self, name: str) -> str:
        return pods.node(self._ready.get(name) or pods.wait(self._api, self._pod(self.read(name)), pods.node))

    def execute(self, name: str, argv: Sequence[str], write: Write, **options: Unpack[CommandOptions]) -> Output:
        self._take(name)
        return commands.execute(self._api, name, argv, write, **options)

    def shell(self, name: str, script: str, *arguments: str, **options: Unpack[CommandOptions]) -> str:
        """Runs one of orch's own scripts, which must succeed, in the claim's root."""
        self._take(name)
        return self._shell(name, script, *arguments, **options)

    def is_at_hand(self, name: str) -> bool:
        """Whether work on it would need no pod to be started."""
        return name in self._ready or pods.status(self._api.get("pods", name) or {}) == "running"

    def fill(self, name: str, image: Published, source: str, folder: str) -> None:
        """Copies a folder of an image, if it has that, on the node. Its pod starts beside the idle one."""
        spec = _tool(image, name) | {"affinity": manifests.on_node(self.node(name))}
        metadata = objects.part_of(PLURAL, self.read(name), f".fill-{os.urandom(3).hex()}")
        made = self._api.create("pods", {"metadata": metadata, "spec": spec})
        try:
            self._take(name)
            placed = pods.wait(self._api, made, pods.node)
            pods.once_running(self._api, placed, lambda: self._shell(metadata["name"], _FILL, source, folder), 0)
        finally:
            self._api.delete("pods", made, 0)

    def rest(self, claim: Json) -> None:
        self._ready.pop(claim["metadata"]["name"], None)
        own = [pod for pod in self._pods(claim) if objects.belongs_to(pod, claim)]
        concurrency.each(lambda pod: pods.end(self._api, pod), own)

    def remove(self, claim: Json) -> None:
        """Kubernetes keeps it for as long as a pod has it, and schedules no new one on it."""
        self._api.delete(PLURAL, claim)
        for pod in self._pods(claim):
            if objects.belongs_to(pod, claim):
                pods.end(self._api, pod, 0)
        self.forget()

    def _shell(self, pod: str, script: str, *arguments: str, **options: Unpack[CommandOptions]) -> str:
        streams = {1: bytearray(), 2: bytearray()}
        argv = ["sh", "-ec", f"cd {ROOT}\n{script}", "sh", *arguments]
        output = commands.execute(self._api, pod, argv, lambda stream, data: streams[stream].extend(data), **options)
        if output.exit_code:
            action = f"work on {pod}"
            said = streams[2].decode(errors="replace")[-2000:]
            raise disk_full(action, said) or Refusal(action, said or f"exit code {output.exit_code}")
        return streams[1].decode(errors="replace")

    def _create(self, name: str, labels: Mapping[str, str], tools: str) -> Json:
        settings = Settings.load().kubernetes
        metadata = objects.metadata("volume", name, labels)
        metadata["annotations"][_TOOLS] = json.dumps(_tool(self._images.require(tools), name))
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": settings.storage}}}
        chosen = {"storageClassName": settings.storage_class} if settings.storage_class else {}
        return self._api.create(PLURAL, {"metadata": metadata, "spec": spec | chosen})

    def _pods(self, claim: Json) -> list[Json]:
        return objects.originals(self._api.all("pods", objects.of_same_environment(objects.labels_of(claim))))

    def _pod(self, claim: Json) -> Json:
        """The idle one, made if need be. It may still be starting."""
        name = claim["metadata"]["name"]
        old = self._api.get("pods", name)
        if old and not objects.belongs_to(old, claim):
            raise OrchError("ownership-conflict", f"The pod {name} is not this environment's.", "Choose another ID.")
        if old and pods.status(old) == "lost":
            message = f"The environment's node, {pods.node(old)}, is lost."
            raise StorageUnreachable("not-ready", message, "Run `orch repair`.")
        if old and pods.status(old) in ("created", "running") and not old["metadata"].get("deletionTimestamp"):
            return old
        if old:
            pods.end(self._api, old)
        spec = json.loads(objects.annotation(claim, _TOOLS)) | self._placement(claim)
        try:
            return self._api.create("pods", {"metadata": objects.part_of(PLURAL, claim), "spec": spec})
        except NameInUse:
            return self._pod(claim)

    def _placement(self, claim: Json) -> Json:
        """At first the scheduler's choice, which is the node with the most room."""
        if not (last := objects.annotation(claim, _NODE)):
            return {}
        running = [pod for pod in self._pods(claim) if pods.status(pod) == "running"]
        return {"affinity": manifests.on_node(last, is_required=bool(running))}

    def _take(self, name: str) -> None:
        with self._locks[name]:
            if name in self._ready:
                return
            claim = self.read(name)
            pod = pods.wait(self._api, self._pod(claim), pods.node)
            last = objects.annotation(claim, _NODE)
            said = bytearray()
            argv = ["sh", "-c", _TAKE, "used" if last else "new"]
            taking = partial(commands.execute, self._api, name, argv, lambda _, data: said.extend(data))
            code = pods.once_running(self._api, pod, taking, _START_SECONDS).exit_code
            if code:
                pods.end(self._api, pod, 0)
                raise _not_taken(name, code, said.decode(errors="replace"), last, pods.node(pod))
            if last != pods.node(pod):
                with suppress(Missing):
                    self._api.amend(PLURAL, claim, annotations={_NODE: pods.node(pod)})
                claim["metadata"]["annotations"][_NODE] = pods.node(pod)
            self._ready[name] = pod


def _tool(image: Published, claim: str) -> Json:
    container = {
        "command": list(IDLE),
        "securityContext": {"runAsUser": 0, "runAsGroup": 0},
        "resources": _RESOURCES,
        "volumeMounts": [{"name": manifests.CLAIM, "mountPath": ROOT}],
    }
    volumes = [{"name": manifests.CLAIM, "persistentVolumeClaim": {"claimName": claim}}]
    return manifests.pod(image, container, volumes=volumes, shareProcessNamespace=True, terminationGracePeriodSeconds=1)


def _is_filler(pod: Json, claim: Json) -> bool:
    return objects.belongs_to(pod, claim) and pod["metadata"]["name"] != claim["metadata"]["name"]


def _not_taken(name: str, code: int, said: str, last: str, now: str) -> OrchError:
    again = f"Run `orch repair` when {last} is back."
    if code == _EMPTY:
        return StorageUnreachable("not-ready", f"The data is on {last}, and did not follow to {now}.", again)
    if code == _IN_USE and not said:
        message = f"{last} is cut off, but is still using the data, which two servers would destroy."
        return StorageUnreachable("not-ready", message, f"{again[:-1]}, or switched off.")
    return Refusal(f"open {name}", said)
