"""What has been written in a running container, outside its mounts. Kubernetes keeps no list, so file times tell."""

import posixpath
import re

from orchestrator.runtime.access import RUN_TAG
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.states import Change, ContainerState

# The kubelet makes that file after the image is unpacked, and before the container starts. BusyBox lacks -cnewer.
_FIND = """
newer=-cnewer; find /dev/null $newer /dev/null >/dev/null 2>&1 || newer=-newer
cut -d ' ' -f 5 /proc/self/mountinfo; echo
find / -xdev $newer /dev/termination-log \\( -type d -exec printf '%s/\\n' {} + -o -print \\) 2>/dev/null
"""
_PROGRAMS = re.compile(r"/(?:usr|opt|s?bin|lib\w*)(?:/|$)")


def since_start(runtime: Runtime, container: ContainerState) -> dict[str, Change]:
    """Every such file counts as added. A folder of programs that has changed, with no new file in it, has lost one."""
    if container.status != "running":
        return {}
    _, printed = runtime.capture_whole(container.id, ["sh", "-c", _FIND], workdir="/", timeout=120, tag=RUN_TAG)
    listed, _, found = printed.partition("\n\n")
    mounts = [f"{each}/" for each in listed.splitlines() if each != "/"]
    lines = [line for line in found.splitlines() if not any(each.startswith(f"{line.rstrip('/')}/") for each in mounts)]
    changes: dict[str, Change] = {line.rstrip("/"): "modified" if line.endswith("/") else "added" for line in lines}
    parents = set(map(posixpath.dirname, changes))
    thinned = [path for path, kind in changes.items() if kind == "modified" and path not in parents]
    return changes | {f"{path}/*": "deleted" for path in thinned if _PROGRAMS.match(path)}
