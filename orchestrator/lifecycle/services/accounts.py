"""A name in the container for the host's user. `whoami`, ssh, git and Node's `os.userInfo` fail without one."""

from orchestrator.git.packing import tar_of
from orchestrator.plan.scope import HOME, USER
from orchestrator.plan.services import ServicePlan
from orchestrator.runtime.own_files import ACCOUNT_FILES
from orchestrator.runtime.provisioner import Provisioner


def add(provisioner: Provisioner, service: ServicePlan, container: str) -> None:
    """Adds the user and the group, unless the image has names for their IDs."""
    uid, gid = provisioner.user
    if not (uid and service.runs_as_host_user) or service.spec.read_only:
        return
    lines = (f"{USER}:x:{uid}:{gid}::{HOME}:/bin/sh\n", f"{USER}:x:{gid}:\n")
    written = {}
    for path, number, line in zip(ACCOUNT_FILES, (uid, gid), lines, strict=True):
        known = (provisioner.runtime.read_file(container, path) or b"").splitlines()
        if known and all(entry.split(b":")[2:3] != [b"%d" % number] for entry in known):
            written[path] = b"\n".join([*known, line.encode()])
    if written:
        with tar_of(written) as tar:
            provisioner.runtime.put(container, "/", tar)
