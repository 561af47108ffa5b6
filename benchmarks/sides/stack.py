"""The two containers that the peers and the floor run, tuned for a database that is thrown away."""

import os
from dataclasses import dataclass
from string import Template
from typing import Any

from benchmarks.answer import Answer
from benchmarks.lab import free_port
from benchmarks.project import Project
from benchmarks.sides import images

DATA = "/var/lib/postgresql/data"
_SETTINGS = dict.fromkeys(("fsync", "synchronous_commit", "full_page_writes", "autovacuum"), "off") | {
    "wal_level": "minimal",
    "max_wal_senders": "0",
    "max_wal_size": "4GB",
}


@dataclass(frozen=True)
class Stack:
    """Plain values, which a launcher gets as JSON. `db` and `app` use the key names of Compose and of docker-py."""

    name: str
    labels: dict[str, str]
    worktree: str
    port: int
    app_port: int
    answer: Answer
    db: dict[str, Any]
    app: dict[str, Any]
    script: str
    """Migrates, seeds and serves: one container does all three, since starting another would cost time."""
    tmpfs: str = DATA

    @classmethod
    def fresh(cls, project: Project, *, password: str = "fixture") -> "Stack":
        name, port, declared = project.lab.name(), free_port(), project.contract["app"]
        app_port = declared.get("port", 8000)
        variables = {"PGHOST": "db", "PGPORT": "5432", "PGUSER": "app", "PGDATABASE": "app", "PGPASSWORD": password}
        variables |= {"DATABASE_URL": f"postgresql://app:{password}@db:5432/app?sslmode=disable"}
        variables |= {"PORT": str(app_port), "APP_URL": f"http://127.0.0.1:{port}", "HOME": "/var/tmp"}
        own = {
            key: Template(str(value)).substitute(variables) for key, value in declared.get("environment", {}).items()
        }
        db = {
            "image": project.image("database"),
            "command": ["postgres", *(f"--{key}={value}" for key, value in _SETTINGS.items())],
            "environment": {"POSTGRES_USER": "app", "POSTGRES_PASSWORD": password, "POSTGRES_INITDB_ARGS": "--no-sync"},
            "init": True,
            "shm_size": "512m",
        }
        app = {
            "image": images.built(project),
            "environment": variables | own,
            "init": True,
            "user": f"{os.getuid()}:{os.getgid()}",
            "working_dir": "/workspace",
        }
        worktree, labels = str(project.worktree(name)), project.lab.labels(name)
        return cls(name, labels, worktree, port, app_port, project.answer, db, app, project.script("migrate", "seed"))
