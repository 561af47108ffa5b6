"""From orch's specs and the contract's options to the spec of a pod. All pass the `baseline` Pod Security level."""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from orchestrator.core.records import Json
from orchestrator.core.settings import Settings
from orchestrator.runtime.kubernetes.commands import CONTAINER
from orchestrator.runtime.kubernetes.images import Published
from orchestrator.runtime.specs import ContainerSpec

if TYPE_CHECKING:
    from orchestrator.contract.services import Database, Service

CLAIM = "claim"
"""The name of the environment's claim within a pod."""
_SMALLEST_MEMORY = 64 << 20
_SMALLEST_CPU = 0.02
"""With no request at all, a scheduler would put any number on one node."""
_STOP_SECONDS = 10


def unsupported(options: "Service | Database") -> list[str]:
    """`logging` is not among them: it says only how much output is kept, and the kubelet bounds that too."""
    keys = [key for key in ("ulimits", "pids_limit", "stop_signal") if getattr(options, key, None)]
    keys += ["cap_add: NET_RAW"] if "NET_RAW" in _capabilities(options.cap_add) else []
    is_label = not options.hostname or re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", options.hostname)
    return keys if is_label else [*keys, f"hostname: {options.hostname}"]


def pod(image: Published, container: Json, **more: object) -> Json:
    """It gets no token and no address of the cluster's own, and cannot look up the cluster's names."""
    secret = Settings.load().kubernetes.image_pull_secret
    return {
        "containers": [{"name": CONTAINER, "image": image.reference, **container}],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "dnsPolicy": "Default",
        "nodeSelector": {"kubernetes.io/arch": image.architecture},
        "imagePullSecrets": [{"name": secret}] if secret else [],
        **more,
    }


def on_node(name: str, *, is_required: bool = True) -> Json:
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
    if is_required:
        return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}}


def of_options(spec: ContainerSpec) -> Json:
    """What the spec's options come to, for the container and for its pod. It is kept, to make the same again."""
    options = spec.options
    folders = dict.fromkeys(spec.in_memory, 0) | {"/dev/shm": spec.shm_bytes} if spec.shm_bytes else {}
    init = getattr(options, "init", None)
    settings: Json = {
        "container": {"resources": _resources(options), "securityContext": {}},
        # The pod's pause process is then PID 1.
        "pod": {"shareProcessNamespace": init if isinstance(init, bool) else True},
        "memory": folders,
        "hosts": {},
        "labels": {},
    }
    seconds = spec.stop_seconds or (options and options.stop_grace_period) or _STOP_SECONDS
    settings["pod"]["terminationGracePeriodSeconds"] = math.ceil(seconds)
    if not options:
        return settings
    folders |= {"/dev/shm": options.shm_size} if options.shm_size else {}
    folders |= {entry.partition(":")[0]: _size(entry) for entry in options.tmpfs}
    security = {"capabilities": {"add": _capabilities(options.cap_add), "drop": _capabilities(options.cap_drop)}}
    settings["container"] |= {
        "tty": getattr(options, "tty", False),
        "stdin": getattr(options, "stdin_open", False),
        "securityContext": {
            **security,
            "readOnlyRootFilesystem": getattr(options, "read_only", False),
            "allowPrivilegeEscalation": all(each.endswith("false") for each in options.security_opt),
        },
    }
    sysctls = [{"name": name, "value": value} for name, value in options.sysctls.items()]
    settings["pod"] |= {"securityContext": {"sysctls": sysctls}, "hostname": options.hostname}
    if options.dns:
        settings["pod"] |= {"dnsPolicy": "None", "dnsConfig": {"nameservers": options.dns}}
    return settings | {"hosts": dict(options.extra_hosts), "labels": dict(options.labels)}


def literal(word: str) -> str:
    """The kubelet expands `$(NAME)` in a command."""
    return word.replace("$", "$$")


def _resources(options: "Service | Database | None") -> Json:
    memory = options and options.mem_limit
    cpus = options and options.cpus
    limits = ({"memory": str(memory)} if memory else {}) | ({"cpu": f"{math.ceil(cpus * 1000)}m"} if cpus else {})
    reserved = (options and options.mem_reservation) or memory or _SMALLEST_MEMORY
    requests = {"memory": str(reserved), "cpu": f"{math.ceil((cpus or _SMALLEST_CPU) * 1000)}m"}
    return {"limits": limits, "requests": requests}


def _capabilities(names: Sequence[str]) -> list[str]:
    return [name.upper().removeprefix("CAP_") for name in names]


def _size(entry: str) -> int:
    found = re.search(r"size=(\d+)([kmg]?)", entry, re.IGNORECASE)
    return int(found[1]) << 10 * " kmg".index(found[2].lower() or " ") if found else 0
