"""Reads a requirements file that pins and hashes every package.

The file belongs to the worktree but steers a pip on the host, so anything else that pip would obey in it is refused.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.core.errors import OrchError
from orchestrator.plan.lockfiles import logical_lines

HASH = re.compile(r"\s--hash[= ]sha256:([0-9a-fA-F]{64})(?!\S)")
REPAIR = "Make it with `pip-compile --generate-hashes`, with no options, paths or URLs in it; or drop `install.wheels`."


@dataclass(frozen=True)
class Pin:
    name: str
    version: Version
    hashes: tuple[str, ...]

    def line(self) -> str:
        return " ".join([f"{self.name}=={self.version}", *(f"--hash=sha256:{digest}" for digest in self.hashes)])


def read(lock: bytes, markers: Mapping[str, str]) -> list[Pin]:
    """The pins that apply to the Python that `markers` describes."""
    pins: dict[str, Pin] = {}
    for number, line in logical_lines(lock):
        try:
            pin = _parse(line, markers)
            if pin and pins.setdefault(pin.name, pin).version != pin.version:
                raise ValueError("pins a second version of its package")
        except ValueError as error:
            # The rest of the line may be an address with a password in it.
            start = re.split(r"[^\w.${}-]", line)[0][:60]
            message = f"Line {number} of the lockfile (`{start}`) {error}."
            raise OrchError("lockfile-mismatch", message, REPAIR) from error
    return list(pins.values())


def _parse(line: str, markers: Mapping[str, str]) -> Pin | None:
    try:
        requirement = Requirement(HASH.sub("", line).strip())
        (specifier,) = requirement.specifier
        version = Version(specifier.version)
        applies = requirement.marker is None or requirement.marker.evaluate(dict(markers))
    except (ValueError, KeyError) as error:
        raise ValueError("is not of the form `name==version --hash=sha256:...`") from error
    if specifier.operator != "==":
        raise ValueError("does not pin one version with `==`")
    if not (hashes := tuple(digest.lower() for digest in HASH.findall(line))):
        raise ValueError("has no `--hash`")
    return Pin(canonicalize_name(requirement.name), version, hashes) if applies else None
