"""Where orch keeps its state, and the user's settings."""

import ipaddress
import json
import os
import re
from dataclasses import dataclass, field, fields
from datetime import timedelta
from pathlib import Path

import platformdirs

from orchestrator.core.errors import OrchError
from orchestrator.core.records import camel

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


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


def runtime() -> str:
    """`docker` or `kubernetes`."""
    name = _chosen("runtime") or "docker"
    if name not in ("docker", "kubernetes"):
        repair = f"Set ORCH_RUNTIME, or `runtime` in {settings_path()}, to docker or kubernetes."
        raise OrchError("usage", f"There is no runtime called {name!r}.", repair)
    return name


def registry() -> str:
    return _chosen("registry")


def lifetime() -> timedelta | None:
    """How long a new environment may live before anyone's `gc` takes it."""
    if not (written := _chosen("lifetime")):
        return None
    if found := re.fullmatch(r"([1-9]\d{0,4}) ?([smhd])", written):
        return timedelta(**{_UNITS[found[2]]: int(found[1])})
    repair = f"Set ORCH_LIFETIME, or `lifetime` in {settings_path()}, to a number and a unit, such as 90m, 6h or 2d."
    raise OrchError("usage", f"{written!r} is not a lifetime.", repair)


def _chosen(key: str) -> str:
    """A variable beats the file. `ls` and `down` work while that is broken, and `up` reports it."""
    from orchestrator.core.state import read_json

    return str(os.environ.get(f"ORCH_{key.upper()}") or read_json(settings_path()).get(key) or "").strip()


@dataclass(frozen=True)
class ClusterSettings:
    storage_class: str = ""
    """By default, the cluster's."""
    storage: str = "5Gi"
    """The size of each environment's claim."""
    image_pull_secret: str = ""
    schedule_seconds: int = 30
    """How long a pod may wait for a node."""
    accept_unenforced_policies: bool = False

    @classmethod
    def read(cls, written: dict[str, object]) -> "ClusterSettings":
        known = {camel(each.name): each for each in fields(cls)}
        for key, value in written.items():
            if key not in known:
                raise TypeError(f"`kubernetes` has no key `{key}`, but {', '.join(known)}")
            if type(value) is not known[key].type:
                raise TypeError(f"`kubernetes.{key}` must be of the same kind as {json.dumps(known[key].default)}")
        return cls(**{known[key].name: value for key, value in written.items()})  # type: ignore[arg-type]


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
    kubernetes: ClusterSettings = ClusterSettings()

    @classmethod
    def load(cls) -> "Settings":
        path = settings_path()
        try:
            written = dict(json.loads(path.read_bytes()))
            cluster = ClusterSettings.read(dict(written.pop("kubernetes", {})))
            written = {key: value for key, value in written.items() if key not in ("runtime", "registry", "lifetime")}
            settings = cls(no_proxy=written.pop("noProxy", None), kubernetes=cluster, **written)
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
            keys = "images, subnets, publish, certificates, proxy, noProxy, runtime, registry, lifetime and kubernetes"
            repair = f"Fix the file. Its keys are {keys}."
            raise OrchError("usage", f"{path} cannot be used: {error}", repair) from error
        return settings
