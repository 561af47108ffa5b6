"""A Compose file's Postgres service as the contract's `database`."""

import re
from pathlib import PurePosixPath
from typing import Any

from orchestrator.contract.compose import mounts, syntax
from orchestrator.contract.compose.options import Options
from orchestrator.contract.compose.project import Entries, literal
from orchestrator.contract.compose.service import Translation

_INIT = PurePosixPath("/docker-entrypoint-initdb.d")
_IMAGES = re.compile(r"(.*/)?(postgres(ql)?|postgis|pgvector|timescaledb|pgautoupgrade|paradedb)([:@].*)?")


def is_postgres(service: Entries) -> bool:
    if "build" in service:  # Apps are given the POSTGRES_* variables too, but only the server has the data.
        return any(entry["target"].startswith("/var/lib/postgresql") for entry in service.get("volumes", []))
    return bool(_IMAGES.fullmatch(service.get("image", "")))


class DatabaseTranslation(Translation):
    """orch decides where the data lives and who owns it, how the server is published, and when it is ready."""

    options = Options

    def translate(self) -> None:
        self._data_folder = "/var/lib/postgresql/data"
        self._used_secrets: set[str] = set()
        try:
            self._read_credentials()
        except ValueError as error:
            self.refused["env_file" if "env_file" in self.service else "environment"] = str(error)
        super().translate()

    def _read_credentials(self) -> None:
        variables = self.project.environment(self.service)
        self._data_folder = variables.pop("PGDATA", "") or self._data_folder
        for key, name in [("user", "POSTGRES_USER"), ("name", "POSTGRES_DB"), ("password", "POSTGRES_PASSWORD")]:
            value = variables.pop(name, "")
            if file := variables.pop(f"{name}_FILE", ""):
                value = self._secret(file)
            if value:
                self.result[key] = value
        self.result.setdefault("user", "postgres")
        self.result.setdefault("name", self.result["user"])
        if variables.get("PGPORT", "5432") != "5432":
            raise ValueError("orch does not honour PGPORT: in its network, Postgres listens on 5432")
        self.result["environment"] = variables

    def _secret(self, path: str) -> str:
        for entry in self.service.get("secrets", []):
            mount = mounts.granted(self.project, "secrets", entry)
            if mount["target"] == path:
                self._used_secrets.add(path)
                return (self.project.root / str(mount["source"])).read_text("utf-8").rstrip("\n").replace("$", "$$")
        raise ValueError(f"{path} is not one of the service's `secrets`")

    def _translate_key(self, key: str, value: Any) -> None:
        match key:
            case "environment" | "env_file" | "ports" | "expose" | "healthcheck" | "user" | "init":
                pass
            case "image" if "bitnami" in value:
                raise ValueError("it does not follow the official Postgres image; name one in `database.image`")
            case "command":
                self.result["settings"] = syntax.server_settings(literal(value))
            case "volumes":
                for entry in value:
                    if entry["type"] == "bind" and not self._is_unused(entry["target"]):
                        self._add_init_script(mounts.volume(self.project, entry))
            case "secrets" | "configs":
                for entry in value:
                    mount = mounts.granted(self.project, key, entry)
                    if mount["target"] not in self._used_secrets:
                        self._add_init_script(mount)
            case "tmpfs":
                self._add(key, [entry for entry in literal(value) if not self._holds_data(entry.partition(":")[0])])
            case "entrypoint" | "working_dir" | "depends_on" | "develop":
                raise ValueError("orch does not honour it on the database")
            case _:
                super()._translate_key(key, value)

    def _is_unused(self, target: str) -> bool:
        """Whether the bind is for the data or for the health check, both of which orch replaces."""
        test = self.service.get("healthcheck", {}).get("test", [])
        programs = [PurePosixPath(word) for word in " ".join(test).split() if word.startswith("/")]
        return self._holds_data(target) or any(
            each.is_relative_to(target) and _INIT not in each.parents for each in programs
        )

    def _holds_data(self, target: str) -> bool:
        path = PurePosixPath(target)
        is_beside_data = path.is_relative_to("/var/lib/postgresql") and path.suffix != ".conf"
        return is_beside_data or PurePosixPath(self._data_folder).is_relative_to(path)

    def _add_init_script(self, mount: Entries) -> None:
        target = PurePosixPath(mount["target"])
        if _INIT not in (target, target.parent):
            raise ValueError(f"orch gives the database its init scripts only, not {target}")
        if (self.project.root / mount["source"]).exists():  # Compose would mount an empty folder, which does nothing.
            self.result.setdefault("init", {})[str(target.relative_to(_INIT))] = mount["source"]
