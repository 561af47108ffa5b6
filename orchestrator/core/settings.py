"""Where orch keeps its state, and the user's settings."""

import ipaddress
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from orchestrator.core.errors import OrchError


def home() -> Path:
    """The root of all state: `ORCH_HOME`, or the platform's state folder."""
    if chosen := os.environ.get("ORCH_HOME"):
        return Path(chosen).expanduser().resolve()
    return platformdirs.user_state_path("orch").resolve()


def settings_path() -> Path:
    """`ORCH_SETTINGS`, or a file in the platform's configuration folder, which outlives the state."""
    if chosen := os.environ.get("ORCH_SETTINGS"):
        return Path(chosen).expanduser()
    return platformdirs.user_config_path("orch") / "settings.json"


@dataclass(frozen=True)
class Settings:
    images: dict[str, str] = field(default_factory=dict)
    """The image that runs in place of one that a contract names: a stand-in, or a mirror's copy."""
    subnets: list[str] = field(default_factory=lambda: ["10.213.0.0/16", "172.29.128.0/17", "192.168.224.0/20"])
    """The ranges that networks are cut from, in order of preference."""
    publish: str = "127.0.0.1"
    """The engine's address that ports are published on."""
    certificates: str | None = None
    """The file with a company's certificate authorities. By default the host's variables name it."""
    proxy: str | None = None
    """The proxy for installs and builds. By default it is the Docker config's, or the host's."""
    no_proxy: str | None = None
    """The hosts that are reached without it, with commas between."""

    @classmethod
    def load(cls) -> "Settings":
        path = settings_path()
        try:
            written = dict(json.loads(path.read_bytes()))
            settings = cls(no_proxy=written.pop("noProxy", None), **written)
            if not all(
                isinstance(each, str | None) for each in (settings.certificates, settings.proxy, settings.no_proxy)
            ):
                raise TypeError("`certificates`, `proxy` and `noProxy` must be text")
            ipaddress.IPv4Address(settings.publish)
            for subnet in settings.subnets:
                ipaddress.IPv4Network(subnet)
            if not isinstance(settings.images, dict) or not all(isinstance(v, str) for v in settings.images.values()):
                raise TypeError("`images` must map image names to image names")
        except FileNotFoundError:
            return cls()
        except (OSError, ValueError, TypeError) as error:
            repair = "Fix the file. Its keys are images, subnets, publish, certificates, proxy and noProxy."
            raise OrchError("usage", f"{path} cannot be used: {error}", repair) from error
        return settings
