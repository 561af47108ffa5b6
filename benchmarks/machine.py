"""What the figures were taken on."""

import os
import platform
from importlib.metadata import version
from pathlib import Path

from benchmarks.lab import engine
from benchmarks.sides import compose
from orchestrator.version import __version__


def describe() -> dict[str, str]:
    with engine() as api:
        info = api.info()
    return {
        "Hardware": f"{_processor()}, {os.cpu_count()} cores, {info['MemTotal'] / 2**30:.0f} GiB",
        "System": f"{platform.system()} {platform.release()}, Python {platform.python_version()}",
        "Engine": f"Docker {info['ServerVersion']}, storage driver {info['Driver']}",
        "Tools": f"orch {__version__}, Compose {compose.version()}, testcontainers {version('testcontainers')}",
        "Load average at the start": f"{os.getloadavg()[0]:.2f}",
    }


def available_megabytes() -> float | None:
    """What the kernel could still give to programs, where it says so."""
    kibibytes = _field("meminfo", "MemAvailable")
    return int(kibibytes.split()[0]) * 1024 / 1e6 if kibibytes else None


def _processor() -> str:
    return _field("cpuinfo", "model name") or platform.machine()


def _field(file: str, name: str) -> str | None:
    path = Path("/proc", file)
    lines = path.read_text().splitlines() if path.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), None)
