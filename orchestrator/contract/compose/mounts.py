"""A Compose service's volumes, secrets, configs and synced files, as mounts private to one environment."""

import posixpath
from pathlib import PurePosixPath

from orchestrator.contract.compose.project import Entries, Project, literal


def only(entries: Entries, *known: str) -> None:
    """Refuses the first key that is set and is not among those known."""
    for key, value in entries.items():
        if key not in known and value not in (None, {}, []) and not key.startswith("x-"):
            raise ValueError(f"orch does not honour `{key}`")


def volume(project: Project, entry: Entries) -> Entries:
    only(entry, "type", "source", "target", "read_only", "consistency", "bind", "volume")
    only(entry.get("bind", {}), "create_host_path", "selinux")
    only(entry.get("volume", {}))
    mount: Entries = literal({key: entry[key] for key in ("type", "source", "target", "read_only") if key in entry})
    if mount["type"] == "bind":
        if mount["source"].endswith("/docker.sock"):
            raise ValueError("the Docker socket controls every environment, so it cannot be isolated")
        mount["source"] = project.path(entry["source"])
    elif mount["type"] == "volume":
        declared = project.model.get("volumes", {}).get(mount.get("source")) or {}
        if declared.get("driver_opts") or declared.get("driver", "local") != "local":
            raise ValueError(f"the driver of the volume `{mount['source']}` keeps its data outside the environment")
    elif mount["type"] != "tmpfs":
        raise ValueError(f"orch does not honour mounts of type `{mount['type']}`")
    return mount


def tmpfs(entry: Entries) -> str:
    """A long-form tmpfs that has options, in the form of the `tmpfs` key."""
    options = [
        f"{key}={value:o}" if key == "mode" and isinstance(value, int) else f"{key}={value}"
        for key, value in entry["tmpfs"].items()
    ]
    if entry.get("read_only"):
        options.append("ro")
    return f"{literal(entry['target'])}:{','.join(options)}"


def granted(project: Project, kind: str, entry: Entries) -> Entries:
    """One of a service's `secrets` or `configs`. Compose, too, mounts the file as it is, whatever `mode` says."""
    declared = project.model[kind][entry["source"]]
    if "file" not in declared:
        raise ValueError(f"`{entry['source']}` does not come from a `file`, the only kind that orch honours")
    source = project.path(declared["file"])
    if not (project.root / source).exists():
        raise ValueError(f"{source} is missing")
    target = posixpath.join("/run/secrets" if kind == "secrets" else "/", entry.get("target") or entry["source"])
    return {"type": "bind", "source": source, "target": literal(target), "read_only": True}


def synced(project: Project, service: Entries) -> list[Entries]:
    """Mounts for the `develop.watch` paths that no rebuild would bring in."""
    only(service["develop"], "watch")
    context = project.path(service["build"]["context"]) if "build" in service else None
    mounts = []
    for rule in service["develop"].get("watch", []):
        path = project.path(rule["path"])
        if context and PurePosixPath(path).is_relative_to(context):
            continue
        if rule["action"] not in ("sync", "sync+restart"):
            raise ValueError(f"orch does not honour `{rule['action']}` for {path}, which is not in a build's context")
        mounts.append({"type": "bind", "source": path, "target": literal(rule["target"]), "read_only": True})
    return mounts
