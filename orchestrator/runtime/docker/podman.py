"""Where Podman's Docker API differs from Docker's, as seen on Podman 5.8."""

from collections.abc import Iterable

from orchestrator.core.records import Json

ADDED_VARIABLES = ("HOME", "HOSTNAME", "TERM", "container")
WITHOUT_PROXIES = {
    "UnsetEnv": [case(f"{kind}_proxy") for kind in ("http", "https", "ftp", "no") for case in (str, str.upper)]
}
"""For the body that creates a container, which would get the service's own proxy, and a saved image its password."""
_OWN_DEFAULTS = ("Annotations", "Binds", "IpcMode", "PidMode", "Runtime", "UTSMode")


def as_docker(container: Json) -> Json:
    """A container's inspection, with the mounts and the network that it was asked for where Docker has them."""
    host = {name: value for name, value in container["HostConfig"].items() if name not in _OWN_DEFAULTS}
    host["Mounts"] = [
        {
            "Type": each["Type"],
            "Source": each.get("Name") or each["Source"],
            "Target": each["Destination"],
            "ReadOnly": not each["RW"],
        }
        for each in container["Mounts"]
    ]
    host["NetworkMode"] = next(iter(container["NetworkSettings"]["Networks"] or ()), host["NetworkMode"])
    return container | {"HostConfig": host}


def lowerdir(paths: Iterable[str]) -> str:
    """It runs mount(8), which from 2.39 takes no value of more than 255 bytes. This form needs Linux 6.8."""
    return ",".join(f"lowerdir+={path}" for path in paths)
