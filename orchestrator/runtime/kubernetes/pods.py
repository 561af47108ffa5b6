"""Reads how a pod is, waits for it to start, and ends it."""

import time
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from typing import TypeVar

from orchestrator.core import concurrency
from orchestrator.core.errors import OrchError
from orchestrator.core.records import Json
from orchestrator.core.settings import Settings, settings_path
from orchestrator.runtime.errors import Refusal, StorageUnreachable
from orchestrator.runtime.kubernetes import commands
from orchestrator.runtime.kubernetes.api import Api

T = TypeVar("T")
_START_SECONDS = 600
"""A node may have a large image to pull."""
_END_SECONDS = 30
"""Beyond the time that the pod has to stop."""
_RETRY_SECONDS = 30
"""For the kubelet to make a container at its second try."""
_EAGER_PAUSES = [0.08] * 12
_NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName")
_NO_CONTAINER = ("CreateContainerConfigError", "CreateContainerError")


def container_status(pod: Json) -> Json:
    statuses = pod.get("status", {}).get("containerStatuses", ())
    return next((each for each in statuses if each["name"] == commands.CONTAINER), {})


def state(pod: Json) -> Json:
    """One of `waiting`, `running` and `terminated`, with its details."""
    return dict(container_status(pod).get("state", {}))


def status(pod: Json) -> str:
    """When a node falls silent, Kubernetes marks its pods as not ready and leaves the rest as it last heard."""
    phase = pod.get("status", {}).get("phase")
    if "terminated" in state(pod) or phase in ("Succeeded", "Failed"):
        return "exited"
    if "running" not in state(pod):
        return "created"
    was_ready, is_ready = (_condition(pod, kind).get("status") == "True" for kind in ("ContainersReady", "Ready"))
    if (was_ready and not is_ready) or phase == "Unknown":
        return "lost"
    return "removing" if pod["metadata"].get("deletionTimestamp") else "running"


def address(pod: Json) -> str | None:
    addresses = [each["ip"] for each in pod.get("status", {}).get("podIPs", ())]
    return next((each for each in addresses if "." in each), None) if status(pod) == "running" else None


def node(pod: Json) -> str:
    return str(pod["spec"].get("nodeName", ""))


def claims(pod: Json) -> list[str]:
    return [
        each["persistentVolumeClaim"]["claimName"]
        for each in pod["spec"].get("volumes", ())
        if "persistentVolumeClaim" in each
    ]


def has_started(pod: Json) -> bool:
    return status(pod) != "created"


def wait(api: Api, pod: Json, condition: Callable[[Json], object] = has_started) -> Json:
    """One that cannot start is removed, so that it holds no quota and starts behind no one's back."""
    began = time.monotonic()
    name = pod["metadata"]["name"]
    for now in api.observe("pods", pod):
        if problem := _problem(api, now, time.monotonic() - began):
            with suppress(OrchError):
                api.delete("pods", now, 0)
            raise problem
        if condition(now):
            return now
    raise Refusal(f"start {name}", "it was removed meanwhile")


def once_running(api: Api, pod: Json, command: Callable[[], T], not_before: float) -> T:
    """For a pod that has a node. The kubelet reports a start up to a second late, so the command is simply tried.

    It must be safe to repeat.
    """
    starting = concurrency.spawn(lambda: wait(api, pod))
    for pause in (not_before, *_EAGER_PAUSES):
        if futures.wait([starting], pause).done:
            break
        with suppress(Refusal):
            return command()
    starting.result()
    return command()


def end(api: Api, pod: Json, seconds: int | None = None) -> None:
    """Returns when it has gone. One on a lost node is only struck off, as nothing there will answer."""
    api.delete("pods", pod, seconds)
    deadline = time.monotonic() + (seconds or pod["spec"]["terminationGracePeriodSeconds"]) + _END_SECONDS
    for now in api.observe("pods", pod) if seconds != 0 else ():
        if status(now) in ("lost", "exited"):  # The kubelet takes a second more to clear an ended one away.
            api.delete("pods", now, 0)
            return
        if time.monotonic() > deadline:
            raise Refusal(f"stop {pod['metadata']['name']}", f"its node, {node(now)}, does not confirm it")


def _problem(api: Api, pod: Json, seconds: float) -> OrchError | None:
    action = f"start {pod['metadata']['name']}"
    waiting = state(pod).get("waiting", {})
    ended = state(pod).get("terminated", {})
    scheduling = _condition(pod, "PodScheduled")
    if scheduling.get("status") == "False" and seconds >= Settings.load().kubernetes.schedule_seconds:
        return _unschedulable(pod, scheduling.get("message", ""))
    if waiting.get("reason") in _NO_IMAGE:
        repair = f"Let the nodes reach the registry, or name a `kubernetes.imagePullSecret` in {settings_path()}."
        return OrchError("runtime-missing", f"{node(pod)} could not pull an image: {waiting.get('message')}", repair)
    is_stuck = waiting.get("reason") in _NO_CONTAINER and seconds > _RETRY_SECONDS
    if is_stuck or ended.get("reason") == "StartError":
        return commands.refusal(action, (waiting or ended).get("message", ""))
    if pod.get("status", {}).get("reason", "").startswith("OutOf"):
        return _unschedulable(pod, pod["status"].get("message", ""))
    if seconds > _START_SECONDS and not has_started(pod):
        return Refusal(action, api.events(pod) or f"it is still pending after {_START_SECONDS} s")
    return None


def _unschedulable(pod: Json, said: str) -> OrchError:
    said = said.partition(" preemption:")[0].partition(" no new claims")[0]
    if "unbound" in said or "persistent volumes to bind" in said:
        repair = f"Name a class with room under `kubernetes.storageClass` in {settings_path()}."
        return OrchError("no-room", f"The cluster has given the environment no volume: {said}", repair)
    if "volume" in said.lower() and "node affinity" in said and "Insufficient" not in said and "Too many" not in said:
        message = f"The environment's data is on a node that is lost or closed, and has been left as it is: {said}"
        return StorageUnreachable("not-ready", message, "Run `orch repair` when that node is back.")
    repair = "Free some with `orch stop` or `orch down`, or lower `cpus` and `mem_limit` in the contract."
    return OrchError("no-room", f"No node has room for {pod['metadata']['name']}: {said}", repair)


def _condition(pod: Json, kind: str) -> Json:
    return next((each for each in pod.get("status", {}).get("conditions", ()) if each["type"] == kind), {})
