"""Fetches a lockfile's wheels on the host, for the Python in a container that may have no route to an index."""

import hashlib
import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging import tags
from packaging.utils import parse_wheel_filename

from orchestrator.core import locks
from orchestrator.core.downloads import TOTAL_SECONDS, checksum
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Progress
from orchestrator.core.paths import summary
from orchestrator.lifecycle.images import pins
from orchestrator.lifecycle.images.pins import Pin

_PROBE = r"""
import json, os, platform, re, subprocess, sys, sysconfig
try:
    libc, release = os.confstr("CS_GNU_LIBC_VERSION").split()
except (AttributeError, OSError, ValueError):
    libc, release = "musl", subprocess.getoutput("ldd").partition("Version")[2]
print(json.dumps({
    "libc": libc,
    "release": [int(number) for number in re.findall(r"\d+", release)[:2]],
    "abi": "cp" + sysconfig.get_config_var("SOABI").split("-")[1],
    "python": sys.version_info[:3],
    "markers": {
        "implementation_name": sys.implementation.name,
        "implementation_version": platform.python_version(),
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_release": platform.release(),
        "platform_system": platform.system(),
        "platform_version": platform.version(),
        "python_full_version": platform.python_version(),
        "python_version": "%d.%d" % sys.version_info[:2],
        "sys_platform": sys.platform,
    },
}))
"""
PROBE = ["python3", "-c", _PROBE]
"""Run in the app's image, it prints what decides which wheels fit there."""

OLDER_NAMES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
"""What glibc 2.x was called before PEP 600."""


@dataclass(frozen=True)
class Interpreter:
    """The container's Python, as the probe describes it."""

    libc: str
    release: list[int]
    abi: str
    python: list[int]
    markers: dict[str, str]

    @classmethod
    def parse(cls, probe_output: str) -> "Interpreter":
        with suppress(ValueError, TypeError, KeyError):
            (line,) = (line for line in probe_output.splitlines() if line.startswith("{"))
            interpreter = cls(**json.loads(line))
            if interpreter.markers["implementation_name"] == "cpython" and len(interpreter.release) == 2:
                return interpreter
        raise OrchError(
            "runtime-missing",
            "`install.wheels` needs CPython 3, on glibc or musl, as `python3` in the app's image.",
            "Use an image such as python:3.13-slim, or drop `install.wheels`.",
            output=probe_output,
        )

    @cached_property
    def platforms(self) -> list[str]:
        """Newest first. pip does not work out the older ones from the newest."""
        major, newest = self.release
        names = []
        for minor in range(newest, -1, -1):
            names.append(f"{'manylinux' if self.libc == 'glibc' else 'musllinux'}_{major}_{minor}")
            if self.libc == "glibc" and minor in OLDER_NAMES:
                names.append(OLDER_NAMES[minor])
        return [f"{name}_{self.markers['platform_machine']}" for name in [*names, "linux"]]

    @cached_property
    def supported(self) -> frozenset[tags.Tag]:
        major, minor, _ = self.python
        native = tags.cpython_tags((major, minor), [self.abi], self.platforms)
        return frozenset([*native, *tags.compatible_tags((major, minor), f"cp{major}{minor}", self.platforms)])

    def pip_options(self) -> list[str]:
        options = ["--implementation=cp", f"--python-version={'.'.join(map(str, self.python))}", f"--abi={self.abi}"]
        return options + [f"--platform={platform}" for platform in self.platforms]


def fetch(lock: bytes, probe_output: str, cache: Path, progress: Progress) -> list[Path]:
    """One wheel for each package that the container needs. Each lies in `cache`, in a folder named by its hash."""
    interpreter = Interpreter.parse(probe_output)
    wanted = pins.read(lock, interpreter.markers)
    with locks.held(f"wheels {hashlib.sha256(lock).hexdigest()}", lambda: progress("Waiting for the same wheels")):
        found = {pin: _cached(pin, interpreter, cache) for pin in wanted}
        if missing := [pin for pin in wanted if not found[pin]]:
            progress(f"Fetching wheels for {summary([pin.name for pin in missing])}")
            output = _download(missing, interpreter, cache)
            found |= {pin: _cached(pin, interpreter, cache) for pin in missing}
            if not all(found.values()):
                raise _failure(interpreter, output)
    return [wheel for wheel in found.values() if wheel]


def _cached(pin: Pin, interpreter: Interpreter, cache: Path) -> Path | None:
    for digest in pin.hashes:
        for wheel in (cache / digest).glob("*.whl"):
            name, version, _, fits = parse_wheel_filename(wheel.name)
            is_pinned = (name, version) == (pin.name, pin.version)
            if is_pinned and fits & interpreter.supported and checksum(wheel) == digest:
                return wheel
    return None


def _download(missing: list[Pin], interpreter: Interpreter, cache: Path) -> str:
    """Runs the host's pip, so that the user's own index, proxy and certificates apply. Returns what it printed."""
    command = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", "--no-deps", "--require-hashes"]
    command += ["--no-input", "--disable-pip-version-check", "--progress-bar=off", "--dest=.", "--requirement=pins.txt"]
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=cache) as name:
        # Also pip's working directory: in the worktree, a folder called `pip` would be run on the host.
        scratch = Path(name)
        (scratch / "pins.txt").write_text("".join(f"{pin.line()}\n" for pin in missing))
        try:
            done = subprocess.run(
                command + interpreter.pip_options(),
                cwd=scratch,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                timeout=TOTAL_SECONDS,
            )
        except subprocess.TimeoutExpired as error:
            raise _failure(interpreter, f"ERROR: pip took more than {TOTAL_SECONDS:.0f} seconds.") from error
        for wheel in scratch.glob("*.whl"):
            folder = cache / str(checksum(wheel))
            folder.mkdir(exist_ok=True)
            wheel.chmod(0o444)
            wheel.replace(folder / wheel.name)
    return done.stdout


def _failure(interpreter: Interpreter, output: str) -> OrchError:
    if "DO NOT MATCH THE HASHES" in output:
        reason = "a wheel does not have the hash that the lockfile gives."
        repair = "Find out why the wheel differs, before you change the hash."
    else:
        errors = [line.removeprefix("ERROR: ") for line in output.splitlines() if line.startswith("ERROR: ")]
        reason = errors[-1] if errors else "pip gave none that fit."
        repair = "Check that pip reaches its index. For a package with no wheel, drop `install.wheels`."
    message = f"The wheels for {interpreter.abi} on {interpreter.platforms[0]} could not be fetched: {reason}"
    return OrchError("download-failed", message, repair, output=output)
