"""An image of a few of this machine's own programs, which imports in a blink."""

import io
import re
import shutil
import subprocess
import tarfile
from functools import cache

PROGRAMS = ("bash", "cat", "env", "head", "perl", "setsid", "sh", "sleep", "stty", "tr", "true", "yes")


@cache
def toolbox_tar():
    paths = {name: shutil.which(name) for name in PROGRAMS}
    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *paths.values()], text=True))
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", dereference=True) as tar:
        for name, path in paths.items():
            tar.add(path, f"bin/{name}")
        for library in sorted(set(libraries)):
            tar.add(library)
    return buffer.getvalue()
