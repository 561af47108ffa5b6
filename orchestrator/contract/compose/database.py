"""A Compose file's Postgres service as the contract's `database`."""

import re
from pathlib import PurePosixPath
from typing import Any

from orchestrator.contract.compose import mounts
from orchestrator.contract.compose.options import Options
from orchestrator.contract.compose.project import Entries, literal
from orchestrator.contract.compose.service import Translation

_INIT = PurePosixPath("/docker-entrypoint-initdb.d")
_IMAGES = re.compile(r"(.*/)?(postgres(ql)?|postgis|pgvector|timescaledb|pgautoupgrade|paradedb)([:@].*)?")
_SHORT_SETTINGS = {"-N": "max_connections", "-B": "shared_buffers", "-S": "work_mem", "-p": "port"}


def is_postgres(service: Entries) -> bool:
    if "build" in service:  # Apps are given the POSTGRES_* variables too, but only the server has the data.
        return any(entry["target"].startswith("/var/lib/postgresql") for entry in service.get("volumes", []))
    return bool(_IMAGES.fullmatch(service.get("image", "")))


class DatabaseTranslation(Translation):
    """orch decides where the data lives, how the server is published, and when it is ready."""

    options = Options

    def translate(self) -> None:
        self._variables: dict[str, str] = {}
        self._read: set[str] = set()
        try:
            self._identity()
        except ValueError as error:
            self.refused["env_file" if "env_file" in self.service else "environment"] = str(error)
        super().translate()

    def _identity(self) -> None:
        variables = self._variables = self.project.environment(self.service)
        for key, name in [("user", "POSTGRES_USER"), ("name", "POSTGRES_DB"), ("password", "POSTGRES_PASSWORD")]:
            value, file = variables.pop(name, ""), variables.pop(f"{name}_FILE", "")
            if value := self._secret(file) if file else value:
                self.result[key] = value
        self.result.setdefault("name", self.result.setdefault("user", "postgres"))
        if variables.get("PGPORT", "5432") != "5432":
            raise ValueError("orch does not honour PGPORT: in its network, Postgres listens on 5432")
        self.result["environment"] = {name: value for name, value in variables.items() if name != "PGDATA"}

    def _secret(self, path: str) -> str:
        for entry in self.service.get("secrets", []):
            if (mount := mounts.granted(self.project, "secrets", entry))["target"] == path:
                self._read.add(path)
                return (self.project.root / str(mount["source"])).read_text("utf-8").rstrip("\n").replace("$", "$$")
        raise ValueError(f"{path} is not one of the service's `secrets`")

    def _take(self, key: str, value: Any) -> None:
        match key:
            case "environment" | "env_file" | "ports" | "expose" | "healthcheck":
                pass
            case "user" if value in ("postgres", "postgres:postgres"):
                pass
            case "build":
                raise ValueError("orch does not build the database's image; name one in `database.image`")
            case "image" if "bitnami" in value:
                raise ValueError("it does not follow the official Postgres image; name one in `database.image`")
            case "command":
                self.result["settings"] = _settings(literal(value))
            case "volumes":
                for entry in value:
                    if entry["type"] == "bind" and not self._holds_data(entry["target"]):
                        self._script(mounts.volume(self.project, entry))
            case "secrets" | "configs":
                for entry in value:
                    if (mount := mounts.granted(self.project, key, entry))["target"] not in self._read:
                        self._script(mount)
            case "tmpfs":
                self._add(key, [entry for entry in literal(value) if not self._holds_data(entry.partition(":")[0])])
            case "entrypoint" | "user" | "working_dir" | "depends_on" | "develop":
                raise ValueError("orch does not honour it on the database")
            case _:
                super()._take(key, value)

    def _holds_data(self, target: str) -> bool:
        path, data = PurePosixPath(target), PurePosixPath(self._variables.get("PGDATA") or "/var/lib/postgresql/data")
        return data.is_relative_to(path) or (path.is_relative_to("/var/lib/postgresql") and path.suffix != ".conf")

    def _script(self, mount: Entries) -> None:
        target = PurePosixPath(mount["target"])
        if _INIT not in (target, target.parent):
            raise ValueError(f"orch gives the database its init scripts only, not {target}")
        if (self.project.root / mount["source"]).exists():  # Compose would mount an empty folder, which does nothing.
            self.result.setdefault("init", {})[str(target.relative_to(_INIT))] = mount["source"]


def _settings(command: list[str]) -> dict[str, str]:
    words = iter(command[1:] if command[:1] == ["postgres"] else command)
    settings = {}
    for word in words:
        if word[:2] in _SHORT_SETTINGS:
            setting = f"{_SHORT_SETTINGS[word[:2]]}={word[2:] or next(words, '')}"
        else:
            setting = (word[2:] or next(words, "")) if word[:2] in ("-c", "--") else ""
        name, equals, value = setting.strip().partition("=")
        name = name.replace("-", "_")
        if not equals:
            raise ValueError(f"orch honours `postgres -c name=value` only, not `{word}`")
        if name in ("config_file", "hba_file", "data_directory") or (name == "port" and value != "5432"):
            raise ValueError(f"orch does not honour the setting `{name}`")
        settings[name] = value
    return settings
