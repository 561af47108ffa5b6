"""Exits 0 when requirements.lock pins what requirements.in asks for, no more and no less. It needs no network."""

import re
import sys
from pathlib import Path

# It runs before anything is installed, when pip's copy is the only one.
from pip._vendor.packaging.requirements import Requirement
from pip._vendor.packaging.utils import canonicalize_name


def main() -> None:
    lines = [line.partition("#")[0].strip() for line in Path("requirements.in").read_text("utf-8-sig").splitlines()]
    wanted = {canonicalize_name(entry.name): entry for entry in map(Requirement, filter(None, lines))}
    problems, pinned = [], set()
    for entry in re.split(r"\n(?=\w)", Path("requirements.lock").read_text("utf-8-sig")):
        if not (pin := re.match(r"([\w.-]+)(?:\[.*?\])?==([^\s;]+)", entry)):
            continue
        name, version = canonicalize_name(pin[1]), pin[2]
        pinned.add(name)
        if name in wanted and version not in wanted[name].specifier:
            problems.append(f"requirements.in asks for {wanted[name]}, but the lockfile pins {version}.")
        if name not in wanted and "-r requirements.in" in entry:
            problems.append(f"requirements.in no longer asks for {name}, but the lockfile says it does.")
    problems += [f"The lockfile lacks {wanted[name]}." for name in wanted if name not in pinned]
    if problems:
        sys.exit("\n".join([*problems, "Compile the lockfile again, as README.md describes."]))


if __name__ == "__main__":
    main()
