"""A container in which a step has frozen files, and is watched to see which it reads and which it writes.

Reads show in access times. A container's own layer does not do for that: overlayfs keeps no record of a file that
is read by `copy_file_range`, as `cp` does, and fuse-overlayfs keeps none at all. So the files are put in volumes.
"""

import os
import posixpath
from collections.abc import Collection, Iterable
from typing import IO, NamedTuple

from orchestrator.core import paths
from orchestrator.lifecycle.data.steps import Steps
from orchestrator.plan.services import ServicePlan
from orchestrator.runtime.provisioner import step_role
from orchestrator.runtime.specs import Mount

_MOST_VOLUMES = 24
_LONG_AGO = "946684800"
_SHARED = """
list() { find "$@" ! -type d ! -name "*.pyc" 2>/dev/null | sort; }
age() { TZ=UTC0 xargs -0 touch -c -a -t 200001010000; }
"""
# It prints a canary's access time. `cp` reads that, as on some file systems it clones a file and leaves no trace.
_BEGIN = """
cat >/tmp/orch-inputs
if [ -n "$CANARY" ] && age </tmp/orch-inputs; then
    echo canary >"$CANARY"
    printf %s "$CANARY" | age && cp "$CANARY" "$CANARY.copy" && stat -c %X "$CANARY"
    rm -f "$CANARY" "$CANARY.copy"
fi 2>/dev/null
[ $# = 0 ] || list "$@" >/tmp/orch-files
sleep 0.02
"""
_END = """
xargs -0 stat -c '%X %n' </tmp/orch-inputs 2>/dev/null
echo
[ $# = 0 ] || { list "$@" | comm -3 /tmp/orch-files -; list "$@" -newer /tmp/orch-files; }
"""


class Seen(NamedTuple):
    read: list[str]
    written: list[str]


class Watcher:
    def __init__(self, steps: Steps, stage: str, files: IO[bytes], network: str | None = None) -> None:
        """A step with `inputs` is taken to read them all. By default it is on the sealed network."""
        plan = steps.keys.plan
        step = plan.steps[stage]
        self._runtime = steps.run.runtime
        self._app = plan.app
        self._inputs = steps.keys.inputs(step).manifest
        places = _places(plan.app, self._inputs if step.inputs is None else ())
        folders = _traceable_folders(plan.app, [place for each in places.values() for place in each])
        within = tuple(f"{folder}/" for folder in folders)
        self._traced = {name: each for name, each in places.items() if all(place.startswith(within) for place in each)}
        mounts = [Mount(steps.provisioner.volume(step_role(stage)).name, folder) for folder in folders]
        self.container = steps.open_frozen(stage, files, network, mounts)
        # Where a step's writes would be lost to a snapshot, unless the contract vouches for it.
        self._kept = [] if step.snapshot else [*(bind.target for bind in plan.app.binds), *plan.app.data]
        accessed = steps.runner.ask(
            self.container,
            ["sh", "-c", _SHARED + _BEGIN, "sh", *self._kept],
            variables={"CANARY": f"{folders[0]}/.orch-canary" if folders else ""},
            stdin=os.fsencode("\0".join(place for each in self._traced.values() for place in each)),
        )
        if accessed.strip() in ("", _LONG_AGO):
            self._traced = {}

    def finish(self) -> Seen:
        """A file counts as read unless it is shown not to have been."""
        argv = ["sh", "-c", _SHARED + _END, "sh", *self._kept]
        _, output = self._runtime.capture_whole(self.container.id, argv, user="0")
        times, _, changed = f"\n{output}".rpartition("\n\n")
        untouched = {line.partition(" ")[2] for line in times.split("\n") if line.startswith(f"{_LONG_AGO} ")}
        unread = {name for name, places in self._traced.items() if untouched.issuperset(places)}
        written = {line.strip() for line in changed.splitlines()}
        return Seen(
            [name for name in self._inputs if name not in unread],
            sorted(self._app.in_worktree(name) or name for name in written if not paths.is_litter(name)),
        )


def _places(app: ServicePlan, names: Iterable[str]) -> dict[str, list[str]]:
    """Where each file is in the container."""
    places = {name: paths.placed(name, app.places) for name in names}
    return {name: [posixpath.normpath(posixpath.join(*pair)) for pair in each] for name, each in places.items() if each}


def _traceable_folders(app: ServicePlan, places: Collection[str]) -> list[str]:
    """The largest folders of these files that a volume can cover without hiding what the app gets from its image."""
    from_image = [*app.data, *app.dependencies]
    found: list[str] = []
    for parent in sorted({posixpath.dirname(place) for place in places}):
        parts = parent.split("/")
        for folder in ("/".join(parts[:length]) for length in range(2, len(parts) + 1)):
            is_mounted = any(paths.beneath(folder, bind.target) is not None for bind in app.binds)
            if folder in found or any(paths.beneath(folder, each) is not None for each in from_image):
                break
            if is_mounted and all(paths.beneath(each, folder) is None for each in from_image):
                found.append(folder)
                break
    return found[:_MOST_VOLUMES]
